//! The rules: what arriving at an address does to a stack, given how flow left the last step.

mod coroutines;

use std::mem;

use hwtrace_plugin_api::NO_ADDRESS;
use hwtrace_program::machine::{LandingPads, Machine};

use super::functions::{Habit, Site};
use super::stack::MAX_DEPTH;
use super::suspended::Suspended;
use super::{Doubt, Entry, Frame, Functions, Stack, StackVisitor};

/// How flow is leaving, until it is seen to arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    /// To the next instruction.
    Onward,
    Jump,
    IndirectJump,
    Call,
    Return,
    /// A return or an indirect jump, after a move of the stack pointer.
    Switch,
    /// A call of a scheduler, on a stack of its own.
    Park,
    ExceptionReturn,
    /// An exception was taken, and its handler may be traced.
    Exception,
    /// Into code that is not traced, which may call back or return.
    Away,
    /// Trace was dropped, so anything may have happened.
    Lost,
}

/// An [`Exit`] with its addresses, which are `NO_ADDRESS` if unknown.
#[derive(Clone, Copy, Debug)]
pub(super) struct Leaving {
    pub exit: Exit,
    /// Where this frame would go on.
    pub next: u64,
    /// Where flow is going.
    pub target: u64,
}

impl Leaving {
    pub const fn at(exit: Exit, next: u64) -> Self {
        Self { exit, next, target: NO_ADDRESS }
    }

    /// A thread that turns up anywhere but at a known target ran unseen in between.
    #[inline]
    pub fn checked(self, address: u64) -> Self {
        let is_expected = (self.target == address) | (self.target == NO_ADDRESS);
        Self { exit: if is_expected { self.exit } else { Exit::Lost }, ..self }
    }
}

impl Default for Leaving {
    fn default() -> Self {
        Self::at(Exit::Lost, NO_ADDRESS)
    }
}

/// What the rules know about the code, and share between threads.
pub(super) struct Code<'a> {
    pub machine: &'a Machine,
    pub functions: Functions<'a>,
    pub suspended: Suspended,
    landing_pads: LandingPads,
}

impl<'a> Code<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        let (functions, suspended, landing_pads) = Default::default();
        Self { machine, functions, suspended, landing_pads }
    }
}

/// A stack while it is being changed.
pub(super) struct Thread<'t, 'a, V> {
    pub stack: &'t mut Stack,
    pub code: &'t mut Code<'a>,
    pub visitor: &'t mut V,
    /// Of the code that flow arrives in.
    pub privileged: bool,
}

impl<V: StackVisitor> Thread<'_, '_, V> {
    /// Afterwards the top frame is that of `site`.
    #[inline(always)]
    pub fn arrive(&mut self, leaving: Leaving, site: Site) {
        match (leaving.exit, self.stack.frames.last()) {
            (Exit::Return | Exit::IndirectJump, Some(top)) if top.returns_to == site.address => {
                self.leave();
                self.settle(site, Entry::Caller);
            }
            (Exit::Call, Some(_)) => self.push(site, leaving.next, false, Entry::Call),
            (Exit::Onward | Exit::Jump, _) => self.settle(site, Entry::Start),
            (Exit::IndirectJump, Some(top)) if top.function == site.function => {}
            _ => self.arrive_unusually(leaving, site),
        }
    }

    #[inline]
    pub fn ran(&mut self, instructions: u64) {
        self.visitor.ran(self.stack, &self.code.functions, instructions);
    }

    #[inline(never)]
    fn arrive_unusually(&mut self, Leaving { exit, next, .. }: Leaving, site: Site) {
        match exit {
            _ if self.stack.frames.is_empty() => {
                let is_handler = exit == Exit::Exception && site.address != next;
                let returns_to = if is_handler || exit == Exit::Call { next } else { NO_ADDRESS };
                self.push(site, returns_to, is_handler, Entry::Start);
            }
            Exit::IndirectJump => self.jump(site),
            Exit::Return => self.return_to(site),
            Exit::Switch => self.switch(site),
            Exit::Park if self.privileged => self.push(site, next, false, Entry::Call),
            Exit::Park => self.change_stacks(site),
            Exit::ExceptionReturn => {
                let next = self.leave_handler();
                self.resume(Exit::Away, next, site);
            }
            _ => self.resume(exit, next, site),
        }
    }

    /// Flow leaves for somewhere unknown. Returns where the top frame would then go on.
    pub fn depart(&mut self, leaving: Leaving) -> u64 {
        match (leaving.exit, self.stack.frames.last()) {
            (Exit::Return, Some(&Frame { returns_to, .. })) => {
                self.leave();
                returns_to
            }
            (Exit::ExceptionReturn, _) => self.leave_handler(),
            (Exit::Jump | Exit::IndirectJump | Exit::Switch, _) => NO_ADDRESS,
            _ => leaving.next,
        }
    }

    /// A tail call, unless it goes into the middle of an outer frame's function.
    fn jump(&mut self, site: Site) {
        let is_call = site.is_entry || self.habit() == Habit::Forwards;
        if !is_call && let Some(depth) = self.returned_to(site).or_else(|| self.landing(site)) {
            self.unwind(depth);
        }
        self.settle(site, Entry::Start);
    }

    /// A return, which may not go where the call said it would.
    fn return_to(&mut self, site: Site) {
        let (top, depth) = (*self.stack.top(), self.stack.frames.len() - 1);
        if top.returns_to == site.address {
            self.leave();
            return self.settle(site, Entry::Caller);
        }
        // A signal handler returns to a trampoline, a retpoline to the start of a function, and
        // the kernel's hardened vectors into the middle of the plain ones.
        let is_jump = site.is_entry || site.follows_no_call || top.is_handler && !top.privileged;
        let caller_is_unsure = self.stack.assumed == depth;
        if caller_is_unsure && !self.privileged && !top.is_handler && self.trade_callers(site) {
            return;
        }
        if caller_is_unsure && !is_jump && (depth > 0 || !top.is_handler) {
            return self.return_to_unforeseen_caller(site);
        }
        match self.returned_to(site) {
            Some(depth) => self.unwind(depth),
            None if site.is_entry || top.is_handler => {}
            None => match self.landing(site) {
                Some(depth) => self.unwind(depth),
                None if is_jump => {}
                None if self.privileged => return self.start_again(site),
                // This is a switch of stacks that no idiom has shown.
                None => return self.change_stacks(site),
            },
        }
        self.settle(site, Entry::Start);
    }

    /// The top frame's caller was unknown or only assumed, and turns out to be at `site`.
    fn return_to_unforeseen_caller(&mut self, site: Site) {
        if self.stack.frames.len() == 1 {
            if let Some(callers) = self.take_set_aside(site) {
                return self.return_into(callers, site);
            }
            let is_known = self.stack.top().returns_to != NO_ADDRESS;
            self.pop();
            return self.settle(site, if is_known { Entry::Start } else { Entry::Caller });
        }
        let callers = match self.returned_to(site).or_else(|| self.landing(site)) {
            Some(depth) => self.stack.frames[..depth].to_vec(),
            // Kernel frames stay on top of the user code that they hold up.
            None => match self.level_start(self.stack.top().privileged) {
                0 => {
                    self.set_aside();
                    self.take_set_aside(site).unwrap_or_default()
                }
                first => {
                    let caller = Frame { function: site.function, ..self.stack.frames[first] };
                    [&self.stack.frames[..first], &[caller]].concat()
                }
            },
        };
        self.return_into(callers, site);
    }

    /// The top frame returns to `site`, and was under `callers` rather than those assumed.
    fn return_into(&mut self, callers: Vec<Frame>, site: Site) {
        self.pop();
        let old = mem::replace(&mut self.stack.frames, callers);
        let pairs = old.iter().zip(&self.stack.frames);
        let kept = pairs.take_while(|(old, new)| old.function == new.function).count();
        self.visitor.replace(self.stack, &self.code.functions, &old, kept);
        self.assume(self.stack.frames.len(), Doubt::Corrected);
        self.confirm();
        self.settle(site, if site.follows_no_call { Entry::Start } else { Entry::Caller });
    }

    /// Flow shows up after an exception or a gap, having left a frame that would go on at `next`.
    fn resume(&mut self, exit: Exit, mut next: u64, site: Site) {
        while let Some(top) = self.stack.frames.last().filter(|top| top.privileged)
            && !self.privileged
        {
            next = top.returns_to;
            self.leave();
        }
        let Some(&top) = self.stack.frames.last() else {
            return self.push(site, NO_ADDRESS, false, Entry::Start);
        };
        let may_be_called = exit != Exit::Lost && self.is_mapped(top);
        let is_named = self.code.functions[site.function].symbol.is_some();
        if site.address == next {
            return self.settle(site, Entry::Start);
        }
        if self.privileged && (exit == Exit::Exception || !top.privileged) {
            let entry = if exit == Exit::Lost { Entry::Jump } else { Entry::Handler };
            self.push(site, next, true, entry);
        } else if let Some(depth) = self.returned_to(site) {
            self.unwind(depth);
            self.settle(site, Entry::Caller);
        } else if may_be_called && (site.is_entry || !is_named && top.function != site.function) {
            self.push(site, next, true, Entry::Handler);
        } else if top.function != site.function {
            match self.landing(site) {
                Some(depth) => self.unwind(depth),
                None => self.start_again(site),
            }
        }
        if exit == Exit::Lost {
            self.doubt_callers();
        }
    }

    /// The thread ran unseen, so the top frame may have other callers by now.
    fn doubt_callers(&mut self) {
        if self.stack.frames.len() > 1 {
            self.assume(self.stack.frames.len() - 1, Doubt::LostTrace);
        }
    }

    fn assume(&mut self, frames: usize, doubt: Doubt) {
        self.stack.assumed = frames;
        self.visitor.assume(self.stack, &self.code.functions, doubt);
    }

    /// Whether a frame's code is still there, as it is not after an exec.
    fn is_mapped(&self, frame: Frame) -> bool {
        let function = &self.code.functions[frame.function];
        let now = self.code.machine.mapping_at(self.stack.moment.context, function.address);
        function.mapping.is_none_or(|then| now.is_some_and(|now| now.path == then.path))
    }

    /// Leaves the innermost handler. Returns where the code that it held up goes on.
    fn leave_handler(&mut self) -> u64 {
        let privileged = self.stack.frames.last().is_some_and(|top| top.privileged);
        let handler = self.level(privileged).find(|(_, frame)| frame.is_handler);
        let (depth, next) = match handler {
            Some((depth, frame)) => (depth, frame.returns_to),
            None => (self.level_start(privileged), NO_ADDRESS),
        };
        self.unwind(depth);
        next
    }

    /// How many frames are left by a return to `site`, if some frame returns there.
    fn returned_to(&self, site: Site) -> Option<usize> {
        let found = self.level(self.privileged).find(|(_, it)| it.returns_to == site.address);
        found.map(|(depth, _)| depth)
    }

    /// How many frames are left by a `longjmp` or a thrown exception that arrives at `site`.
    fn landing(&mut self, site: Site) -> Option<usize> {
        let function = self.code.functions[site.function];
        let may_be_pad = function.symbol.is_some() || self.habit() == Habit::Unwinds;
        let mut innermost = None;
        for depth in (0..self.stack.frames.len() - 1).rev() {
            let (frame, callee) = (self.stack.frames[depth], self.stack.frames[depth + 1]);
            if [frame, callee].iter().any(|it| it.privileged != self.privileged) {
                break;
            }
            if frame.function != site.function {
                continue;
            }
            let pad = (function.mapping.filter(|_| may_be_pad))
                .and_then(|mapping| self.code.landing_pads.of_call(mapping, callee.returns_to));
            if frame.saved_place == site.address || pad == Some(site.address) {
                return Some(depth + 1);
            }
            innermost = innermost.or(Some(depth + 1));
        }
        // Code with no symbol is many functions, so a frame in it proves nothing.
        innermost.filter(|_| function.symbol.is_some())
    }

    /// Forgets the frames of the current privilege, since they are not what led to `site`.
    fn start_again(&mut self, site: Site) {
        match self.level_start(self.privileged) {
            0 => {
                self.set_aside();
                self.unwind(0);
                self.push(site, NO_ADDRESS, false, Entry::Start);
                if let Some(callers) = self.take_set_aside(site) {
                    self.return_into(callers, site);
                }
            }
            handler => {
                self.unwind(handler + 1);
                self.settle(site, Entry::Start);
                self.doubt_callers();
            }
        }
    }

    /// Remembers the frames, unless a deeper stack is remembered already.
    fn set_aside(&mut self) {
        if self.stack.frames.len() >= self.stack.set_aside.len() {
            self.stack.set_aside.clone_from(&self.stack.frames);
        }
    }

    /// The remembered frames up to the innermost of the function at `site`, if it has one.
    fn take_set_aside(&mut self, site: Site) -> Option<Vec<Frame>> {
        self.code.functions[site.function].symbol?;
        let depth = self.stack.set_aside.iter().rposition(|it| it.function == site.function)?;
        self.stack.set_aside.truncate(depth + 1);
        Some(mem::take(&mut self.stack.set_aside))
    }

    /// The innermost frames, for as far as they have this privilege, with their places.
    fn level(&self, privileged: bool) -> impl Iterator<Item = (usize, &Frame)> {
        let frames = self.stack.frames.iter().enumerate().rev();
        frames.take_while(move |(_, frame)| frame.privileged == privileged)
    }

    fn level_start(&self, privileged: bool) -> usize {
        self.stack.frames.len() - self.level(privileged).count()
    }

    fn habit(&self) -> Habit {
        self.code.functions[self.stack.top().function].habit
    }

    /// Makes the top frame that of `site`, with no change of depth unless the stack is empty.
    #[inline]
    fn settle(&mut self, site: Site, if_empty: Entry) {
        match self.stack.frames.last() {
            Some(top) if top.function == site.function => {}
            Some(&Frame { returns_to, is_handler, .. }) => {
                self.pop();
                let entry = if site.is_entry { Entry::TailCall } else { Entry::Jump };
                self.push(site, returns_to, is_handler, entry);
            }
            None => self.push(site, NO_ADDRESS, false, if_empty),
        }
    }

    #[inline]
    fn push(&mut self, site: Site, returns_to: u64, is_handler: bool, entry: Entry) {
        if self.stack.frames.len() == MAX_DEPTH {
            self.unwind(MAX_DEPTH / 2);
        }
        let Self { privileged, .. } = *self;
        let function = site.function;
        if self.code.functions[function].habit == Habit::SavesPlace
            && let Some(caller) = self.stack.frames.last_mut()
        {
            caller.saved_place = returns_to;
        }
        let frame = Frame { function, returns_to, is_handler, privileged, saved_place: NO_ADDRESS };
        self.stack.frames.push(frame);
        self.visitor.enter(self.stack, &self.code.functions, entry);
    }

    #[inline]
    fn pop(&mut self) {
        self.visitor.leave(self.stack, &self.code.functions);
        self.stack.frames.pop();
    }

    /// Goes back to the frame below the top one.
    #[inline]
    fn leave(&mut self) {
        self.pop();
        if self.stack.frames.len() == self.stack.assumed {
            self.confirm();
        }
    }

    /// Flow is back in the top frame, if there is one, and that was assumed.
    #[cold]
    fn confirm(&mut self) {
        if let Some(assumed) = self.stack.assumed.checked_sub(1) {
            self.stack.assumed = assumed;
            self.visitor.confirm(self.stack, &self.code.functions);
        }
    }

    fn unwind(&mut self, depth: usize) {
        while self.stack.frames.len() > depth {
            self.leave();
        }
    }
}

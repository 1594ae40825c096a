//! The operations on a stack that all the rules are made of. Each tells the visitor what it did.

use std::sync::Arc;

use hwtrace_plugin_api::NO_ADDRESS;
use hwtrace_program::machine::{LandingPads, Machine};

use crate::stacks::block_facts::CodeFacts;
use crate::stacks::functions::{FunctionKind, ResolvedAddress};
use crate::stacks::stack::{FrameEntry, MAX_DEPTH, Stack, StackFrame, StackVisitor, Uncertainty};
use crate::stacks::suspended::Suspended;

/// The state that all threads' stacks share.
pub(in crate::stacks) struct SharedState<'a> {
    pub machine: &'a Machine,
    pub code: Arc<CodeFacts<'a>>,
    pub suspended: Suspended,
    pub(super) landing_pads: LandingPads,
}

impl<'a> SharedState<'a> {
    pub fn new(code: Arc<CodeFacts<'a>>) -> Self {
        let (suspended, landing_pads) = Default::default();
        Self { machine: &code.input.machine, code, suspended, landing_pads }
    }
}

/// Applies the rules to one thread's stack.
pub(in crate::stacks) struct StackUpdater<'t, 'a, V> {
    pub stack: &'t mut Stack,
    pub shared: &'t mut SharedState<'a>,
    pub visitor: &'t mut V,
    /// Whether the code that flow arrives in belongs to a kernel or a hypervisor.
    pub privileged: bool,
}

impl<V: StackVisitor> StackUpdater<'_, '_, V> {
    /// Makes the top frame that of `to`, as a tail call does. An empty stack gains a frame, which
    /// is reported as `if_empty`.
    #[inline]
    pub(super) fn make_current(&mut self, to: ResolvedAddress, if_empty: FrameEntry) {
        match self.stack.frames.last() {
            Some(top) if top.function == to.function => {}
            Some(&StackFrame { returns_to, is_handler, .. }) => {
                self.visitor.jump(self.stack, &self.shared.code.functions, to.function);
                self.pop();
                let entry = if to.is_entry { FrameEntry::TailCall } else { FrameEntry::Jump };
                self.push(to, returns_to, is_handler, entry);
            }
            None => self.push(to, NO_ADDRESS, false, if_empty),
        }
    }

    #[inline]
    pub(super) fn push(
        &mut self,
        to: ResolvedAddress,
        returns_to: u64,
        is_handler: bool,
        entry: FrameEntry,
    ) {
        if self.stack.frames.len() == MAX_DEPTH {
            self.unwind(MAX_DEPTH / 2);
        }
        let Self { privileged, .. } = *self;
        if to.kind == FunctionKind::Setjmp
            && let Some(caller) = self.stack.frames.last_mut()
        {
            caller.setjmp_return = returns_to;
        }
        self.stack.frames.push(StackFrame {
            is_handler,
            privileged,
            ..StackFrame::new(to, returns_to)
        });
        if entry == FrameEntry::Caller {
            self.find_inlined_caller();
        }
        self.visitor.enter(self.stack, &self.shared.code.functions, entry);
    }

    /// A return has revealed the top frame. Its call came from the instruction before, which may be
    /// in an inlined function.
    #[cold]
    fn find_inlined_caller(&mut self) {
        let Some(top) = self.stack.frames.last_mut() else { return };
        let mapping = self.shared.machine.mapping_at(self.stack.moment.context, top.address);
        let call = mapping.and_then(|mapping| mapping.inlined_at(top.address.wrapping_sub(1)).0);
        top.innermost = self.shared.code.functions.inlined_in(top.function, call);
    }

    #[inline]
    pub(super) fn pop(&mut self) {
        self.visitor.leave(self.stack, &self.shared.code.functions);
        self.stack.frames.pop();
    }

    /// Returns to the caller of the top frame.
    #[inline]
    pub(super) fn leave(&mut self) {
        self.pop();
        if self.stack.frames.len() == self.stack.assumed {
            self.confirm();
        }
    }

    /// Leaves frames until only `depth` of them remain.
    pub(super) fn unwind(&mut self, depth: usize) {
        while self.stack.frames.len() > depth {
            self.leave();
        }
    }

    /// Marks the outermost `frames` as assumed.
    pub(super) fn assume(&mut self, frames: usize, uncertainty: Uncertainty) {
        self.stack.assumed = frames;
        self.visitor.assume(self.stack, &self.shared.code.functions, uncertainty);
    }

    /// Marks the innermost assumed frame as known, since flow has returned to it.
    #[cold]
    pub(super) fn confirm(&mut self) {
        if let Some(assumed) = self.stack.assumed.checked_sub(1) {
            self.stack.assumed = assumed;
            self.visitor.confirm(self.stack, &self.shared.code.functions);
        }
    }

    /// How many frames remain after a return to `to`, if that is some frame's return address.
    pub(super) fn depth_after_return(&self, to: ResolvedAddress) -> Option<usize> {
        let found =
            self.innermost_frames(self.privileged).find(|(_, it)| it.returns_to == to.address);
        found.map(|(depth, _)| depth)
    }

    /// How many frames remain after a `longjmp` or a thrown exception lands at `to`. A frame whose
    /// `setjmp` or landing pad matches wins over the innermost frame of the same function.
    pub(super) fn depth_after_unwind(&mut self, to: ResolvedAddress) -> Option<usize> {
        let may_be_pad = to.is_named() || self.stack.top().kind == FunctionKind::Unwinder;
        let (machine, context) = (self.shared.machine, self.stack.moment.context);
        let mapping = may_be_pad.then(|| machine.mapping_at(context, to.address)).flatten();
        let mut innermost = None;
        for depth in (0..self.stack.frames.len() - 1).rev() {
            let (frame, callee) = (self.stack.frames[depth], self.stack.frames[depth + 1]);
            if [frame, callee].iter().any(|it| it.privileged != self.privileged) {
                break;
            }
            if frame.function != to.function {
                continue;
            }
            let pad = mapping
                .and_then(|mapping| self.shared.landing_pads.of_call(mapping, callee.returns_to));
            if frame.setjmp_return == to.address || pad == Some(to.address) {
                return Some(depth + 1);
            }
            innermost = innermost.or(Some(depth + 1));
        }
        // All code without symbols counts as one function, so a match there proves nothing.
        innermost.filter(|_| to.is_named())
    }

    /// The frames from the top down, with their depths, for as long as they have this privilege.
    pub(super) fn innermost_frames(
        &self,
        privileged: bool,
    ) -> impl Iterator<Item = (usize, &StackFrame)> {
        let frames = self.stack.frames.iter().enumerate().rev();
        frames.take_while(move |(_, frame)| frame.privileged == privileged)
    }

    /// The depth at which the [innermost frames](Self::innermost_frames) of this privilege start.
    pub(super) fn privilege_base(&self, privileged: bool) -> usize {
        self.stack.frames.len() - self.innermost_frames(privileged).count()
    }
}

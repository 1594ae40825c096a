//! Cuts runs of steps into shortcuts. This is the loop in which summing spends most of its time.

use hwtrace_engine::Moment;
use hwtrace_plugin_api::{NO_ADDRESS, Step};
use rustc_hash::FxHashSet;

use super::functions::{FunctionId, FunctionKind, ResolvedAddress};
use super::pending::{Cause, PendingTransfer};
use super::shortcut::{Activation, Activations, Shortcut};
use super::stack::StackFrame;
use super::steps::{StepReader, StepVisitor};
use crate::flow::TransferKind::{Call, Jump, Return};

/// The rules follow fewer steps than this as quickly as they take a shortcut.
const MIN_STEPS: usize = 8;

/// A frame of the shortcut that is being found.
#[derive(Clone, Copy)]
struct OpenFrame {
    /// `NO_ADDRESS` for the base.
    returns_to: u64,
    address: u64,
    /// An index into the activations.
    activation: u32,
    function: FunctionId,
    innermost: FunctionId,
    kind: FunctionKind,
}

impl OpenFrame {
    fn on_stack(&self) -> StackFrame {
        let Self { returns_to, address, function, innermost, kind, .. } = *self;
        let entry = ResolvedAddress { address, function, kind, ..Default::default() };
        StackFrame { innermost, ..StackFrame::new(entry, returns_to) }
    }
}

#[derive(Default)]
pub(super) struct ShortcutFinder {
    found: Vec<Shortcut>,
    /// Those of the whole batch.
    activations: Vec<Activation>,
    /// How many to make room for. That waits for the next batch, so that an idle thread holds none.
    expected: usize,
    /// The index in the batch of the run's first step.
    offset: usize,
    is_selected: bool,
    /// The rest are of the current shortcut. They become the fields of a [`Shortcut`].
    first_step: usize,
    first_activation: usize,
    start: ResolvedAddress,
    pending: PendingTransfer,
    frames: Vec<OpenFrame>,
    has_new_base: bool,
    base_jumps: FxHashSet<u64>,
    far_jumps: FxHashSet<u64>,
    /// Whether it has met something in the middle of a step that only the rules can follow.
    is_spoiled: bool,
}

impl ShortcutFinder {
    /// Finds the shortcuts in steps that no interruption or change of context divides. `offset` is
    /// the index of the first in its batch.
    pub fn find(
        &mut self,
        reader: &mut StepReader<'_>,
        steps: &[Step],
        offset: usize,
        moment: Moment,
    ) -> impl Iterator<Item = Shortcut> {
        if steps.len() >= MIN_STEPS {
            self.activations.reserve(std::mem::take(&mut self.expected));
            (self.offset, self.first_step, self.is_selected) = (offset, offset, moment.selected);
            self.pending = reader.read(moment.context, steps, PendingTransfer::default(), self);
            self.finish(offset + steps.len());
        }
        self.found.drain(..)
    }

    /// Ends a batch, and returns the activations of its shortcuts.
    pub fn take_activations(&mut self) -> Activations {
        self.expected = std::mem::take(&mut self.first_activation) * 3 / 2;
        let mut activations = std::mem::take(&mut self.activations);
        activations.shrink_to_fit();
        activations.into()
    }

    /// Does what the rules would do, or returns `None` if that may depend on the stack below.
    #[inline(always)]
    fn follow(&mut self, pending: PendingTransfer, to: ResolvedAddress) -> Option<()> {
        // A call of `setjmp` changes its caller's frame, which may be below the base.
        let top = self.frames.last().filter(|_| to.kind != FunctionKind::Setjmp)?;
        let (is_indirect, is_target) = (pending.target == NO_ADDRESS, pending.target == to.address);
        if pending.cause == Cause::Transfer(Call) {
            return (is_target | is_indirect).then(|| self.enter(to, pending.next, true));
        }
        match pending.cause {
            Cause::Transfer(Return | Jump) if is_indirect && top.returns_to == to.address => {
                self.frames.pop();
            }
            Cause::Transfer(Jump) | Cause::FallThrough if is_target => {}
            Cause::Transfer(Jump) if is_indirect => {
                if top.function != to.function && !to.is_entry && top.kind != FunctionKind::PltStub
                {
                    (!to.is_named() && top.kind != FunctionKind::Unwinder).then_some(())?;
                    self.jump_far(to.address)?;
                } else if self.frames.len() == 1 {
                    self.base_jumps.insert(to.address);
                }
            }
            _ => return None,
        }
        let &OpenFrame { function, returns_to, .. } = self.frames.last()?;
        if function != to.function {
            self.frames.pop();
            self.has_new_base |= self.frames.is_empty();
            self.enter(to, returns_to, to.is_entry);
        }
        Some(())
    }

    #[cold]
    fn jump_far(&mut self, address: u64) -> Option<()> {
        let is_return = self.frames.iter().any(|frame| frame.returns_to == address);
        (!is_return).then(|| _ = self.far_jumps.insert(address))
    }

    #[inline(always)]
    fn enter(&mut self, to: ResolvedAddress, returns_to: u64, is_call: bool) {
        let (ResolvedAddress { address, function, kind, .. }, activation) =
            (to, self.activations.len() as u32);
        self.activations.push(Activation::new(function, self.frames.len() as u32, 0, is_call));
        self.frames.push(OpenFrame {
            returns_to,
            address,
            activation,
            function,
            innermost: function,
            kind,
        });
    }

    /// Ends the current shortcut before the step at `end`.
    #[cold]
    fn finish(&mut self, end: usize) {
        if end - self.first_step >= MIN_STEPS && !self.is_spoiled {
            if !self.is_selected {
                let only_path =
                    |(depth, it): (_, &OpenFrame)| Activation::new(it.innermost, depth, 0, false);
                self.activations
                    .splice(self.first_activation.., (0..).zip(&self.frames).map(only_path));
            }
            let mut far_jumps = Vec::from_iter(self.far_jumps.iter().copied());
            far_jumps.sort_unstable();
            self.found.push(Shortcut {
                steps: self.first_step..end,
                start: self.start,
                pending: self.pending,
                activations: self.first_activation..self.activations.len(),
                new_base: self.has_new_base.then(|| self.frames[0].on_stack()),
                base_innermost: self.frames[0].innermost,
                open: self.frames[1..].iter().map(OpenFrame::on_stack).collect(),
                base_jumps: self.base_jumps.iter().copied().collect(),
                far_jumps,
            });
            self.first_activation = self.activations.len();
        }
        (self.first_step, self.is_spoiled, self.has_new_base) = (end, false, false);
        self.frames.clear();
        self.activations.truncate(self.first_activation);
        self.base_jumps.clear();
        self.far_jumps.clear();
    }
}

impl StepVisitor for ShortcutFinder {
    #[inline(always)]
    fn transfer(&mut self, index: usize, pending: PendingTransfer, to: ResolvedAddress) {
        if self.follow(pending, to).is_none() {
            self.pending = pending;
            self.finish(self.offset + index);
            self.start = to;
            self.enter(to, NO_ADDRESS, false);
        }
    }

    fn cross(&mut self, to: ResolvedAddress) {
        self.is_spoiled |= self.follow(PendingTransfer::falling_to(to.address), to).is_none();
    }

    #[inline]
    fn inline(&mut self, function: FunctionId, _: u64, is_call: bool) {
        let depth = self.frames.len() as u32;
        if let Some(top) = self.frames.last_mut().filter(|top| is_call || top.innermost != function)
        {
            (top.innermost, top.activation) = (function, self.activations.len() as u32);
            self.activations.push(Activation::new(function, depth - 1, 0, is_call));
        }
    }

    #[inline(always)]
    fn ran(&mut self, instructions: u64) {
        if let Some(top) = self.frames.last() {
            self.activations[top.activation as usize].add(instructions);
        }
    }
}

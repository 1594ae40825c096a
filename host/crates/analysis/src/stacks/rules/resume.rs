//! The rules for flow that reappears after an exception, untraced code or lost trace.

use std::mem;

use hwtrace_plugin_api::NO_ADDRESS;

use super::updater::StackUpdater;
use crate::stacks::functions::ResolvedAddress;
use crate::stacks::pending::Cause;
use crate::stacks::stack::FrameEntry::{Caller, Start};
use crate::stacks::stack::{FrameEntry, StackFrame, StackVisitor, Uncertainty};

impl<V: StackVisitor> StackUpdater<'_, '_, V> {
    /// Flow reappears at `to` after an exception or a gap. The top frame would have continued at
    /// `next`.
    pub(super) fn resume(&mut self, cause: Cause, mut next: u64, to: ResolvedAddress) {
        if cause == Cause::Lost {
            self.visitor.lose(self.stack);
        }
        while let Some(top) = self.stack.frames.last().filter(|top| top.privileged)
            && !self.privileged
        {
            next = top.returns_to;
            self.leave();
        }
        let Some(&top) = self.stack.frames.last() else {
            return self.push(to, NO_ADDRESS, false, Start);
        };
        let may_be_called = cause != Cause::Lost && self.is_mapped(top);
        if to.address == next {
            return self.make_current(to, Start);
        }
        if self.privileged && (cause.is_exception() || !top.privileged) {
            let entry = if cause == Cause::Lost { FrameEntry::Jump } else { FrameEntry::Handler };
            self.push(to, next, true, entry);
        } else if let Some(depth) = self.depth_after_return(to) {
            self.unwind(depth);
            self.make_current(to, Caller);
        } else if may_be_called && (to.is_entry || !to.is_named() && top.function != to.function) {
            self.push(to, next, true, FrameEntry::Handler);
        } else if top.function != to.function {
            match self.depth_after_unwind(to) {
                Some(depth) => self.unwind(depth),
                None => self.restart(to),
            }
        }
        if cause == Cause::Lost {
            self.assume_callers();
        }
    }

    /// The thread ran untraced, so the top frame may have other callers by now.
    fn assume_callers(&mut self) {
        if self.stack.frames.len() > 1 {
            self.assume(self.stack.frames.len() - 1, Uncertainty::LostTrace);
        }
    }

    /// Whether a frame's code is still mapped. An exec unmaps it.
    fn is_mapped(&self, frame: StackFrame) -> bool {
        let function = &self.shared.code.functions[frame.function];
        let now = self.shared.machine.mapping_exactly_at(self.stack.moment.context, frame.address);
        function.mapping.is_none_or(|then| now.is_some_and(|now| now.path == then.path))
    }

    /// Leaves the innermost handler. Returns the address at which the interrupted code continues.
    pub(super) fn leave_handler(&mut self) -> u64 {
        let privileged = self.stack.frames.last().is_some_and(|top| top.privileged);
        let handler = self.innermost_frames(privileged).find(|(_, frame)| frame.is_handler);
        let (depth, next) = match handler {
            Some((depth, frame)) => (depth, frame.returns_to),
            None => (self.privilege_base(privileged), NO_ADDRESS),
        };
        self.unwind(depth);
        next
    }

    /// Discards the frames of the current privilege, since they cannot have led to `to`.
    pub(super) fn restart(&mut self, to: ResolvedAddress) {
        match self.privilege_base(self.privileged) {
            0 => {
                self.remember_discarded();
                self.unwind(0);
                self.push(to, NO_ADDRESS, false, Start);
                if let Some(callers) = self.take_discarded(to) {
                    self.return_into(callers, to);
                }
            }
            handler => {
                self.unwind(handler + 1);
                self.make_current(to, Start);
                self.assume_callers();
            }
        }
    }

    /// Remembers the frames that are about to be discarded, unless a deeper stack is remembered.
    pub(super) fn remember_discarded(&mut self) {
        if self.stack.frames.len() >= self.stack.discarded.len() {
            self.stack.discarded.clone_from(&self.stack.frames);
        }
    }

    /// Takes the discarded frames down to the innermost one of the function at `to`, if there is
    /// one.
    pub(super) fn take_discarded(&mut self, to: ResolvedAddress) -> Option<Vec<StackFrame>> {
        to.is_named().then_some(())?;
        let depth = self.stack.discarded.iter().rposition(|it| it.function == to.function)?;
        self.stack.discarded.truncate(depth + 1);
        Some(mem::take(&mut self.stack.discarded))
    }
}

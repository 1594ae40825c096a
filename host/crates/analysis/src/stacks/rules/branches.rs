//! The rules for calls, jumps and returns, and the choice of rule for each transfer.

use std::mem;

use hwtrace_plugin_api::NO_ADDRESS;

use super::updater::StackUpdater;
use crate::flow::TransferKind::{Call, ExceptionReturn, Jump, Return};
use crate::stacks::functions::{FunctionId, FunctionKind, ResolvedAddress};
use crate::stacks::pending::Cause::Transfer;
use crate::stacks::pending::{Cause, PendingTransfer};
use crate::stacks::stack::FrameEntry::{Caller, Start};
use crate::stacks::stack::{FrameEntry, StackFrame, StackVisitor, Uncertainty};
use crate::stacks::steps::StepVisitor;

impl<V: StackVisitor> StepVisitor for StackUpdater<'_, '_, V> {
    #[inline(always)]
    fn transfer(&mut self, _: usize, pending: PendingTransfer, to: ResolvedAddress) {
        self.arrive(pending, to);
    }

    fn cross(&mut self, to: ResolvedAddress) {
        self.make_current(to, Start);
    }

    fn inline(&mut self, function: FunctionId, address: u64, is_call: bool) {
        if let Some(top) = self.stack.frames.last_mut()
            && (mem::replace(&mut top.innermost, function) != function || is_call)
        {
            self.visitor.inline(self.stack, &self.shared.code.functions, address, is_call);
        }
    }

    #[inline]
    fn ran(&mut self, instructions: u64) {
        self.visitor.ran(self.stack, &self.shared.code.functions, instructions);
    }
}

impl<V: StackVisitor> StackUpdater<'_, '_, V> {
    /// Completes a transfer, after which the top frame is that of `to`. The common cases are
    /// inline.
    #[inline(always)]
    pub fn arrive(&mut self, pending: PendingTransfer, to: ResolvedAddress) {
        let (is_indirect, is_target) = (pending.target == NO_ADDRESS, pending.target == to.address);
        match (pending.cause, self.stack.frames.last()) {
            (Transfer(Call), Some(_)) if is_target || is_indirect => {
                self.push(to, pending.next, false, FrameEntry::Call);
            }
            (Transfer(Jump) | Cause::FallThrough, _) if is_target => self.make_current(to, Start),
            (Transfer(kind @ (Return | Jump)), Some(top))
                if (kind == Return || is_indirect) && top.returns_to == to.address =>
            {
                self.leave();
                self.make_current(to, Caller);
            }
            (Transfer(Jump), Some(top)) if is_indirect && top.function == to.function => {}
            _ => self.arrive_slow(pending, to),
        }
    }

    #[inline(never)]
    fn arrive_slow(&mut self, pending: PendingTransfer, to: ResolvedAddress) {
        let PendingTransfer { cause, next, target } = pending;
        // A thread that misses a known target must have run untraced in between.
        let cause = if [to.address, NO_ADDRESS].contains(&target) { cause } else { Cause::Lost };
        match cause {
            _ if self.stack.frames.is_empty() => {
                let is_handler = cause.is_exception() && to.address != next;
                let returns_to =
                    if is_handler || cause == Transfer(Call) { next } else { NO_ADDRESS };
                self.push(to, returns_to, is_handler, Start);
            }
            Cause::FallThrough => self.make_current(to, Start),
            Transfer(Jump) => self.jump(to),
            Transfer(Return) => self.return_to(to),
            Cause::StackSwitch => self.switch(to),
            Cause::SchedulerCall if self.privileged => self.push(to, next, false, FrameEntry::Call),
            Cause::SchedulerCall => self.change_stacks(to),
            Transfer(ExceptionReturn) => {
                let next = self.leave_handler();
                self.resume(Cause::Untraced, next, to);
            }
            _ => self.resume(cause, next, to),
        }
    }

    /// Completes a transfer whose destination the trace does not show. Returns the address at which
    /// the top frame would then continue.
    pub fn leave_for_unknown(&mut self, pending: PendingTransfer) -> u64 {
        match (pending.cause, self.stack.frames.last()) {
            (Transfer(Return), Some(&StackFrame { returns_to, .. })) => {
                self.leave();
                returns_to
            }
            (Transfer(ExceptionReturn), _) => self.leave_handler(),
            (Transfer(Jump) | Cause::StackSwitch, _) => NO_ADDRESS,
            _ => pending.next,
        }
    }

    /// An indirect jump to another function. It is a tail call, unless it lands in the middle of an
    /// outer frame's function.
    fn jump(&mut self, to: ResolvedAddress) {
        let is_call = to.is_entry || self.stack.top().kind == FunctionKind::PltStub;
        if !is_call
            && let Some(depth) = self.depth_after_return(to).or_else(|| self.depth_after_unwind(to))
        {
            self.unwind(depth);
        }
        self.make_current(to, Start);
    }

    /// A return, which may go somewhere other than the top frame's return address.
    pub(super) fn return_to(&mut self, to: ResolvedAddress) {
        let (top, depth) = (*self.stack.top(), self.stack.frames.len() - 1);
        if top.returns_to == to.address {
            self.leave();
            return self.make_current(to, Caller);
        }
        // Some returns are really jumps: a signal handler's to its trampoline, a retpoline's to the
        // start of a function, and those of the kernel's hardened vectors into the plain ones.
        let is_jump = to.is_entry || to.follows_no_call || top.is_handler && !top.privileged;
        let caller_is_assumed = self.stack.assumed == depth;
        if caller_is_assumed && !self.privileged && !top.is_handler && self.swap_callers(to) {
            return;
        }
        if caller_is_assumed && !is_jump && (depth > 0 || !top.is_handler) {
            return self.return_to_unknown_caller(to);
        }
        match self.depth_after_return(to) {
            Some(depth) => self.unwind(depth),
            None if to.is_entry || top.is_handler => {}
            None => match self.depth_after_unwind(to) {
                Some(depth) => self.unwind(depth),
                None if is_jump => {}
                None if self.privileged => return self.restart(to),
                // No frame explains the return, so it is a stack switch that no idiom recognised.
                None => return self.change_stacks(to),
            },
        }
        self.make_current(to, Start);
    }

    /// The top frame's caller was unknown or only assumed, and turns out to be at `to`.
    fn return_to_unknown_caller(&mut self, to: ResolvedAddress) {
        if self.stack.frames.len() == 1 {
            if let Some(callers) = self.take_discarded(to) {
                return self.return_into(callers, to);
            }
            let is_known = self.stack.top().returns_to != NO_ADDRESS;
            self.pop();
            return self.make_current(to, if is_known { Start } else { Caller });
        }
        let callers = match self.depth_after_return(to).or_else(|| self.depth_after_unwind(to)) {
            Some(depth) => self.stack.frames[..depth].to_vec(),
            // Kernel frames stay on top of the user frames that they interrupted.
            None => match self.privilege_base(self.stack.top().privileged) {
                0 => {
                    self.remember_discarded();
                    self.take_discarded(to).unwrap_or_default()
                }
                first => {
                    let StackFrame { returns_to, is_handler, privileged, .. } =
                        self.stack.frames[first];
                    let caller =
                        StackFrame { is_handler, privileged, ..StackFrame::new(to, returns_to) };
                    [&self.stack.frames[..first], &[caller]].concat()
                }
            },
        };
        self.return_into(callers, to);
    }

    /// The top frame returns to `to`, and its true callers are `callers` rather than those assumed.
    pub(super) fn return_into(&mut self, callers: Vec<StackFrame>, to: ResolvedAddress) {
        self.pop();
        let old = mem::replace(&mut self.stack.frames, callers);
        let pairs = old.iter().zip(&self.stack.frames);
        let kept = pairs.take_while(|(old, new)| old.function == new.function).count();
        self.visitor.replace(self.stack, &self.shared.code.functions, &old, kept);
        self.assume(self.stack.frames.len(), Uncertainty::Corrected);
        self.confirm();
        self.make_current(to, if to.follows_no_call { Start } else { Caller });
    }
}

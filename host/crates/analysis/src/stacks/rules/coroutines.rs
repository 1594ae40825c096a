//! The rules for a thread that switches stacks.
//!
//! A trace shows only the address at which the next coroutine resumes, and many may be suspended
//! there. The thread picks one and assumes its callers. If a later return goes elsewhere, it swaps
//! those callers for the ones of a coroutine that does return there.

use std::mem;

use hwtrace_plugin_api::NO_ADDRESS;
use hwtrace_program::isa::a64::Idioms;
use hwtrace_program::machine::Mapping;

use super::updater::StackUpdater;
use crate::stacks::functions::ResolvedAddress;
use crate::stacks::stack::FrameEntry::Start;
use crate::stacks::stack::{AssumedCoroutine, StackVisitor, Uncertainty};
use crate::stacks::suspended::{Coroutine, return_addresses};

impl<V: StackVisitor> StackUpdater<'_, '_, V> {
    /// Flow arrives from code that loaded the stack pointer: a coroutine switch, a `longjmp` or a
    /// thrown exception.
    pub(super) fn switch(&mut self, to: ResolvedAddress) {
        // The kernel switches between threads, and each thread already has its own stack.
        if self.privileged {
            return match to.is_entry {
                true => self.restart(to),
                false => self.return_to(to),
            };
        }
        if !to.is_entry && self.shared.suspended.has(self.stack.pid, to.address) {
            return self.change_stacks(to);
        }
        if self.stack.top().returns_to == to.address {
            return self.return_to(to);
        }
        if self.idioms(to.address).is_return_stub(to.address) {
            self.leave_frame_under_stub();
            return self.make_current(to, Start);
        }
        if !to.is_entry {
            if to.is_named() && to.function == self.stack.top().function {
                return;
            }
            if let Some(depth) = self.depth_after_unwind(to).or_else(|| self.depth_after_return(to))
            {
                self.unwind(depth);
                return self.make_current(to, Start);
            }
            // Without symbols a `longjmp` looks like this too. Wait for the next return to tell.
            if !to.is_named() && !to.follows_no_call {
                return self.make_current(to, Start);
            }
        }
        self.change_stacks(to);
    }

    /// Suspends the running stack, and resumes one that waits at `to` or else starts a new one.
    pub(super) fn change_stacks(&mut self, to: ResolvedAddress) {
        self.leave_frame_under_stub();
        let (pid, suspended) = (self.stack.pid, &mut self.shared.suspended);
        // Pick the next stack before suspending this one, since a coroutine seldom resumes itself.
        let next = (!to.is_entry).then(|| suspended.take(pid, &[to.address])).flatten();
        let Coroutine { frames, identity, sequence } =
            next.unwrap_or(Coroutine { frames: Vec::new(), identity: None, sequence: 0 });
        let is_assumed = identity.is_none() && !frames.is_empty();
        self.stack.assumed_coroutine =
            is_assumed.then(|| AssumedCoroutine { returns: return_addresses(&frames), sequence });

        let left = mem::replace(&mut self.stack.frames, frames);
        let left_identity = Some((self.stack.id, self.stack.assumed));
        (self.stack.id, self.stack.assumed) = identity.unwrap_or_else(|| (suspended.new_id(), 0));
        self.visitor.replace(self.stack, &self.shared.code.functions, &left, 0);
        let sequence = suspended.next_sequence();
        suspended.put(pid, Coroutine { frames: left, identity: left_identity, sequence });

        if is_assumed {
            self.assume(self.stack.frames.len() - 1, Uncertainty::AmbiguousCoroutine);
        }
        match self.stack.frames.is_empty() {
            true => self.make_current(to, Start),
            false => self.return_to(to),
        }
    }

    /// The top frame returns to `to`, which is not in its assumed caller. This looks for a
    /// suspended coroutine that does return there, swaps callers with it, and says whether it found
    /// one.
    pub(super) fn swap_callers(&mut self, to: ResolvedAddress) -> bool {
        let assumed_coroutine = self.stack.assumed_coroutine.take();
        let Some((other, depth)) = self.better_candidate(assumed_coroutine, to) else {
            let callers = self.shared.suspended.assumed_callers(self.stack.pid, to.address);
            return callers.map(|callers| self.return_into(callers, to)).is_some();
        };
        let Coroutine { frames: mut callers, sequence, .. } = other;
        let inner = callers.split_off(depth + 1);
        let frames = [&self.stack.frames[..], &inner].concat();
        self.shared.suspended.put(self.stack.pid, Coroutine { frames, identity: None, sequence });
        callers.pop();
        self.return_into(callers, to);
        true
    }

    /// The coroutine to swap with, and the depth of its frame that matches the top one.
    fn better_candidate(
        &mut self,
        assumed_coroutine: Option<AssumedCoroutine>,
        to: ResolvedAddress,
    ) -> Option<(Coroutine, usize)> {
        let (pid, suspended) = (self.stack.pid, &mut self.shared.suspended);
        // Prefer a coroutine that agrees with every return since the switch. The stack that was
        // wrongly resumed goes back to its old position in the order of suspension.
        if let Some(AssumedCoroutine { mut returns, sequence }) = assumed_coroutine
            && let Some(made) = returns.len().checked_sub(self.stack.frames.len())
            && let Some(other) = [to.address, NO_ADDRESS].into_iter().find_map(|next| {
                returns.truncate(made);
                returns.push(next);
                suspended.take(pid, &returns)
            })
        {
            let returns = return_addresses(&other.frames);
            let depth = returns.len() - 1 - made;
            self.stack.assumed_coroutine =
                Some(AssumedCoroutine { returns, sequence: other.sequence });
            return Some((Coroutine { sequence, ..other }, depth));
        }
        // Otherwise two coroutines may have been confused at an earlier switch, and have run since.
        let other =
            (self.stack.assumed > 0).then(|| suspended.take_containing(pid, to.address))??;
        let depth = other.frames.iter().rposition(|frame| frame.returns_to == to.address)?;
        Some((other, depth))
    }

    /// Drops the frame of `setcontext`, which `swapcontext` calls and which never returns.
    fn leave_frame_under_stub(&mut self) {
        let (depth, returns_to) = (self.stack.frames.len() - 1, self.stack.top().returns_to);
        if depth > 0 && self.idioms(returns_to).is_return_stub(returns_to) {
            self.unwind(depth);
        }
    }

    fn idioms(&self, address: u64) -> Idioms<'_> {
        let mapping = self.shared.machine.mapping_at(self.stack.moment.context, address);
        mapping.map(Mapping::user_idioms).unwrap_or_default()
    }
}

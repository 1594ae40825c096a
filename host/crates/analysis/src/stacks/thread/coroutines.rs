//! The rules for a thread that changes stacks.
//!
//! A switch shows only where the next coroutine goes on, and many may be suspended at that address.
//! The thread takes one of them and assumes its callers. If a return then goes elsewhere, it trades
//! those callers for the ones of a coroutine that does return there.

use std::mem;

use hwtrace_plugin_api::NO_ADDRESS;
use hwtrace_program::isa::a64::Idioms;
use hwtrace_program::machine::Mapping;

use super::Thread;
use crate::stacks::functions::Site;
use crate::stacks::stack::Guess;
use crate::stacks::suspended::{Coroutine, return_addresses};
use crate::stacks::{Doubt, Entry, StackVisitor};

impl<V: StackVisitor> Thread<'_, '_, V> {
    /// Flow arrives from code that has moved the stack pointer.
    pub(super) fn switch(&mut self, site: Site) {
        // The kernel switches between threads, and each of those has its stack already.
        if self.privileged {
            return match site.is_entry {
                true => self.start_again(site),
                false => self.return_to(site),
            };
        }
        if !site.is_entry && self.code.suspended.has(self.stack.pid, site.address) {
            return self.change_stacks(site);
        }
        if self.stack.top().returns_to == site.address {
            return self.return_to(site);
        }
        if self.idioms(site.address).is_return_stub(site.address) {
            self.leave_frame_under_stub();
            return self.settle(site, Entry::Start);
        }
        let is_named = self.code.functions[site.function].symbol.is_some();
        if !site.is_entry {
            if is_named && site.function == self.stack.top().function {
                return;
            }
            if let Some(depth) = self.landing(site).or_else(|| self.returned_to(site)) {
                self.unwind(depth);
                return self.settle(site, Entry::Start);
            }
            // This may be a `longjmp` with no symbols to show its frame. The next return will.
            if !is_named && !site.follows_no_call {
                return self.settle(site, Entry::Start);
            }
        }
        self.change_stacks(site);
    }

    /// Suspends the running stack, for one that goes on at `site` or else for a new one.
    pub(super) fn change_stacks(&mut self, site: Site) {
        self.leave_frame_under_stub();
        let (pid, suspended) = (self.stack.pid, &mut self.code.suspended);
        // It is taken first, since a coroutine seldom switches to itself.
        let next = (!site.is_entry).then(|| suspended.take(pid, &[site.address])).flatten();
        let Coroutine { frames, identity, turn } =
            next.unwrap_or(Coroutine { frames: Vec::new(), identity: None, turn: 0 });
        let is_guess = identity.is_none() && !frames.is_empty();
        self.stack.guess = is_guess.then(|| Guess { returns: return_addresses(&frames), turn });

        let left = mem::replace(&mut self.stack.frames, frames);
        let left_identity = Some((self.stack.id, self.stack.assumed));
        (self.stack.id, self.stack.assumed) = identity.unwrap_or_else(|| (suspended.new_id(), 0));
        self.visitor.replace(self.stack, &self.code.functions, &left, 0);
        let turn = suspended.next_turn();
        suspended.put(pid, Coroutine { frames: left, identity: left_identity, turn });

        if is_guess {
            self.assume(self.stack.frames.len() - 1, Doubt::WhichCoroutine);
        }
        match self.stack.frames.is_empty() {
            true => self.settle(site, Entry::Start),
            false => self.return_to(site),
        }
    }

    /// The top frame returns to `site`, which its assumed caller does not explain. Takes the
    /// callers of a suspended coroutine that does, and says whether there was one.
    pub(super) fn trade_callers(&mut self, site: Site) -> bool {
        let guess = self.stack.guess.take();
        let Some((other, depth)) = self.better_guess(guess, site) else {
            let callers = self.code.suspended.guessed_callers(self.stack.pid, site.address);
            return callers.map(|callers| self.return_into(callers, site)).is_some();
        };
        let Coroutine { frames: mut callers, turn, .. } = other;
        let inner = callers.split_off(depth + 1);
        let frames = [&self.stack.frames[..], &inner].concat();
        self.code.suspended.put(self.stack.pid, Coroutine { frames, identity: None, turn });
        callers.pop();
        self.return_into(callers, site);
        true
    }

    /// The coroutine to trade with, and the depth of its frame that matches the top one.
    fn better_guess(&mut self, guess: Option<Guess>, site: Site) -> Option<(Coroutine, usize)> {
        let (pid, suspended) = (self.stack.pid, &mut self.code.suspended);
        // The best has made all the returns since the switch. It takes over the guess's turn.
        if let Some(Guess { mut returns, turn }) = guess
            && let Some(made) = returns.len().checked_sub(self.stack.frames.len())
            && let Some(other) = [site.address, NO_ADDRESS].into_iter().find_map(|next| {
                returns.truncate(made);
                returns.push(next);
                suspended.take(pid, &returns)
            })
        {
            let returns = return_addresses(&other.frames);
            let depth = returns.len() - 1 - made;
            self.stack.guess = Some(Guess { returns, turn: other.turn });
            return Some((Coroutine { turn, ..other }, depth));
        }
        // The two may have been mixed up at an earlier switch, and have run on since.
        let other =
            (self.stack.assumed > 0).then(|| suspended.take_holding(pid, site.address))??;
        let depth = other.frames.iter().rposition(|frame| frame.returns_to == site.address)?;
        Some((other, depth))
    }

    /// `swapcontext` calls `setcontext`, which never returns to it.
    fn leave_frame_under_stub(&mut self) {
        let (depth, returns_to) = (self.stack.frames.len() - 1, self.stack.top().returns_to);
        if depth > 0 && self.idioms(returns_to).is_return_stub(returns_to) {
            self.unwind(depth);
        }
    }

    fn idioms(&self, address: u64) -> Idioms<'_> {
        let mapping = self.code.machine.mapping_at(self.stack.moment.context, address);
        mapping.map(Mapping::user_idioms).unwrap_or_default()
    }
}

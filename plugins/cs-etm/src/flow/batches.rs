//! The walker's operations for the [fast path](super::fast_path).

use super::blocks::PlacedLink;
use super::fast_path::{AtomCount, SkipState, Slots};
use super::lanes::{Follower, Lane, target_of};
use super::link::Link;
use super::walker::Walker;
use hwtrace_plugin_api::{NO_TIME, Step};

impl<'a> Walker<'_, 'a, '_> {
    /// Whether [`with_slots`](Self::with_slots) can take atoms and addresses now.
    #[inline]
    pub fn is_running(&self) -> bool {
        self.at != Link::NONE && !self.restarting
    }

    /// Runs a packet loop, and follows what it read. If trace and code part ways, the error counts
    /// the atoms before that point. Only those were followed, so the packets after them must be read
    /// again.
    #[inline(always)]
    pub fn with_slots<R>(
        &mut self,
        read: impl FnOnce(&mut Slots<'_, 'a>) -> R,
    ) -> Result<R, AtomCount> {
        self.out.make_room();
        let is_timed = self.lookup_time.time.is_some() && !self.lookup_time.is_stale;
        let is_settled = is_timed || self.chunk.time == NO_TIME || self.unit.timebase.is_foreign();
        let steps = &mut *self.out.steps;
        let mut slots = Slots {
            len: steps.len,
            limit: steps.limit(),
            slots: &mut steps.slots,
            target: 0,
            blocks: self.blocks,
            host: self.host,
            residence: &self.residence,
            timebase: is_settled.then_some(&self.unit.timebase),
            events: self.wants_time.then_some(&mut steps.events),
        };
        let result = read(&mut slots);
        let (len, target) = (slots.len, target_of(Step(slots.target)));
        self.follow_slots(len, target).map(|()| result)
    }

    /// Follows the slots up to `end`, and then moves to `target`.
    fn follow_slots(&mut self, end: usize, target: Option<Link>) -> Result<(), AtomCount> {
        let (first, slots) = (self.out.steps.len, &mut self.out.steps.slots[..]);
        let Self { blocks, host, residence, stack, .. } = self;
        let mut follower = Follower { slots, blocks, host, residence, stack };
        let broadcasts = self.unit.config.features().branch_broadcast;
        let Lane { next, at, .. } =
            follower.follow(Lane { next: first, end, at: self.at }, broadcasts);
        if let Some(&last) = follower.slots[first..next].last() {
            self.last_block = PlacedLink { link: Link::of(last), space: self.residence.space };
        }
        self.at = at;
        let is_whole = next == end && target.is_none_or(|link| at.awaits_target() || at == link);
        self.out.commit(next, is_whole);
        if !is_whole {
            return Err(AtomCount(next - first));
        }
        if let Some(target) = target {
            (self.at, self.out.has_run_since_address) = (target, false);
        }
        Ok(())
    }

    /// Runs a packet loop that skips lost trace. Returns `None` if there is no loss to skip.
    #[inline(always)]
    pub fn with_skip_state<R>(&mut self, run: impl FnOnce(&mut SkipState) -> R) -> Option<R> {
        if !self.out.is_losing() || self.restarting {
            return None;
        }
        let mut skip = SkipState { missing: self.missing.clone(), latest: None };
        let result = run(&mut skip);
        skip.latest.inspect(|&address| self.out.move_loss(address));
        Some(result)
    }
}

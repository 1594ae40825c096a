//! The walker's operations that lend its state to a [fast path](super::fast_path), and take it back.

use hwtrace_plugin_api::NO_TIME;

use super::blocks::PlacedLink;
use super::cursor::Cursor;
use super::fast_path::{AtomCount, SkipState, Timing};
use super::lanes::{Follower, Lane};
use super::link::Link;
use super::read_ahead::ReadAhead;
use super::walker::Walker;

impl Walker<'_, '_, '_> {
    /// Whether a cursor or a read-ahead can take atoms and addresses now.
    #[inline]
    pub fn is_running(&self) -> bool {
        self.at != Link::NONE && !self.restarting
    }

    /// Runs a packet loop, and follows what it read. If trace and code part ways, the error counts
    /// the atoms before that point. Only those were followed, so the packets after them must be read
    /// again.
    #[inline(always)]
    pub fn with_read_ahead<R>(
        &mut self,
        read: impl FnOnce(&mut ReadAhead<'_>) -> R,
    ) -> Result<R, AtomCount> {
        self.out.make_room();
        let timebase = self.is_time_settled().then_some(&self.unit.timebase);
        let (steps, residence) = (&mut *self.out.steps, &self.residence);
        let mut ahead = ReadAhead {
            len: steps.len,
            limit: steps.limit(),
            slots: &mut steps.slots,
            targets: &mut steps.targets,
            targets_len: 0,
            timing: Timing {
                residence,
                timebase,
                events: self.wants_time.then_some(&mut steps.events),
            },
        };
        let result = read(&mut ahead);
        let (end, targets) = (ahead.len, ahead.targets_len);
        self.follow_slots(end, targets).map(|()| result)
    }

    /// Follows the slots up to `end`, with the first `targets` addresses.
    fn follow_slots(&mut self, end: usize, targets: usize) -> Result<(), AtomCount> {
        let Self { blocks, host, residence, out, .. } = self;
        let (first, targets) = (out.steps.len, &out.steps.targets[..targets]);
        let (targets, at_end) = targets.split_at(targets.partition_point(|&(slot, _)| slot < end));
        let mut follower = Follower { slots: &mut out.steps.slots[..], blocks, host, residence };
        let Lane { next, at, .. } =
            follower.follow(Lane { next: first, end, at: self.at }, targets);
        let last_target = at_end.first().map(|&(_, pc)| pc);
        let is_whole = next == end && at_end.len() <= usize::from(at.awaits_target());
        let last_target =
            last_target.filter(|_| is_whole).map(|pc| blocks.find(host, residence, pc));
        let is_whole = is_whole && last_target != Some(Link::NONE);
        self.take_steps(next, at, is_whole);
        match last_target {
            _ if !is_whole => return Err(AtomCount(next - first)),
            Some(link) => (self.at, self.out.has_run_since_address) = (link, false),
            None => {}
        }
        Ok(())
    }

    /// Runs a packet loop that follows the graph as it reads, and takes over the position reached.
    #[inline(always)]
    pub fn with_cursor<R>(&mut self, run: impl FnOnce(&mut Cursor<'_>) -> R) -> R {
        self.out.make_room();
        let timebase = self.is_time_settled().then_some(&self.unit.timebase);
        let (steps, residence) = (&mut *self.out.steps, &self.residence);
        let mut cursor = Cursor {
            len: steps.len,
            limit: steps.batch_len,
            slots: &mut steps.slots,
            len_at_address: None,
            edges: self.blocks.edges.view(),
            pages: &self.blocks.pages,
            stack: &mut self.stack,
            space: residence.space,
            at: self.at,
            timing: Timing {
                residence,
                timebase,
                events: self.wants_time.then_some(&mut steps.events),
            },
        };
        let result = run(&mut cursor);
        let Cursor { len, len_at_address, at, .. } = cursor;
        self.take_steps(len, at, true);
        self.out.has_run_since_address &= len_at_address != Some(len);
        result
    }

    /// Takes the steps that the fast path left in the slots before `end`, and which lead to `at`.
    fn take_steps(&mut self, end: usize, at: Link, is_whole: bool) {
        if let Some(&last) = self.out.steps.slots[self.out.steps.len..end].last() {
            self.last_block = PlacedLink { link: Link::of(last), space: self.residence.space };
        }
        self.at = at;
        self.out.commit(end, is_whole);
    }

    /// Whether a timestamp matters only if it lies outside the current residence.
    fn is_time_settled(&self) -> bool {
        self.lookup_time.time.is_some() && !self.lookup_time.is_stale
            || self.chunk.time == NO_TIME
            || self.unit.timebase.is_foreign()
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

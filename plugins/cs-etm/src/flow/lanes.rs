//! The second of two passes: it follows the graph through the atoms that were
//! [read ahead](super::read_ahead), and turns each slot into its step.
//!
//! Each step needs the edge of the one before, so a single walk waits for one load after another.
//! But a target address starts a walk that needs nothing before it. So the slots are cut at targets
//! into lanes, whose loads overlap.
//!
//! A slot holds its atom, and after a target address also that block's link and [`Link::INDIRECT`].
//! The sum of the position and the slot is then the step: where a branch awaits its target and the
//! slot has one, the two high bits wrap to 0. If only one is set, the sum is no edge's index.

use std::array;
use std::cmp::Reverse;
use std::sync::atomic::{AtomicU32, Ordering};

use hwtrace_plugin_api::{Host, Residence, Step};

use super::blocks::BlockReader;
use super::link::Link;
use super::pc::Pc;

const LANES: usize = 6;
/// Shorter lanes cost more to set up than they save.
const MIN_LANE_SLOTS: usize = 16;

/// A stretch of slots, and the position in the graph before the next of them.
#[derive(Clone, Copy)]
pub struct Lane {
    pub next: usize,
    pub end: usize,
    pub at: Link,
}

pub struct Follower<'f, 'a> {
    pub slots: &'f mut [Step],
    pub blocks: &'f mut BlockReader<'a>,
    pub host: &'f mut Host<'a>,
    pub residence: &'f Residence,
}

impl Follower<'_, '_> {
    /// Follows `whole` for as far as trace and code agree, and returns where that is. Each of
    /// `targets` comes before the slot whose index it has.
    pub fn follow(&mut self, mut whole: Lane, targets: &[(usize, Pc)]) -> Lane {
        let (targets, unusable) = targets.split_at(self.look_up(targets));
        whole.end = unusable.first().map_or(whole.end, |&(slot, _)| slot);
        let len = whole.end - whole.next;
        if len < LANES * MIN_LANE_SLOTS {
            return self.follow_alone(whole);
        }
        let mut lanes = [whole; LANES];
        for index in 1..LANES {
            let from = whole.next + len * index / LANES;
            let target = targets.get(targets.partition_point(|&(slot, _)| slot < from));
            lanes[index - 1].end = target.map_or(whole.end, |&(slot, _)| slot);
            lanes[index] = Lane { next: lanes[index - 1].end, at: Link::INDIRECT, ..whole };
        }
        // When the shortest lane has ended, the longer ones can still overlap.
        self.follow_longest::<LANES>(&mut lanes);
        self.follow_longest::<4>(&mut lanes);
        self.follow_longest::<2>(&mut lanes);
        let is_last =
            |lane: &Lane| lane.next < lane.end || lane.end == whole.end || !lane.at.awaits_target();
        let last = lanes.into_iter().map(|lane| self.follow_alone(lane)).find(is_last);
        last.expect("the last lane ends with the slots")
    }

    fn follow_alone(&mut self, lane: Lane) -> Lane {
        let mut alone = [lane];
        self.follow_together(&mut alone);
        alone[0]
    }

    /// Adds each target's block to its slot, and returns how many it could. It stops at one that
    /// has no code, or that follows another with no atom between them.
    #[inline(never)]
    fn look_up(&mut self, targets: &[(usize, Pc)]) -> usize {
        let Self { slots, blocks, host, residence } = self;
        let mut done = 0;
        loop {
            let (pages, space) = (&blocks.pages, residence.space);
            for &(slot, pc) in &targets[done..] {
                let (link, slot) = (pages.get(pc, space), &mut slots[slot].0);
                if link == Link::NONE || *slot >= Link::INDIRECT.0 {
                    break;
                }
                (*slot, done) = (*slot | Link::INDIRECT.0 | link.0, done + 1);
            }
            let Some(&(slot, pc)) = targets.get(done) else { return done };
            if slots[slot].0 >= Link::INDIRECT.0 || blocks.find(host, residence, pc) == Link::NONE {
                return done;
            }
        }
    }

    /// Follows the `N` lanes that have the most left, if none of them is nearly done.
    fn follow_longest<const N: usize>(&mut self, lanes: &mut [Lane; LANES]) {
        let left = |lane: &Lane| lane.end - lane.next;
        if lanes.iter().filter(|lane| left(lane) >= MIN_LANE_SLOTS).count() < N {
            return;
        }
        let mut order: [usize; LANES] = array::from_fn(|index| index);
        order.sort_unstable_by_key(|&index| Reverse(left(&lanes[index])));
        let mut longest: [Lane; N] = array::from_fn(|rank| lanes[order[rank]]);
        self.follow_together(&mut longest);
        order.into_iter().zip(longest).for_each(|(index, lane)| lanes[index] = lane);
    }

    /// Follows `lanes` in step, and links edges as they need them, until one ends or cannot go on.
    fn follow_together<const N: usize>(&mut self, lanes: &mut [Lane; N]) {
        loop {
            let stalled = follow_linked(self.slots, self.blocks.edges.view().next, lanes);
            // Every lane is mended, so that none is left after an edge that has no link.
            let mut all_go_on = true;
            for lane in lanes.iter_mut().filter(|lane| lane.at == Link::NONE) {
                let step = self.slots[lane.next - 1];
                lane.at = self.blocks.link(self.host, self.residence, step).next();
                if lane.at == Link::NONE {
                    (lane.next, lane.at) = (lane.next - 1, Link::of(step));
                    self.slots[lane.next] = REFUSED;
                    all_go_on = false;
                }
            }
            if !all_go_on || stalled.is_none_or(|lane| !self.can_go_on(&lanes[lane])) {
                return;
            }
        }
    }

    /// Whether the lane's next slot agrees with its position. If so, its block may be so new that
    /// this thread's table of edges has to grow.
    fn can_go_on(&mut self, lane: &Lane) -> bool {
        let link = Link::of(Step(lane.at.0.wrapping_add(self.slots[lane.next].0)));
        let is_block = link.is_block();
        if is_block {
            self.blocks.edges_with(link);
        }
        is_block
    }
}

/// A slot that no position agrees with.
const REFUSED: Step = Step(Link::NONE.0);

/// Follows the edges that are linked, until a lane ends or stalls. Returns the one that stalled.
fn follow_linked<const N: usize>(
    slots: &mut [Step],
    edges: &[AtomicU32],
    lanes: &mut [Lane; N],
) -> Option<usize> {
    let len = lanes.iter().map(|lane| lane.end - lane.next).min()?;
    let mut slots = slots.get_disjoint_mut(lanes.map(|lane| lane.next..lane.next + len)).ok()?;
    let mut at = lanes.map(|lane| lane.at.0);
    let (rounds, stalled) = follow_rounds(&mut slots, edges, &mut at);
    for (index, lane) in lanes.iter_mut().enumerate() {
        let added = if stalled == Some(index) { slots[index][rounds].0 } else { 0 };
        lane.at = Link(at[index].wrapping_sub(added));
        lane.next += rounds + usize::from(stalled.is_some_and(|stalled| index < stalled));
    }
    stalled
}

/// Takes a step in each lane in turn, and returns the whole rounds and any lane that stalled. That
/// one's position has had its slot added. This is a function of its own so that all its state fits
/// in registers.
#[inline(never)]
#[expect(clippy::needless_range_loop, reason = "`round` indexes every lane's slots")]
fn follow_rounds<const N: usize>(
    slots: &mut [&mut [Step]; N],
    edges: &[AtomicU32],
    positions: &mut [u32; N],
) -> (usize, Option<usize>) {
    let (len, mut at) = (slots[0].len(), *positions);
    assert!(slots.iter().all(|slots| slots.len() == len));
    for round in 0..len {
        for lane in 0..N {
            at[lane] = at[lane].wrapping_add(slots[lane][round].0);
            let Some(edge) = edges.get(at[lane] as usize) else {
                *positions = at;
                return (round, Some(lane));
            };
            slots[lane][round] = Step(at[lane]);
            at[lane] = edge.load(Ordering::Relaxed);
        }
    }
    *positions = at;
    (len, None)
}

//! Follows the graph through the [slots](super::fast_path::Slots) that the packet loop has filled,
//! and turns each into its step.
//!
//! Each step needs the edge of the one before, so a single walk waits for one load after another.
//! But a target address starts a walk that needs nothing before it. So the slots are cut at targets
//! into lanes, whose loads overlap.

use std::sync::atomic::{AtomicU32, Ordering};

use hwtrace_plugin_api::{Host, Residence, Step};

use super::blocks::{BlockReader, PlacedLink};
use super::link::{Edge, Link};
use super::returns::ReturnStack;

const LANES: usize = 4;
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
    pub stack: &'f mut ReturnStack,
}

impl Follower<'_, '_> {
    /// Follows `whole` for as far as trace and code agree, and returns where that is. With
    /// `broadcasts`, direct branches have targets in the trace too.
    pub fn follow(&mut self, mut whole: Lane, broadcasts: bool) -> Lane {
        // A return that has no address depends on all the calls before it.
        if self.blocks.kind.has_return_stack {
            self.follow_lane::<true>(&mut whole);
            return whole;
        }
        if broadcasts || whole.end - whole.next < LANES * MIN_LANE_SLOTS {
            self.follow_lane::<false>(&mut whole);
            return whole;
        }
        let mut lanes = self.cut(whole);
        loop {
            follow_together(self.slots, &self.blocks.edges.next, &mut lanes);
            if !lanes.iter_mut().all(|lane| self.follow_one_slot(lane)) {
                break;
            }
        }
        for mut lane in lanes {
            if !self.follow_lane::<false>(&mut lane)
                || lane.end == whole.end
                || !lane.at.awaits_target()
            {
                return lane;
            }
        }
        unreachable!("the last lane ends with the slots")
    }

    /// Cuts `whole` into lanes of about equal length. Each but the first starts at a target.
    fn cut(&self, whole: Lane) -> [Lane; LANES] {
        let (mut lanes, mut end) = ([whole; LANES], whole.end);
        for (index, lane) in lanes.iter_mut().enumerate().skip(1).rev() {
            let from = whole.next + (whole.end - whole.next) * index / LANES;
            let next = (from..end).find(|&at| target_of(self.slots[at]).is_some()).unwrap_or(end);
            (*lane, end) = (Lane { next, end, at: Link::INDIRECT }, next);
        }
        lanes[0].end = end;
        lanes
    }

    fn follow_one_slot(&mut self, lane: &mut Lane) -> bool {
        let mut one = Lane { end: lane.end.min(lane.next + 1), ..*lane };
        self.follow_lane::<false>(&mut one);
        let before = std::mem::replace(lane, Lane { end: lane.end, ..one });
        lane.next > before.next
    }

    /// Follows one lane, linking edges as it needs them. Returns whether it reached the end.
    #[inline]
    fn follow_lane<const RETURN_STACK: bool>(&mut self, lane: &mut Lane) -> bool {
        let Self { slots, blocks, host, residence, stack } = self;
        let (Lane { mut next, end, mut at }, space) = (*lane, residence.space);
        for slot in &mut slots[next..end] {
            let is_return = RETURN_STACK && at.awaits_target() && target_of(*slot).is_none();
            let link = match target_of(*slot) {
                Some(target) if at.awaits_target() || at == target => target,
                Some(_) => break,
                None if is_return => match stack.top() {
                    Some(call) => match blocks.edges.return_of(call.link) {
                        link if link != Link::NONE && call.space == space => link,
                        _ => blocks.link_return(host, residence, call),
                    },
                    None => break,
                },
                None => at,
            };
            let step = link.step(slot.taken());
            let mut edge = blocks.edges.get(step);
            if edge == Edge::UNLINKED {
                if link.is_block() {
                    edge = blocks.link(host, residence, step);
                }
                if edge.next() == Link::NONE {
                    break;
                }
            }
            if is_return {
                stack.pop();
            }
            if RETURN_STACK {
                stack.push_if(edge.pushes(), PlacedLink { link, space });
            }
            (*slot, next, at) = (step, next + 1, edge.next());
        }
        *lane = Lane { next, end, at };
        next == end
    }
}

/// The block at the address that the trace gave before this slot's atom.
#[inline(always)]
pub fn target_of(slot: Step) -> Option<Link> {
    (slot.0 >= Link::INDIRECT.0).then(|| Link::of(Step(slot.0 - Link::INDIRECT.0)))
}

/// Follows all the lanes in step, until one ends or meets anything unusual.
///
/// The sum of a position and a slot is the step. Where a branch awaits its target and the slot has
/// one, the two [`Link::INDIRECT`] bits wrap to 0. If only one is set, the sum is out of bounds.
#[inline(never)]
fn follow_together(slots: &mut [Step], edges: &[AtomicU32], lanes: &mut [Lane; LANES]) {
    let len = lanes.iter().map(|lane| lane.end - lane.next).min().unwrap_or(0);
    let Ok(slots) = slots.get_disjoint_mut(lanes.map(|lane| lane.next..lane.next + len)) else {
        return;
    };
    let (slots, mut at, mut done) = (slots.map(|it| &mut it[..len]), lanes.map(|it| it.at.0), 0);
    'rounds: while done < len {
        let (mut steps, mut next, mut all_next) = ([0; LANES], [0; LANES], 0);
        for lane in 0..LANES {
            steps[lane] = at[lane].wrapping_add(slots[lane][done].0);
            let Some(edge) = edges.get(steps[lane] as usize) else { break 'rounds };
            next[lane] = edge.load(Ordering::Relaxed);
            all_next |= next[lane];
        }
        if all_next & Link::NONE.0 != 0 {
            break;
        }
        for lane in 0..LANES {
            slots[lane][done] = Step(steps[lane]);
        }
        (at, done) = (next, done + 1);
    }
    for (lane, at) in lanes.iter_mut().zip(at) {
        (lane.next, lane.at) = (lane.next + done, Link(at));
    }
}

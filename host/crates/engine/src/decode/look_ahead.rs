//! Picks the units to decode ahead of the merge, and holds their batches within one budget in bytes.
//!
//! The first unit of each queue is outside the budget, since the merge cannot go on without it.

use std::collections::{BTreeSet, VecDeque};
use std::mem::take;

use hwtrace_capture::Result;
use hwtrace_plugin_api::Unit;

use super::merge::Fetched;
use super::pass::Pass;
use crate::analysis::Order;
use crate::collections::item_at;
use crate::portion::Decoded;

const MAX_BUDGET: usize = 32 << 20;
/// With few threads, the budget is this many units for each, so that batches stay in the cache.
const UNITS_PER_THREAD: usize = 3;
/// What a unit is expected to decode to until one has been seen, and the least that the budget
/// allows for it.
const USUAL_UNIT_BYTES: usize = 1 << 20;
/// A tight loop packs many times the usual number of steps into a unit. So the thread of a unit
/// that holds this much waits, if the unit is the first in its queue or the budget is spent.
const LARGE_UNIT_BYTES: usize = 2 << 20;

/// Names a unit that has been started.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    queue: usize,
    place: usize,
}

#[derive(Default)]
struct StartedUnit {
    /// Those that the merge has not yet fetched, and their size.
    batches: Vec<Decoded>,
    bytes: usize,
    /// The size of all its batches, and their first and last merge time.
    total_bytes: usize,
    times: Option<(u64, u64)>,
    outcome: Option<Result<()>>,
}

#[derive(Default)]
struct UnitQueue<'u> {
    /// Each with the time at which its first chunk began.
    waiting: VecDeque<(&'u Unit, u64)>,
    started: VecDeque<StartedUnit>,
    /// How many units have left `started`.
    fetched: usize,
    running: usize,
    /// The latest time in a finished unit, and how long the last of those took.
    reached: u64,
    pace: Option<u64>,
}

/// Whether a unit would be ahead of another in its queue, and when the merge is likely to need it.
type Urgency = (bool, u64);

impl UnitQueue<'_> {
    /// That of its next unit. A busy source's units each cover little time, so many of them go
    /// before one of an idle source.
    fn urgency(&self) -> Option<Urgency> {
        let &(_, chunk_start) = self.waiting.front()?;
        let running = self.pace.unwrap_or(1).saturating_mul(self.running as u64);
        Some((!self.started.is_empty(), self.reached.saturating_add(running).max(chunk_start)))
    }
}

pub(super) struct LookAhead<'u> {
    queues: Vec<UnitQueue<'u>>,
    /// The queues that have waiting units.
    by_urgency: BTreeSet<(Urgency, usize)>,
    threads: usize,
    /// The size of the batches that count against the budget.
    bytes: usize,
    running: usize,
    /// A moving average of what a unit decodes to.
    unit_bytes: usize,
    /// The queue that had nothing when the merge last asked.
    awaited: Option<usize>,
}

impl<'u> LookAhead<'u> {
    /// Makes a queue for each source if they are to be merged by time, and otherwise one in all.
    pub fn new(pass: &Pass<'_>, units: &'u [Unit], threads: usize) -> Self {
        let queued = units.iter().map(|unit| {
            let queue = if pass.needs.order == Order::ByTime { unit.source as usize } else { 0 };
            (queue, unit, *pass.trace.period(unit.start.chunk as usize).start())
        });
        Self::with_queues(queued, threads)
    }

    /// Each unit comes with its queue, and the time at which its first chunk began.
    fn with_queues(units: impl Iterator<Item = (usize, &'u Unit, u64)>, threads: usize) -> Self {
        let mut queues = Vec::<UnitQueue<'u>>::new();
        for (queue, unit, chunk_start) in units {
            item_at(&mut queues, queue).waiting.push_back((unit, chunk_start));
        }
        queues.retain(|queue| !queue.waiting.is_empty());
        let by_urgency = queues.iter().filter_map(UnitQueue::urgency).zip(0..).collect();
        let unit_bytes = USUAL_UNIT_BYTES;
        Self { queues, by_urgency, threads, bytes: 0, running: 0, unit_bytes, awaited: None }
    }

    pub fn queues(&self) -> usize {
        self.queues.len()
    }

    fn budget(&self) -> usize {
        (self.threads * UNITS_PER_THREAD * self.unit_bytes.max(USUAL_UNIT_BYTES)).min(MAX_BUDGET)
    }

    pub fn can_start(&self) -> bool {
        let has_room = self.bytes + self.running * self.unit_bytes < self.budget();
        self.by_urgency.first().is_some_and(|&((is_ahead, _), _)| has_room || !is_ahead)
    }

    /// The most urgent unit, if there is room for it.
    pub fn start(&mut self) -> Option<(Ticket, &'u Unit)> {
        let &(_, index) = self.by_urgency.first().filter(|_| self.can_start())?;
        self.running += 1;
        self.change(index, |queue| {
            let ticket = Ticket { queue: index, place: queue.fetched + queue.started.len() };
            queue.started.push_back(StartedUnit::default());
            queue.running += 1;
            Some((ticket, queue.waiting.pop_front()?.0))
        })
    }

    /// Changes a queue, and keeps its place by urgency.
    fn change<T>(&mut self, index: usize, change: impl FnOnce(&mut UnitQueue<'u>) -> T) -> T {
        let queue = &mut self.queues[index];
        let (before, result) = (queue.urgency(), change(queue));
        if let Some(urgency) = before {
            self.by_urgency.remove(&(urgency, index));
        }
        self.by_urgency.extend(queue.urgency().map(|urgency| (urgency, index)));
        result
    }

    /// Takes the next batches of a running unit.
    pub fn add(&mut self, ticket: Ticket, batches: &mut Vec<Decoded>) {
        let queue = &mut self.queues[ticket.queue];
        let unit = &mut queue.started[ticket.place - queue.fetched];
        for decoded in batches.drain(..) {
            let first = unit.times.map_or(decoded.merge_time(0), |(first, _)| first);
            unit.times = Some((first, decoded.merge_time(decoded.batch.len() - 1)));
            unit.bytes += decoded.bytes;
            unit.total_bytes += decoded.bytes;
            self.bytes += if ticket.place == queue.fetched { 0 } else { decoded.bytes };
            unit.batches.push(decoded);
        }
    }

    /// Whether a running unit may decode more batches now.
    pub fn has_room_for(&self, ticket: Ticket) -> bool {
        let queue = &self.queues[ticket.queue];
        let is_within_budget = ticket.place > queue.fetched && self.bytes < MAX_BUDGET;
        is_within_budget || queue.started[ticket.place - queue.fetched].bytes < LARGE_UNIT_BYTES
    }

    pub fn finish(&mut self, ticket: Ticket, outcome: Result<()>) {
        let bytes = self.change(ticket.queue, |queue| {
            let unit = &mut queue.started[ticket.place - queue.fetched];
            if let Some((first, last)) = unit.times {
                queue.reached = queue.reached.max(last);
                queue.pace = Some(last.saturating_sub(first));
            }
            queue.running -= 1;
            unit.outcome = Some(outcome);
            unit.total_bytes
        });
        self.running -= 1;
        self.unit_bytes = (3 * self.unit_bytes + bytes) / 4;
    }

    /// Gives the merge a queue's next batches, or else the error that ended its next unit.
    pub fn fetch(&mut self, index: usize) -> Result<Fetched> {
        self.awaited = None;
        while let Some(first) = self.queues[index].started.front_mut() {
            if !first.batches.is_empty() {
                first.bytes = 0;
                return Ok(Fetched::Batches(take(&mut first.batches)));
            }
            let Some(outcome) = first.outcome.take() else { break };
            outcome?;
            self.bytes -= self.change(index, |queue| {
                queue.started.pop_front();
                queue.fetched += 1;
                queue.started.front().map_or(0, |first| first.bytes)
            });
        }
        if self.queues[index].started.is_empty() && self.queues[index].waiting.is_empty() {
            return Ok(Fetched::End);
        }
        self.awaited = Some(index);
        Ok(Fetched::NotYet)
    }

    /// Whether it is worth the merge's while to [`fetch`](Self::fetch) again.
    pub fn can_fetch(&self) -> bool {
        let has_news = |first: &StartedUnit| !first.batches.is_empty() || first.outcome.is_some();
        self.awaited.is_none_or(|queue| self.queues[queue].started.front().is_some_and(has_news))
    }

    /// Whether the merge waits for a unit that no thread has started.
    pub fn lacks_a_thread(&self) -> bool {
        self.awaited.is_some_and(|queue| self.queues[queue].started.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ends a unit that has one row at each end of `times`, and takes a megabyte.
    fn decode(look_ahead: &mut LookAhead<'_>, ticket: Ticket, times: [u64; 2]) {
        let mut decoded =
            Decoded { merge_times: times.into(), bytes: 1 << 20, ..Decoded::default() };
        decoded.batch.rows.len = 2;
        look_ahead.add(ticket, &mut vec![decoded]);
        look_ahead.finish(ticket, Ok(()));
    }

    #[test]
    fn the_budget_goes_to_the_one_busy_source() {
        const BUSY: usize = 77;
        let unit = Unit::default();
        let units = (0..128 * 200).map(|index| (index % 128, &unit, 0));
        let mut look_ahead = LookAhead::with_queues(units, 192);
        for queue in 0..128 {
            let (ticket, _) = look_ahead.start().unwrap();
            assert_eq!(ticket.queue, queue);
            decode(&mut look_ahead, ticket, [0, if queue == BUSY { 10 } else { 10_000 }]);
        }
        let ahead = Vec::from_iter(std::iter::from_fn(|| Some(look_ahead.start()?.0)));
        assert_eq!(ahead.len(), MAX_BUDGET >> 20);
        assert!(ahead.iter().all(|ticket| ticket.queue == BUSY));

        // The budget is spent, but the merge still gets the unit that it waits for.
        assert!(matches!(look_ahead.fetch(3), Ok(Fetched::Batches(_))));
        assert!(matches!(look_ahead.fetch(3), Ok(Fetched::NotYet)));
        assert_eq!(look_ahead.start().unwrap().0.queue, 3);
        assert!(look_ahead.start().is_none());
    }
}

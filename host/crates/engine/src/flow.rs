//! The instruction flow of a batch.
//!
//! perf asks for a timestamp every few steps, so most items differ from the one before only in their
//! time and their steps. Just those two are stored for each item, and the rest once for each run.

use std::ops::Range;
use std::sync::Arc;

use hwtrace_plugin_api::{ContextId, Event, EventKind, ProblemKind, Step};

/// When, and in which context, something ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    /// The last time that the trace gave, or `NO_TIME`.
    pub time: u64,
    pub context: ContextId,
    /// Whether the time and context pass the user's filters. Code filters are up to the analysis.
    pub selected: bool,
}

impl Moment {
    /// Whether the two differ in nothing but time.
    #[inline]
    pub fn is_like(self, other: Self) -> bool {
        (self.context, self.selected) == (other.context, other.selected)
    }
}

#[derive(Clone, Copy)]
pub struct Item<'f> {
    pub moment: Moment,
    pub kind: ItemKind<'f>,
}

#[derive(Clone, Copy)]
pub enum ItemKind<'f> {
    /// There is at least one, and their ids are all in [`Blocks`](crate::Blocks). The steps of one
    /// moment may be split into any number of items.
    Steps(&'f [Step]),
    /// Any event but a context or a time, which every item carries.
    Event(&'f Event),
    Problem(&'f Problem),
}

/// The start of a stretch that did not decode.
#[derive(Clone)]
pub struct Problem {
    pub kind: ProblemKind,
    pub detail: Arc<str>,
    pub file_offset: u64,
    pub address: u64,
}

/// Items in trace order. Filters mark them rather than drop them, since stacks and branches need
/// them all.
#[derive(Clone, Default)]
pub struct Flow {
    items: Vec<StoredItem>,
    runs: Vec<StoredRun>,
    steps: Vec<Step>,
}

#[derive(Clone, Copy)]
struct StoredItem {
    time: u64,
    /// Its steps start where those of the item before end.
    steps_end: u32,
    run: u32,
}

#[derive(Clone)]
struct StoredRun {
    first_item: usize,
    context: ContextId,
    selected: bool,
    kind: RunKind,
}

#[derive(Clone)]
enum RunKind {
    Steps,
    Event(Event),
    Problem(Problem),
}

impl Flow {
    /// The number of items.
    #[inline]
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    #[inline(always)]
    pub fn item(&self, index: usize) -> Item<'_> {
        self.joined(index..index + 1)
    }

    #[inline]
    pub fn items(&self, indices: Range<usize>) -> impl DoubleEndedIterator<Item = Item<'_>> {
        indices.map(|index| self.item(index))
    }

    /// For analyses that need not stop at each timestamp. A run is an event, a problem, or all the
    /// neighbouring items of steps that differ only in time. It comes with the indices of its items,
    /// and has the time of the first.
    #[inline]
    pub fn runs(&self) -> impl DoubleEndedIterator<Item = (Range<usize>, Item<'_>)> {
        self.runs.iter().enumerate().map(|(index, run)| {
            let end = self.runs.get(index + 1).map_or(self.len(), |next| next.first_item);
            (run.first_item..end, self.joined(run.first_item..end))
        })
    }

    /// The runs that have steps.
    pub fn step_runs(&self) -> impl DoubleEndedIterator<Item = (Range<usize>, &[Step], Moment)> {
        self.runs().filter_map(|(items, Item { moment, kind })| match kind {
            ItemKind::Steps(steps) => Some((items, steps, moment)),
            _ => None,
        })
    }

    #[inline]
    pub fn time(&self, item: usize) -> u64 {
        self.items[item].time
    }

    /// The steps of all the items.
    #[inline]
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The steps of an item. An event or a problem has none.
    #[inline]
    pub fn steps_of(&self, item: usize) -> &[Step] {
        &self.steps[self.step_range(item..item + 1)]
    }

    /// Where the steps of some items are in [`steps`](Self::steps).
    #[inline(always)]
    pub fn step_range(&self, items: Range<usize>) -> Range<usize> {
        let before = |item: usize| item.checked_sub(1).map_or(0, |it| self.items[it].steps_end);
        before(items.start) as usize..before(items.end) as usize
    }

    /// The item that holds one of [`steps`](Self::steps).
    pub fn item_of(&self, step: usize) -> usize {
        self.items.partition_point(|item| item.steps_end as usize <= step)
    }

    /// A copy in which each item has the latest time so far.
    pub fn with_rising_times(&self) -> Self {
        let mut latest = 0;
        let items = self.items.iter().map(|item| {
            latest = item.time.max(latest);
            StoredItem { time: latest, ..*item }
        });
        Self { items: items.collect(), runs: self.runs.clone(), steps: self.steps.clone() }
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.items.capacity() * size_of::<StoredItem>()
            + self.runs.capacity() * size_of::<StoredRun>()
            + self.steps.capacity() * size_of::<Step>()
    }

    /// Some items of one run, as if they were a single item.
    #[inline(always)]
    fn joined(&self, items: Range<usize>) -> Item<'_> {
        let StoredItem { time, run, .. } = self.items[items.start];
        let &StoredRun { context, selected, ref kind, .. } = &self.runs[run as usize];
        let kind = match kind {
            RunKind::Steps => ItemKind::Steps(&self.steps[self.step_range(items)]),
            RunKind::Event(event) => ItemKind::Event(event),
            RunKind::Problem(problem) => ItemKind::Problem(problem),
        };
        Item { moment: Moment { time, context, selected }, kind }
    }

    pub(crate) fn clear(&mut self) {
        self.items.clear();
        self.runs.clear();
        self.steps.clear();
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, Item { moment, kind }: Item<'_>) {
        let Moment { time, context, selected } = moment;
        let new_run = match kind {
            ItemKind::Steps(steps) => {
                self.steps.extend_from_slice(steps);
                let goes_on = self.runs.last().is_some_and(|last| {
                    matches!(last.kind, RunKind::Steps)
                        && (last.context, last.selected) == (context, selected)
                });
                (!goes_on).then_some(RunKind::Steps)
            }
            ItemKind::Event(event) => Some(RunKind::Event(*event)),
            ItemKind::Problem(problem) => Some(RunKind::Problem(problem.clone())),
        };
        if let Some(kind) = new_run {
            self.runs.push(StoredRun { first_item: self.items.len(), context, selected, kind });
        }
        let (steps_end, run) = (self.steps.len() as u32, self.runs.len() as u32 - 1);
        self.items.push(StoredItem { time, steps_end, run });
    }

    fn of<'f>(items: impl Iterator<Item = Item<'f>>) -> Self {
        let mut flow = Self::default();
        items.for_each(|item| flow.push(item));
        flow
    }

    /// A copy for [`Order::Seams`](crate::Order::Seams), without all that lies between the first
    /// step and the last.
    pub(crate) fn seams(&self) -> Self {
        let Some(last_step) = self.steps.len().checked_sub(1) else { return self.clone() };
        let alone = |step: usize| Item {
            kind: ItemKind::Steps(&self.steps[step..=step]),
            ..self.item(self.item_of(step))
        };
        let (first, last) = (self.item_of(0), self.item_of(last_step));
        let ends = [alone(0), alone(last_step)];
        Self::of(self.items(0..first).chain(ends).chain(self.items(last + 1..self.len())))
    }

    /// A flow of only the times that decide where a merge puts the batch: its first and its latest.
    pub(crate) fn time_span(&self) -> Self {
        let times = || self.items.iter().map(|item| item.time);
        let kind = ItemKind::Event(const { &Event::new(EventKind::CYCLES, 0) });
        let at = |time| Item { moment: Moment { time, ..Moment::default() }, kind };
        Self::of(times().take(1).chain(times().max()).map(at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each item's time, with its steps or `None`.
    fn listed<'f>(items: impl Iterator<Item = Item<'f>>) -> Vec<(u64, Option<Vec<u32>>)> {
        let steps = |kind| match kind {
            ItemKind::Steps(steps) => Some(steps.iter().map(|step| step.0).collect()),
            _ => None,
        };
        items.map(|item| (item.moment.time, steps(item.kind))).collect()
    }

    #[test]
    fn items_that_differ_only_in_time_are_one_run() {
        let (gap, steps) = (Event::new(EventKind::GAP, 0), [1, 2, 3, 4, 5, 6].map(Step));
        let items = [
            (10, 0, ItemKind::Event(&gap)),
            (20, 0, ItemKind::Steps(&steps[..2])),
            (15, 0, ItemKind::Steps(&steps[2..3])),
            (30, 1, ItemKind::Steps(&steps[3..])),
            (25, 1, ItemKind::Event(&gap)),
        ]
        .map(|(time, context, kind)| Item {
            moment: Moment { time, context: ContextId(context), selected: true },
            kind,
        });
        let flow = Flow::of(items.into_iter());
        assert_eq!(listed(flow.items(0..5)), listed(items.into_iter()));
        assert_eq!(Vec::from_iter(flow.runs().map(|run| run.0)), [0..1, 1..3, 3..4, 4..5]);
        assert_eq!(listed(flow.runs().map(|run| run.1))[1], (20, Some(vec![1, 2, 3])));
        assert_eq!([0, 1, 2, 3, 5].map(|step| flow.item_of(step)), [1, 1, 2, 3, 3]);

        let seams = [(10, None), (20, Some(vec![1])), (30, Some(vec![6])), (25, None)];
        assert_eq!(listed(flow.seams().items(0..4)), seams);
        let times = |flow: Flow| Vec::from_iter((0..flow.len()).map(|item| flow.time(item)));
        assert_eq!(times(flow.with_rising_times()), [10, 20, 20, 30, 30]);
        assert_eq!(times(flow.time_span()), [10, 30]);
    }
}

//! Instruction counts by item, which tell how far into a sample's period any item starts.

use std::ops::Range;

use hwtrace_engine::Flow;
use hwtrace_plugin_api::Step;

use crate::flow::{BlockPlacer, StepTable, Tracker, Transfer};

#[derive(Default)]
pub(super) struct PeriodIndex {
    /// The instructions before each item, and then in all. It is empty if none are sampled.
    before: Vec<u64>,
    /// The first item that has steps, or else the number of items. Whether a gap comes up to there
    /// depends on earlier batches.
    pub first_run: usize,
    /// The later items that begin by ending a period early, as a gap does with a branch stack.
    early_ends: Vec<usize>,
}

impl PeriodIndex {
    /// `sizes` has the instructions of each step.
    pub fn new(
        placer: &mut BlockPlacer<'_>,
        flow: &Flow,
        sizes: Option<&mut StepTable>,
        ends_at_gaps: bool,
    ) -> Self {
        let input = placer.input;
        let first_run = flow.step_runs().next().map_or(flow.len(), |(items, ..)| items.start);
        let mut index = Self { first_run, ..Self::default() };
        if let Some(sizes) = sizes {
            sizes.grow(input);
            let size = |&step: &Step| sizes.get_or_init(step, || input.blocks[step].instructions);
            let mut count = 0;
            index.before.reserve_exact(flow.len() + 1);
            index.before.push(0);
            index.before.extend((0..flow.len()).map(|item| {
                // Only instructions inside `--time` count, since a decoder may leave out the others.
                if input.selection.admits_time(flow.time(item)) {
                    count += flow.steps_of(item).iter().map(size).map(u64::from).sum::<u64>();
                }
                count
            }));
        }
        let mut tracker = Tracker::default();
        for (Range { start, .. }, run) in flow.runs().take_while(|_| ends_at_gaps) {
            tracker.pass(placer, run, &mut |transfer: &Transfer| {
                index
                    .early_ends
                    .extend((transfer.ends_trace && start > first_run).then_some(start));
            });
        }
        index
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.before[..]) + size_of_val(&self.early_ends[..])
    }

    /// How many of an item's instructions count towards a period.
    #[inline]
    pub fn instructions(&self, item: usize) -> u64 {
        self.before.get(item + 1).map_or(0, |after| after - self.before[item])
    }

    #[inline]
    pub fn may_end_early(&self, item: usize) -> bool {
        item <= self.first_run || self.early_ends.binary_search(&item).is_ok()
    }

    /// How many instructions of a period have run before an item that follows the first run, if
    /// `at_first_run` had when that began.
    pub fn phase(&self, item: usize, at_first_run: u64, period: u64) -> u64 {
        let Some(&count) = self.before.get(item) else { return 0 };
        match self.early_ends[..self.early_ends.partition_point(|&end| end < item)].last() {
            Some(&end) => (count - self.before[end]) % period,
            None => (at_first_run + count) % period,
        }
    }
}

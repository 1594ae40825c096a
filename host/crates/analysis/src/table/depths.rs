//! The transfers of a trace with their call depths. Those need stacks, so one thread makes the rows,
//! in order of time.

use std::ops::Range;

use hwtrace_capture::Result;
use hwtrace_engine::{Analysis, Batch, Input, Moment, Needs, Query, Rows};
use hwtrace_plugin_api::{BLOCK_INDIRECT, Block, Step};

use super::flow_tables::FlowRows;
use crate::flow::{BlockPlacer, Tracker, Transfer, TransferKind, Visitor};
use crate::itrace::CallChains;
use crate::relay::{RowMaker, relay};
use crate::stacks::Stacks;

/// A query that gives `taker` the transfers that `rows` picks, and then returns it.
pub(super) fn rows_with_depth<'a, A: Analysis<'a> + 'a>(
    input: &'a Input<'a>,
    trace: usize,
    mut rows: FlowRows<'a>,
    taker: A,
) -> Query<'a, A> {
    rows.depth = Some(0);
    rows.reset(0);
    let trackers = vec![Tracker::default(); input.traces[trace].schema.sources.len()];
    let (placer, calls) = (BlockPlacer::new(input), CallChains::new(input, trace, 1, &[]));
    relay(input, Depths { trace, trackers, placer, calls, rows }, taker).map(|(_, taker)| taker)
}

struct Depths<'a> {
    trace: usize,
    /// By source.
    trackers: Vec<Tracker>,
    placer: BlockPlacer<'a>,
    calls: CallChains<'a>,
    rows: FlowRows<'a>,
}

impl<'a> RowMaker<'a> for Depths<'a> {
    fn len(&self) -> usize {
        self.rows.rows.len
    }

    fn move_rows(&mut self, rows: &mut Rows) {
        std::mem::swap(&mut self.rows.rows, rows);
        self.rows.reset(0);
    }

    fn end(&mut self) {
        for (source, tracker) in self.trackers.iter_mut().enumerate() {
            let mut finder = DepthFinder::new(&mut self.calls, &mut self.rows, source);
            tracker.finish(&mut self.placer, &mut finder);
        }
    }
}

impl<'a> Analysis<'a> for Depths<'a> {
    type Worker = ();

    fn needs(&self) -> Needs {
        let makes_rows = self.placer.input.selection.filters_rows();
        Needs { makes_rows, ..Stacks::needs(self.trace) }
    }

    fn worker(&self) {}

    fn in_order(&mut self, batch: &Batch, items: Range<usize>, (): &()) -> Result<()> {
        let Self { trackers, placer, calls, rows, .. } = self;
        for index in items {
            let (moment, source) = (batch.flow.item(index).moment, batch.source);
            let steps = batch.flow.steps_of(index);
            let mut finder = DepthFinder { moment, steps, ..DepthFinder::new(calls, rows, source) };
            trackers[source].follow(placer, &batch.flow, index..index + 1, &mut finder);
            calls.finish_item(batch, index);
        }
        Ok(())
    }
}

/// Brings the stacks up to each transfer of one item.
struct DepthFinder<'w, 'a> {
    calls: &'w mut CallChains<'a>,
    rows: &'w mut FlowRows<'a>,
    source: usize,
    moment: Moment,
    /// The item's steps, and how many of them have run.
    steps: &'w [Step],
    done: usize,
    /// Where the last of those branches to, if the code says.
    target: Option<u64>,
    /// Whether the next transfer has the depth of the last.
    is_depth_known: bool,
}

impl<'w, 'a> DepthFinder<'w, 'a> {
    fn new(calls: &'w mut CallChains<'a>, rows: &'w mut FlowRows<'a>, source: usize) -> Self {
        let (moment, steps, done, target, is_depth_known) = Default::default();
        Self { calls, rows, source, moment, steps, done, target, is_depth_known }
    }
}

impl Visitor for DepthFinder<'_, '_> {
    fn sees_blocks(&self) -> bool {
        true
    }

    #[inline]
    fn ran(&mut self, _: Step, block: &Block, _: Moment) {
        self.done += 1;
        self.target = (block.flags & BLOCK_INDIRECT == 0).then_some(block.target);
    }

    #[inline]
    fn transfer(&mut self, transfer: &Transfer) {
        if !self.is_depth_known {
            self.calls.catch_up(self.source, &self.steps[..self.done], self.moment);
            self.rows.depth = Some(self.calls.depth(self.source) as u64);
            self.rows.set_source(self.source);
        }
        // Most transfers are direct jumps within an item, and those never change the depth.
        self.is_depth_known =
            transfer.kind == TransferKind::Jump && self.target == Some(transfer.to);
        self.rows.transfer(transfer);
    }
}

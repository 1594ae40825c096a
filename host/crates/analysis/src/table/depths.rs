//! The transfers of a trace with their call depths. Those need stacks, so one thread makes the rows,
//! in order of time.

use std::ops::Range;

use hwtrace_capture::Result;
use hwtrace_engine::{Analysis, Batch, Input, Needs, Query};
use hwtrace_plugin_api::{Block, Step};

use super::flow_tables::FlowRows;
use crate::flow::{BlockPlacer, Moment, Tracker, Transfer, Visitor};
use crate::itrace::CallChains;
use crate::row_consumer::RowConsumer;
use crate::stacks::Stacks;

/// Rows go on once there are this many.
const BATCH_LEN: usize = 4096;

/// A query that gives `consumer` the transfers that `rows` picks, and then returns it.
pub(super) fn rows_with_depth<'a, C: RowConsumer + 'a>(
    input: &'a Input<'a>,
    trace: usize,
    mut rows: FlowRows<'a>,
    consumer: C,
) -> Query<'a, C> {
    rows.depth = Some(0);
    rows.reset(0);
    let trackers = vec![Tracker::default(); input.traces[trace].schema.sources.len()];
    let (placer, calls) = (BlockPlacer::new(input), CallChains::new(input, trace, 1, &[]));
    let depths = Depths { trace, trackers, placer, calls, rows, consumer };
    Query::of(depths).then(|mut depths, _| {
        for (source, tracker) in depths.trackers.iter_mut().enumerate() {
            let (calls, rows, moment) = (&mut depths.calls, &mut depths.rows, Moment::default());
            tracker.finish(&mut DepthFinder { calls, rows, source, moment, steps: &[], done: 0 });
        }
        depths.pass_on().map(|()| depths.consumer)
    })
}

struct Depths<'a, C> {
    trace: usize,
    /// By source.
    trackers: Vec<Tracker>,
    placer: BlockPlacer<'a>,
    calls: CallChains<'a>,
    rows: FlowRows<'a>,
    consumer: C,
}

impl<C: RowConsumer> Depths<'_, C> {
    fn pass_on(&mut self) -> Result<()> {
        let batch = Batch { rows: std::mem::take(&mut self.rows.rows), ..Batch::default() };
        let outcome = self.consumer.take(&batch);
        self.rows.rows = batch.rows;
        self.rows.reset(0);
        outcome
    }
}

impl<'a, C: RowConsumer> Analysis<'a> for Depths<'a, C> {
    type Worker = ();

    fn needs(&self) -> Needs {
        let makes_rows = self.placer.input.selection.filters_rows();
        Needs { makes_rows, ..Stacks::needs(self.trace) }
    }

    fn worker(&self) {}

    fn in_order(&mut self, batch: &Batch, items: Range<usize>, (): &()) -> Result<()> {
        let Self { trackers, placer, calls, rows, .. } = self;
        for index in items {
            let (item, source) = (&batch.flow.items[index], batch.source);
            let steps = batch.flow.steps_of(index);
            let mut finder =
                DepthFinder { calls, rows, source, moment: item.into(), steps, done: 0 };
            trackers[source].follow(placer, &batch.flow, index..index + 1, &mut finder);
            calls.finish_item(batch, index);
        }
        if self.rows.rows.len < BATCH_LEN { Ok(()) } else { self.pass_on() }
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
}

impl Visitor for DepthFinder<'_, '_> {
    fn sees_blocks(&self) -> bool {
        true
    }

    #[inline]
    fn ran(&mut self, _: Step, _: &Block, _: Moment) {
        self.done += 1;
    }

    #[inline]
    fn transfer(&mut self, transfer: &Transfer) {
        self.calls.catch_up(self.source, &self.steps[..self.done], self.moment);
        self.rows.depth = Some(self.calls.depth(self.source) as u64);
        self.rows.set_source(self.source);
        self.rows.transfer(transfer);
    }
}

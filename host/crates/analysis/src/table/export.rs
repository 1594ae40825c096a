//! Feeds a table's rows to a sink.

use std::ops::Range;
use std::sync::Arc;

use hwtrace_capture::Result;
use hwtrace_engine::select::Condition;
use hwtrace_engine::{Analysis, Batch, Input, Needs, Query, Rows, Worker};

use super::depths::rows_with_depth;
use super::flow_tables::FlowRows;
use super::part::Part;
use super::plan::{ExportPlan, RowSource, TableOptions};
use super::projection::{Field, Projection, RowBatch};
use crate::calls::call_rows;
use crate::flow::{BlockPlacer, Tracker};

/// Takes a table's rows. It encodes them on the decoding threads, and writes them in order on one.
pub trait RowSink {
    type Encoder: Send;
    type Encoded: Send + Sync + 'static;

    fn encoder(&self) -> Self::Encoder;
    fn encode(encoder: &mut Self::Encoder, batch: &RowBatch<'_>) -> Self::Encoded;
    /// The memory that `encoded` holds.
    fn bytes_of(encoded: &Self::Encoded) -> usize;
    fn write(&mut self, encoded: &Self::Encoded) -> Result<()>;
}

/// A query that feeds a table to the sink that `open` makes, and then returns that sink.
pub fn table<'a, S: RowSink + 'a>(
    input: &'a Input<'a>,
    options: &TableOptions,
    open: impl FnOnce(&[Field]) -> Result<S>,
) -> Result<Query<'a, S>> {
    let plan = ExportPlan::new(input, options)?;
    let ExportPlan { trace, origin, table, .. } = plan;
    let (part, sink) = (options.part, open(&plan.fields())?);
    if plan.needs_history() && part.is_some_and(|part| !part.is_first()) {
        return Ok(Query::ready(sink));
    }
    let mut export = Export::new(plan, sink);
    let has = |name| export.plan.keys.iter().any(|key| key.name(table) == name);
    let has_times = has("time") || has("duration");
    let query = match origin {
        RowSource::Calls => call_rows(input, trace, false, export)?.map(move |(export, note)| {
            if has_times {
                input.remarks.note(note);
            }
            export
        }),
        _ if export.plan.has_depths() => {
            rows_with_depth(input, trace, export.plan.flow.for_thread(), export)
        }
        _ => {
            if let Some(part) = part.filter(|&it| it != Part::ONLY && !export.plan.needs_history())
            {
                export.narrow_to(part)?;
            }
            Query::of(export).then(|export, _| export.finish())
        }
    };
    let needs_rows = part.is_none() && input.selection.filters_anything();
    Ok(query.then(move |export, _| match export.rows == 0 && needs_rows {
        true => Err(input.nothing_selected()),
        false => Ok(export.sink),
    }))
}

struct Export<'a, S: RowSink> {
    plan: ExportPlan<'a>,
    needs: Needs,
    sink: S,
    /// Encodes the rows that no worker sees, such as the transfers from one batch to the next.
    own: ExportWorker<'a, S>,
    tracker: Tracker,
    source: usize,
    /// The source that goes on in the next part, which will give its last transfer.
    unfinished: Option<usize>,
    rows: usize,
}

/// How many rows there are, and their encoding.
type Encoded<S> = (usize, <S as RowSink>::Encoded);

impl<'a, S: RowSink> Export<'a, S> {
    fn new(plan: ExportPlan<'a>, sink: S) -> Self {
        let (needs, own) = (plan.needs(), ExportWorker::new(&plan, &sink));
        let (tracker, source, unfinished, rows) = Default::default();
        Self { plan, needs, sink, own, tracker, source, unfinished, rows }
    }

    fn narrow_to(&mut self, part: Part) -> Result<()> {
        let units = part.units(self.plan.input, &self.needs)?;
        if self.plan.origin == RowSource::Transfers {
            (self.source, self.tracker) = units.tracker_at_start(self.plan.input, &self.needs)?;
            self.unfinished = units.next_source();
        }
        self.needs.only = Some(units.own());
        Ok(())
    }

    fn finish(mut self) -> Result<Self> {
        if self.unfinished != Some(self.source) {
            self.write_seam(|tracker, placer, rows| tracker.finish(placer, rows))?;
        }
        Ok(self)
    }

    fn write(&mut self, (rows, encoded): &Encoded<S>) -> Result<()> {
        self.rows += rows;
        self.sink.write(encoded)
    }

    fn write_seam(
        &mut self,
        find: impl FnOnce(&mut Tracker, &mut BlockPlacer<'a>, &mut FlowRows<'a>),
    ) -> Result<()> {
        if self.own.makes != Some(RowSource::Transfers) {
            return Ok(());
        }
        find(&mut self.tracker, &mut self.own.placer, self.own.flow.reset(self.source));
        let encoded = self.own.encode(None);
        self.write(&encoded)
    }
}

impl<'a, S: RowSink + 'a> Analysis<'a> for Export<'a, S> {
    type Worker = ExportWorker<'a, S>;

    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn worker(&self) -> Self::Worker {
        ExportWorker::new(&self.plan, &self.sink)
    }

    fn in_order(&mut self, batch: &Batch, items: Range<usize>, encoded: &Encoded<S>) -> Result<()> {
        // The whole batch is written with its first items.
        if items.start > 0 {
            return Ok(());
        }
        if batch.source != self.source {
            self.write_seam(|tracker, placer, rows| tracker.finish(placer, rows))?;
            self.source = batch.source;
        }
        self.write_seam(|tracker, placer, rows| tracker.across(placer, &batch.flow, rows))?;
        self.write(encoded)
    }
}

/// What one thread needs to encode batches.
struct ExportWorker<'a, S: RowSink> {
    placer: BlockPlacer<'a>,
    /// The table that it makes of flow; `None` if its batches have the rows already.
    makes: Option<RowSource>,
    flow: FlowRows<'a>,
    condition: Option<Arc<Condition<'a>>>,
    projection: Projection<'a>,
    encoder: S::Encoder,
}

impl<'a, S: RowSink> ExportWorker<'a, S> {
    fn new(plan: &ExportPlan<'a>, sink: &S) -> Self {
        let ExportPlan { input, origin, table, ref keys, .. } = *plan;
        let (flow, projection) = (plan.flow.for_thread(), Projection::new(input, table, keys));
        let (placer, condition) = (BlockPlacer::new(input), plan.condition.clone());
        let is_of_flow = matches!(origin, RowSource::Ranges | RowSource::Transfers);
        let makes = (is_of_flow && !plan.has_depths()).then_some(origin);
        Self { placer, makes, flow, condition, projection, encoder: sink.encoder() }
    }

    /// Encodes the `given` rows, or else those that it has made from flow.
    fn encode(&mut self, given: Option<&Rows>) -> Encoded<S> {
        let (rows, input) = (given.unwrap_or(&self.flow.rows), self.placer.input);
        let passing = self.condition.as_ref().map(|condition| {
            let keep = condition.evaluate(rows, input.capture, &input.machine);
            rows.pick(&keep, &Vec::from_iter(0..rows.columns.len()))
        });
        let rows = passing.as_ref().unwrap_or(rows);
        (rows.len, S::encode(&mut self.encoder, &self.projection.apply(rows)))
    }
}

impl<S: RowSink> Worker for ExportWorker<'_, S> {
    type Prepared = Encoded<S>;

    fn bytes_of((_, encoded): &Encoded<S>) -> usize {
        S::bytes_of(encoded)
    }

    fn process(&mut self, batch: &Batch) -> Encoded<S> {
        let Some(table) = self.makes else { return self.encode(Some(&batch.rows)) };
        let rows = self.flow.reset(batch.source);
        match table {
            RowSource::Ranges => rows.add_ranges(&mut self.placer, batch),
            _ => Tracker::within(&mut self.placer, &batch.flow, rows),
        }
        self.encode(None)
    }
}

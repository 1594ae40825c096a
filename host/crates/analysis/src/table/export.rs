//! Finds the table that the user asked for, and feeds its rows to a sink.

use std::ops::Range;

use hwtrace_capture::{Error, Result};
use hwtrace_engine::plugin::Table;
use hwtrace_engine::{Analysis, Batch, Input, Key, Needs, Order, Query, Rows, Stream, Worker};
use hwtrace_plugin_api::Role;

use super::depths::rows_with_depth;
use super::flow_tables::{BRANCHES, DEPTH, FlowRows, RANGES, TRANSFERS};
use super::projection::{Field, Projection, RowBatch};
use crate::calls::{call_rows, calls_table};
use crate::flow::{BlockPlacer, Tracker};
use crate::row_consumer::RowConsumer;

#[derive(Clone, Debug, Default)]
pub struct TableOptions {
    /// `ranges`, `branches`, `transfers` or `calls` of an instruction trace, or a plugin's table.
    /// `None` picks the trace's first.
    pub name: Option<String>,
    /// The table's columns and the report's sort keys. A leading `+` adds them to the usual ones.
    pub columns: Vec<String>,
}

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

/// Where the rows come from.
#[derive(Clone, Copy, PartialEq)]
enum RowSource {
    Ranges,
    Transfers,
    Calls,
    Records(usize),
}

/// Finds the table called `name`, or else the first, and the one trace that has it.
fn find_table<'a>(
    input: &'a Input<'a>,
    name: Option<&str>,
) -> Result<(usize, RowSource, &'a Table)> {
    let mut offered: Vec<(usize, RowSource, &'a Table)> = Vec::new();
    for (index, trace) in input.traces.iter().enumerate() {
        if trace.has_flow() {
            offered.push((index, RowSource::Ranges, &RANGES));
            offered
                .extend([&*BRANCHES, &TRANSFERS].map(|table| (index, RowSource::Transfers, table)));
            offered.push((index, RowSource::Calls, calls_table(input)));
        }
        let tables = trace.schema.tables.iter().enumerate();
        offered.extend(tables.map(|(place, table)| (index, RowSource::Records(place), table)));
    }
    let named = offered.iter().filter(|(.., table)| name.is_none_or(|name| name == table.name));
    let Some(&found) = named.clone().next() else {
        let known = offered.iter().map(|(.., table)| table.name.as_str());
        return Err(input.traces[0].lacks_table(name.unwrap_or_default(), known));
    };
    if let Some(&(other, ..)) = named.clone().find(|(trace, ..)| *trace != found.0) {
        let [one, other] = [found.0, other].map(|trace| input.traces[trace].name());
        return Err(Error::Usage(format!(
            "the capture has {one} and {other} traces; choose with --pmu or --table"
        )));
    }
    Ok(found)
}

fn chosen_keys(table: &Table, names: &[String]) -> Result<Vec<Key>> {
    let mut keys = Vec::new();
    if names.first().is_none_or(|first| first.starts_with('+')) {
        let usual = (0..table.columns.len()).filter(|&column| !table.columns[column].internal);
        keys.extend(usual.map(Key::Stored));
    }
    for name in names {
        let key = Key::parse(name.trim().trim_start_matches('+'), table, "column")?;
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    Ok(keys)
}

/// A query that feeds a table to the sink that `open` makes, and then returns that sink.
pub fn table<'a, S: RowSink + 'a>(
    input: &'a Input<'a>,
    options: &TableOptions,
    open: impl FnOnce(&[Field]) -> Result<S>,
) -> Result<Query<'a, S>> {
    let (trace, origin, table) = find_table(input, options.name.as_deref())?;
    let keys = chosen_keys(table, &options.columns)?;
    let field = |key: &Key| Field { name: key.name(table).to_owned(), kind: key.kind(table) };
    let sink = open(&Vec::from_iter(keys.iter().map(field)))?;
    let flow = FlowRows::new(input, trace, table, &keys);
    let plan = ExportPlan { input, trace, origin, table, keys, flow };
    let own = ExportWorker::new(&plan, &sink);
    let export = Export { plan, sink, own, tracker: Tracker::default(), source: 0, rows: 0 };
    let has = |name| export.plan.keys.iter().any(|key| key.name(table) == name);
    let has_times = has("time") || has("duration");
    let query = match origin {
        RowSource::Calls => call_rows(input, trace, false, export)?.map(move |(export, note)| {
            if has_times {
                input.remarks.note(note);
            }
            export
        }),
        RowSource::Transfers if export.plan.keys.contains(&Key::Stored(DEPTH)) => {
            rows_with_depth(input, trace, export.plan.flow.for_thread(), export)
        }
        _ => Query::of(export).then(|mut export, _| {
            export.write_seam(|tracker, _, rows| tracker.finish(rows)).map(|()| export)
        }),
    };
    Ok(query.then(|export, _| match export.rows == 0 && input.selection.filters_anything() {
        true => Err(input.nothing_selected()),
        false => Ok(export.sink),
    }))
}

/// [`TableOptions`], resolved against a capture.
struct ExportPlan<'a> {
    input: &'a Input<'a>,
    trace: usize,
    origin: RowSource,
    table: &'a Table,
    keys: Vec<Key>,
    flow: FlowRows<'a>,
}

struct Export<'a, S: RowSink> {
    plan: ExportPlan<'a>,
    sink: S,
    /// Encodes the rows that no worker sees, such as the transfers from one batch to the next.
    own: ExportWorker<'a, S>,
    tracker: Tracker,
    source: usize,
    rows: usize,
}

/// How many rows there are, and their encoding.
type Encoded<S> = (usize, <S as RowSink>::Encoded);

impl<'a, S: RowSink> Export<'a, S> {
    fn write(&mut self, (rows, encoded): &Encoded<S>) -> Result<()> {
        self.rows += rows;
        self.sink.write(encoded)
    }

    fn write_seam(
        &mut self,
        find: impl FnOnce(&mut Tracker, &mut BlockPlacer<'a>, &mut FlowRows<'a>),
    ) -> Result<()> {
        if self.own.origin != RowSource::Transfers {
            return Ok(());
        }
        find(&mut self.tracker, &mut self.own.placer, self.own.flow.reset(self.source));
        let encoded = self.own.encode(None);
        self.write(&encoded)
    }
}

impl<S: RowSink> RowConsumer for Export<'_, S> {
    fn take(&mut self, batch: &Batch) -> Result<()> {
        let encoded = self.own.encode(Some(&batch.rows));
        self.write(&encoded)
    }
}

impl<'a, S: RowSink + 'a> Analysis<'a> for Export<'a, S> {
    type Worker = ExportWorker<'a, S>;

    fn needs(&self) -> Needs {
        let ExportPlan { trace, origin, table, ref keys, .. } = self.plan;
        match origin {
            RowSource::Records(index) => Needs {
                columns: keys.iter().flat_map(|key| key.inputs(table)).collect(),
                contexts: keys.iter().any(|key| key.reads_contexts()),
                ..Needs::new(trace, Stream::Table(index), Order::BySource)
            },
            _ => Needs {
                time: table.role(Role::TIME).is_some_and(|time| keys.contains(&Key::Stored(time))),
                shares_blocks: true,
                ..Needs::new(trace, Stream::Flow, Order::BySource)
            },
        }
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
            self.write_seam(|tracker, _, rows| tracker.finish(rows))?;
            self.source = batch.source;
        }
        self.write_seam(|tracker, placer, rows| tracker.across(placer, &batch.flow, rows))?;
        self.write(encoded)
    }
}

/// What one thread needs to encode batches.
struct ExportWorker<'a, S: RowSink> {
    placer: BlockPlacer<'a>,
    origin: RowSource,
    flow: FlowRows<'a>,
    projection: Projection<'a>,
    encoder: S::Encoder,
}

impl<'a, S: RowSink> ExportWorker<'a, S> {
    fn new(plan: &ExportPlan<'a>, sink: &S) -> Self {
        let ExportPlan { input, origin, table, ref keys, .. } = *plan;
        let (flow, projection) = (plan.flow.for_thread(), Projection::new(input, table, keys));
        Self { placer: BlockPlacer::new(input), origin, flow, projection, encoder: sink.encoder() }
    }

    /// Encodes a plugin's `records`, or else the rows made from flow.
    fn encode(&mut self, records: Option<&Rows>) -> Encoded<S> {
        let rows = records.unwrap_or(&self.flow.rows);
        (rows.len, S::encode(&mut self.encoder, &self.projection.apply(rows)))
    }
}

impl<S: RowSink> Worker for ExportWorker<'_, S> {
    type Prepared = Encoded<S>;

    fn bytes_of((_, encoded): &Encoded<S>) -> usize {
        S::bytes_of(encoded)
    }

    fn process(&mut self, batch: &Batch) -> Encoded<S> {
        match self.origin {
            RowSource::Records(_) | RowSource::Calls => return self.encode(Some(&batch.rows)),
            RowSource::Ranges => self.flow.reset(batch.source).add_ranges(&mut self.placer, batch),
            RowSource::Transfers => {
                Tracker::within(&mut self.placer, &batch.flow, self.flow.reset(batch.source))
            }
        }
        self.encode(None)
    }
}

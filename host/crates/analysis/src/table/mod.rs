//! A whole table, as a stream of rows.

mod flow_tables;
mod frame;

use std::ops::Range;

use hwtrace_capture::{Error, Result};
use hwtrace_engine::plugin::Table;
use hwtrace_engine::{Analysis, Batch, Input, Key, Needs, Order, Query, Rows, Stream, Worker};

use crate::flow::Tracker;
use flow_tables::{BRANCHES, FlowRows, RANGES, TRANSFERS};
use frame::Framer;

pub use frame::{Field, Frame};

#[derive(Clone, Debug, Default)]
pub struct TableOptions {
    /// `ranges`, `branches` or `transfers` of an instruction trace, or a plugin's table. `None`
    /// picks the trace's first.
    pub name: Option<String>,
    /// The table's columns and the report's sort keys. A leading `+` adds them to the usual ones.
    pub columns: Vec<String>,
}

/// Takes a table's rows. It encodes them on the decoding threads, and writes them in order on one.
pub trait RowSink {
    type Encoder: Send;
    type Encoded: Send + 'static;

    fn encoder(&self) -> Self::Encoder;
    fn encode(encoder: &mut Self::Encoder, frame: &Frame<'_>) -> Self::Encoded;
    fn write(&mut self, encoded: &Self::Encoded) -> Result<()>;
}

/// Where the rows come from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Ranges,
    Transfers,
    Records(usize),
}

/// The first trace that has the table.
fn find_table<'a>(input: &'a Input<'a>, name: Option<&str>) -> Result<(usize, Origin, &'a Table)> {
    let mut offered: Vec<(usize, Origin, &'a Table)> = Vec::new();
    for (index, trace) in input.traces.iter().enumerate() {
        if trace.has_flow() {
            offered.push((index, Origin::Ranges, &RANGES));
            offered.extend([&*BRANCHES, &TRANSFERS].map(|table| (index, Origin::Transfers, table)));
        }
        let tables = trace.schema.tables.iter().enumerate();
        offered.extend(tables.map(|(place, table)| (index, Origin::Records(place), table)));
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
        keys.extend(usual.map(Key::Column));
    }
    for name in names {
        let key = Key::parse(name.trim().trim_start_matches('+'), table)?;
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    Ok(keys)
}

/// The answer is the sink that `open` makes, once all the rows have reached it.
pub fn table<'a, S: RowSink + 'a>(
    input: &'a Input<'a>,
    options: &TableOptions,
    open: impl FnOnce(&[Field]) -> Result<S>,
) -> Result<Query<'a, S>> {
    let (trace, origin, table) = find_table(input, options.name.as_deref())?;
    let framer = Framer::new(&input.machine, table, chosen_keys(table, &options.columns)?);
    let sink = open(&framer.fields())?;
    let own = Encoding::new(input, trace, origin, framer, &sink);
    let export = Export { sink, own, tracker: Tracker::default(), source: 0, rows: 0 };
    Ok(Query::of(export).then(move |mut export, _| {
        export.write_seam(|tracker, rows| tracker.finish(rows))?;
        if export.rows == 0 && input.selection.filters_anything() {
            return Err(input.nothing_selected());
        }
        Ok(export.sink)
    }))
}

struct Export<'a, S: RowSink> {
    sink: S,
    /// For the transfers that lie between batches, which no worker sees.
    own: Encoding<'a, S>,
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

    fn write_seam(&mut self, find: impl FnOnce(&mut Tracker, &mut FlowRows<'a>)) -> Result<()> {
        if self.own.origin != Origin::Transfers {
            return Ok(());
        }
        find(&mut self.tracker, self.own.flow.reset(self.source));
        let encoded = self.own.encode(None);
        self.write(&encoded)
    }
}

impl<'a, S: RowSink + 'a> Analysis<'a> for Export<'a, S> {
    type Worker = Encoding<'a, S>;

    fn needs(&self) -> Needs {
        let Encoding { trace, origin, ref framer, .. } = self.own;
        match origin {
            Origin::Records(table) => Needs {
                columns: framer.columns(),
                contexts: framer.reads_places(),
                ..Needs::new(trace, Stream::Table(table), Order::BySource)
            },
            _ => Needs {
                time: framer.reads_time(),
                ..Needs::new(trace, Stream::Flow, Order::BySource)
            },
        }
    }

    fn worker(&self) -> Self::Worker {
        let Encoding { input, trace, origin, ref framer, .. } = self.own;
        Encoding::new(input, trace, origin, framer.clone(), &self.sink)
    }

    fn in_order(&mut self, batch: &Batch, _: Range<usize>, encoded: &Encoded<S>) -> Result<()> {
        if batch.source != self.source {
            self.write_seam(|tracker, rows| tracker.finish(rows))?;
            self.source = batch.source;
        }
        let input = self.own.input;
        self.write_seam(|tracker, rows| tracker.across(input, &batch.flow, rows))?;
        self.write(encoded)
    }
}

/// What one thread needs to encode batches.
struct Encoding<'a, S: RowSink> {
    input: &'a Input<'a>,
    trace: usize,
    origin: Origin,
    flow: FlowRows<'a>,
    framer: Framer<'a>,
    encoder: S::Encoder,
}

impl<'a, S: RowSink> Encoding<'a, S> {
    fn new(
        input: &'a Input<'a>,
        trace: usize,
        origin: Origin,
        framer: Framer<'a>,
        sink: &S,
    ) -> Self {
        let flow = FlowRows::new(input, trace, &framer);
        Self { input, trace, origin, flow, framer, encoder: sink.encoder() }
    }

    /// Encodes a plugin's `records`, or else the rows made from flow.
    fn encode(&mut self, records: Option<&Rows>) -> Encoded<S> {
        let rows = records.unwrap_or(&self.flow.rows);
        (rows.len, S::encode(&mut self.encoder, &self.framer.frame(rows)))
    }
}

impl<S: RowSink> Worker for Encoding<'_, S> {
    type Prepared = Encoded<S>;

    fn process(&mut self, batch: &Batch) -> Encoded<S> {
        match self.origin {
            Origin::Records(_) => return self.encode(Some(&batch.rows)),
            Origin::Ranges => self.flow.reset(batch.source).add_ranges(batch),
            Origin::Transfers => {
                Tracker::within(self.input, &batch.flow, self.flow.reset(batch.source))
            }
        }
        self.encode(None)
    }
}

//! `hwtrace export`: a whole table, for other tools to query.

mod delimited;
mod flow_tables;
mod frame;
mod parquet;

use std::ops::Range;

use clap::Args;

use crate::cli::{Action, Command};
use crate::engine::{Analysis, Batch, Input, Needs, Order, Rows, Stream, Tuning, Worker};
use crate::flow::Tracker;
use crate::job::{Destination, Output, Start, when_done};
use crate::plugin::Table;
use crate::query::Key;
use crate::{Error, Result};
use flow_tables::{BRANCHES, FlowRows, RANGES, TRANSFERS};
use frame::{Field, Frame, Framer};

const NAME: &str = "export";

inventory::submit!(Command {
    name: NAME,
    rank: 40,
    about: "Write a table of ranges, branches or records as CSV, JSON Lines or Parquet",
    examples: "hwtrace export --table branches -o branches.parquet\n\
               hwtrace export --table ranges --columns +time,symbol --format jsonl",
    flags: Settings::augment_args,
    action: Action::Decode { default_format: Some("csv") },
});

#[derive(Args)]
struct Settings {
    /// ranges, branches or transfers of an instruction trace, or a plugin's table [default: the trace's first]
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// The table's columns and report's sort keys to write; a leading + adds them to the usual ones
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    columns: Vec<String>,
}

/// One file format. It encodes on the decoding threads, and writes on one.
trait Format: Sized + 'static {
    const IS_BINARY: bool = false;
    type Encoder: Send;
    type Encoded: Send + 'static;

    fn new(fields: &[Field], out: Destination, tuning: Tuning) -> Result<Self>;
    fn encoder(&self) -> Self::Encoder;
    fn encode(encoder: &mut Self::Encoder, frame: &Frame<'_>) -> Self::Encoded;
    fn write(&mut self, encoded: &Self::Encoded) -> Result<()>;
    fn finish(self) -> Result<()>;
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

fn start<'a, F: Format>(start: Start<'a, '_>) -> Result<Box<dyn Output<'a> + 'a>> {
    let (input, settings) = (start.input, start.settings::<Settings>()?);
    let (trace, origin, table) = find_table(input, settings.table.as_deref())?;
    let framer = Framer::new(&input.machine, table, chosen_keys(table, &settings.columns)?);
    let out = if F::IS_BINARY { start.binary_destination() } else { start.destination() };
    let format = F::new(&framer.fields(), out?, input.tuning)?;
    let own = Encoding::new(input, trace, origin, framer, &format);
    let export = Export { format, own, tracker: Tracker::default(), source: 0, rows: 0 };
    Ok(when_done(vec![export], move |mut exports, _| {
        let mut export = exports.remove(0);
        export.write_seam(|tracker, rows| tracker.finish(rows))?;
        if export.rows == 0 && input.selection.filters_anything() {
            return Err(input.nothing_selected());
        }
        export.format.finish()
    }))
}

struct Export<'a, F: Format> {
    format: F,
    /// For the transfers that lie between batches, which no worker sees.
    own: Encoding<'a, F>,
    tracker: Tracker,
    source: usize,
    rows: usize,
}

/// How many rows there are, and their encoding.
type Encoded<F> = (usize, <F as Format>::Encoded);

impl<'a, F: Format> Export<'a, F> {
    fn write(&mut self, (rows, encoded): &Encoded<F>) -> Result<()> {
        self.rows += rows;
        self.format.write(encoded)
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

impl<'a, F: Format> Analysis<'a> for Export<'a, F> {
    type Worker = Encoding<'a, F>;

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
        Encoding::new(input, trace, origin, framer.clone(), &self.format)
    }

    fn in_order(&mut self, batch: &Batch, _: Range<usize>, encoded: &Encoded<F>) -> Result<()> {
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
struct Encoding<'a, F: Format> {
    input: &'a Input<'a>,
    trace: usize,
    origin: Origin,
    flow: FlowRows<'a>,
    framer: Framer<'a>,
    encoder: F::Encoder,
}

impl<'a, F: Format> Encoding<'a, F> {
    fn new(
        input: &'a Input<'a>,
        trace: usize,
        origin: Origin,
        framer: Framer<'a>,
        format: &F,
    ) -> Self {
        let flow = FlowRows::new(input, trace, &framer);
        Self { input, trace, origin, flow, framer, encoder: format.encoder() }
    }

    /// Encodes a plugin's `records`, or else the rows made from flow.
    fn encode(&mut self, records: Option<&Rows>) -> Encoded<F> {
        let rows = records.unwrap_or(&self.flow.rows);
        (rows.len, F::encode(&mut self.encoder, &self.framer.frame(rows)))
    }
}

impl<F: Format> Worker for Encoding<'_, F> {
    type Prepared = Encoded<F>;

    fn process(&mut self, batch: &Batch) -> Encoded<F> {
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

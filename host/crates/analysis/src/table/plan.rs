//! Finds the table and the columns that the user asked for.

use std::sync::Arc;

use hwtrace_capture::{Error, Result};
use hwtrace_engine::plugin::Table;
use hwtrace_engine::select::Condition;
use hwtrace_engine::{Input, Key, Needs, Order, Stream};
use hwtrace_plugin_api::Role;

use super::flow_tables::{BRANCHES, DEPTH, FlowRows, RANGES, TRANSFERS};
use super::part::Part;
use super::projection::Field;
use crate::calls::calls_table;
use crate::key_list::{adds_to_usual, distinct, name_in, two_times};

#[derive(Clone, Debug, Default)]
pub struct TableOptions {
    /// `ranges`, `branches`, `transfers` or `calls` of an instruction trace, or a plugin's table.
    /// `None` picks the trace's first.
    pub name: Option<String>,
    /// The table's columns and the report's sort keys. A leading `+` adds them to the usual ones.
    pub columns: Vec<String>,
    /// The one part to decode. With `None`, it is an error if the filters leave no row.
    pub part: Option<Part>,
}

/// Where the rows come from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RowSource {
    Ranges,
    Transfers,
    Calls,
    Records(usize),
}

/// [`TableOptions`], resolved against a capture.
pub(super) struct ExportPlan<'a> {
    pub input: &'a Input<'a>,
    pub trace: usize,
    pub origin: RowSource,
    pub table: &'a Table,
    pub keys: Vec<Key>,
    /// `keys`, and those that `condition` tests.
    read: Vec<Key>,
    /// `--where`, for ranges and transfers. Records and calls have passed it when they get here.
    pub condition: Option<Arc<Condition<'a>>>,
    pub flow: FlowRows<'a>,
}

/// The columns of a table, for which nothing needs to be decoded.
pub fn fields<'a>(input: &'a Input<'a>, options: &TableOptions) -> Result<Vec<Field>> {
    ExportPlan::new(input, options).map(|plan| plan.fields())
}

impl<'a> ExportPlan<'a> {
    pub fn new(input: &'a Input<'a>, options: &TableOptions) -> Result<Self> {
        let (trace, origin, table) = find_table(input, options.name.as_deref())?;
        let keys = chosen_keys(table, &options.columns)?;
        let is_of_flow = matches!(origin, RowSource::Ranges | RowSource::Transfers);
        let condition = input.selection.condition(table)?.filter(|_| is_of_flow).map(Arc::new);
        let tested = condition.iter().flat_map(|condition| condition.keys());
        let read = Vec::from_iter(keys.iter().copied().chain(tested));
        let flow = FlowRows::new(input, trace, table, &read);
        Ok(Self { input, trace, origin, table, keys, read, condition, flow })
    }

    pub fn fields(&self) -> Vec<Field> {
        let field = |key: &Key| Field {
            name: key.name(self.table).to_owned(),
            kind: key.kind(self.table),
            unit: key.unit(self.table),
            help: key.help(self.table).to_owned(),
        };
        self.keys.iter().map(field).collect()
    }

    pub fn has_depths(&self) -> bool {
        self.origin == RowSource::Transfers && self.read.contains(&Key::Stored(DEPTH))
    }

    /// Whether its rows depend on all the trace before them, as those that rest on stacks do.
    pub fn needs_history(&self) -> bool {
        self.origin == RowSource::Calls || self.has_depths() || self.input.selection.spans.is_some()
    }

    pub fn needs(&self) -> Needs {
        let Self { trace, origin, table, ref read, .. } = *self;
        let mut columns = read.iter().flat_map(|key| key.inputs(table));
        match origin {
            RowSource::Records(index) => Needs {
                columns: columns.collect(),
                contexts: read.iter().any(|key| key.reads_contexts()),
                ..Needs::new(trace, Stream::Table(index), Order::BySource)
            },
            _ => Needs {
                time: columns.any(|column| Some(column) == table.role(Role::TIME)),
                shares_blocks: true,
                makes_rows: self.condition.is_some(),
                ..Needs::new(trace, Stream::Flow, Order::BySource)
            },
        }
    }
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
    let named = distinct(names.iter().map(|word| Key::parse(name_in(word), table, "column")))?;
    // Intervals of time take the name of the exact time, and so its place among the usual columns.
    let interval = named.iter().copied().find(|key| key.interval().is_some());
    let namesake = |key: Key| interval.filter(|it| *it != key && it.name(table) == key.name(table));
    if named.iter().any(|&key| namesake(key).is_some()) {
        return Err(two_times());
    }
    let stored = (0..table.columns.len()).filter(|&column| !table.columns[column].internal);
    let usual = stored.filter(|_| adds_to_usual(names)).map(Key::Stored);
    distinct(usual.map(|key| namesake(key).unwrap_or(key)).chain(named).map(Ok))
}

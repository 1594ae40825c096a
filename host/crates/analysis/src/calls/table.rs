//! The table that has a row for each call.

use std::slice::IterMut;

use hwtrace_capture::Result;
use hwtrace_engine::plugin::Table;
use hwtrace_engine::select::{Condition, SymbolPattern};
use hwtrace_engine::{Analysis, Cells, Input, Query, Rows, UNKNOWN, Value, item_at};
use hwtrace_plugin_api::{
    self as api, Aggregate, Column, ColumnType, Measure, Role, Slice, Str, View,
};
use hwtrace_program::code::source_name;

use super::call::{Call, CallSink, CallTime};
use super::tracker::Calls;
use crate::relay::{RowMaker, relay};
use crate::stacks::{Function, FunctionId, Functions};

pub const CALLS: &str = "calls";

const COLUMNS: &[Column] = &[
    Column::new("call", ColumnType::UNSIGNED, "Its id, for --call"),
    Column::new("symbol", ColumnType::TEXT, "The function that was called"),
    Column::new("caller", ColumnType::TEXT, "The function that called it"),
    Column::new("depth", ColumnType::UNSIGNED, "How many known calls it is inside"),
    Column::new("instructions", ColumnType::UNSIGNED, "How many it ran itself"),
    Column::new(
        "total_instructions",
        ColumnType::UNSIGNED,
        "How many it ran with all that it called",
    ),
    Column::new("time", ColumnType::UNSIGNED, "When it started, in nanoseconds").role(Role::TIME),
    Column::new("duration", ColumnType::UNSIGNED, "How long it took, in nanoseconds")
        .unit(api::COLUMN_NANOSECONDS),
    Column::new(
        "complete",
        ColumnType::BOOL,
        "Whether the trace has its start, its end and all between",
    ),
    Column::new("start", ColumnType::HEX, "Its first instruction")
        .role(Role::CODE_ADDRESS)
        .internal(),
];

/// The indices of `symbol` and `caller`.
const NAMES: [usize; 2] = [1, 2];

const MEASURES: &[Measure] = &[
    Measure::count("calls"),
    Measure::new("own_instructions", Aggregate::SUM, "instructions"),
    Measure::new("mean_instructions", Aggregate::MEAN, "total_instructions"),
    Measure::new("max_instructions", Aggregate::MAX, "total_instructions"),
    Measure::new("mean_duration", Aggregate::MEAN, "duration"),
    Measure::new("max_duration", Aggregate::MAX, "duration"),
    Measure::count("incomplete").filter("!complete"),
];

const VIEWS: &[View] = &[View::new("", "dso,symbol")];

pub fn calls_table<'a>(input: &'a Input<'a>) -> &'a Table {
    input.calls_table.get_or_init(|| {
        Table::from(&api::Table {
            name: Str::new(CALLS),
            columns: Slice::new(COLUMNS),
            measures: Slice::new(MEASURES),
            views: Slice::new(VIEWS),
            ..Default::default()
        })
    })
}

/// A query that gives `taker` a row for each call that passes the filters, and then returns it with
/// a sentence on how coarse the durations are. `source_names` takes compilers' suffixes off.
pub fn call_rows<'a, A: Analysis<'a> + 'a>(
    input: &'a Input<'a>,
    trace: usize,
    source_names: bool,
    taker: A,
) -> Result<Query<'a, (A, String)>> {
    let picker = CallPicker { source_names, ..CallPicker::new(input, None)? };
    let calls = Calls::new(input, trace, CallRows { picker, ended: Vec::new() });
    Ok(relay(input, calls, taker).map(|(calls, taker)| (taker, calls.note())))
}

/// The cells of `symbol` and `caller`.
pub(super) type CallNames = (u64, Option<u64>);

/// Names calls, and applies the filters to them.
pub(super) struct CallPicker<'a> {
    input: &'a Input<'a>,
    table: &'a Table,
    source_names: bool,
    /// The functions to pick, besides passing `--symbols`.
    pattern: Option<SymbolPattern>,
    condition: Option<Condition<'a>>,
    /// By function, its name as a cell of `symbol` and of `caller`, and whether its calls are picked.
    functions: Vec<Option<([u64; 2], bool)>>,
}

impl<'a> CallPicker<'a> {
    pub fn new(input: &'a Input<'a>, pattern: Option<SymbolPattern>) -> Result<Self> {
        let table = calls_table(input);
        let condition = input.selection.condition(table)?;
        Ok(Self { input, table, source_names: false, pattern, condition, functions: Vec::new() })
    }

    /// A call passes the filters on time, threads and code by its first instruction.
    #[inline]
    pub fn pick(&mut self, call: &Call, functions: &Functions<'_>) -> Option<CallNames> {
        let ([symbol, _], is_picked) = self.function(call.function, functions);
        (is_picked && call.moment.selected)
            .then(|| (symbol, call.caller.map(|caller| self.function(caller, functions).0[1])))
    }

    /// Whether a call that has ended passes `--where`.
    pub fn passes(&self, call: &Call, time: Option<CallTime>, names: CallNames) -> bool {
        self.condition.is_none() || {
            let mut rows = Rows::default();
            fill_rows(&mut rows, &[(*call, time, names)]);
            self.passing(&rows).is_some_and(|passes| passes[0])
        }
    }

    pub fn values(&self, (symbol, caller): CallNames) -> [Value; 2] {
        let [symbols, callers] = NAMES.map(|column| &self.table.columns[column]);
        [symbols.value(symbol), caller.map_or(Value::Absent, |caller| callers.value(caller))]
    }

    fn passing(&self, rows: &Rows) -> Option<Vec<bool>> {
        Some(self.condition.as_ref()?.evaluate(rows, self.input.capture, &self.input.machine))
    }

    #[inline]
    fn function(&mut self, id: FunctionId, functions: &Functions<'_>) -> ([u64; 2], bool) {
        match self.functions.get(id.0 as usize) {
            Some(&Some(known)) => known,
            _ => self.learn(id, functions),
        }
    }

    #[cold]
    fn learn(&mut self, id: FunctionId, functions: &Functions<'_>) -> ([u64; 2], bool) {
        let function @ Function { mapping, address, .. } = functions[id];
        let name = function.symbol_name().unwrap_or(UNKNOWN);
        let is_picked = function.passes(&self.input.selection)
            && self.pattern.as_ref().is_none_or(|pattern| pattern.picks(mapping, address, name));
        let name = if self.source_names { source_name(name) } else { name };
        let cells = NAMES.map(|column| self.table.columns[column].texts.number(name));
        *item_at(&mut self.functions, id.0 as usize).insert((cells, is_picked))
    }
}

pub(super) type EndedCall = (Call, Option<CallTime>, CallNames);

/// Makes `rows` those of `calls`. It goes a column at a time, which is the quicker way.
fn fill_rows(rows: &mut Rows, calls: &[EndedCall]) {
    rows.reset(COLUMNS.len());
    rows.len = calls.len();
    rows.contexts.extend(calls.iter().map(|(call, ..)| call.moment.context));
    let columns = &mut rows.columns.iter_mut();
    fill(columns, calls, |(call, ..)| Some(call.id));
    fill(columns, calls, |&(.., (symbol, _))| Some(symbol));
    fill(columns, calls, |&(.., (_, caller))| caller);
    fill(columns, calls, |(call, ..)| Some(call.depth.into()));
    fill(columns, calls, |(call, ..)| Some(call.instructions));
    fill(columns, calls, |(call, ..)| Some(call.total_instructions));
    fill(columns, calls, |(_, time, _)| time.map(|time| time.start));
    fill(columns, calls, |(_, time, _)| time.map(|time| time.duration));
    fill(columns, calls, |(call, ..)| Some(call.is_complete.into()));
    fill(columns, calls, |(call, ..)| Some(call.address));
}

/// Fills the next of the `columns`.
fn fill(
    columns: &mut IterMut<'_, Cells>,
    calls: &[EndedCall],
    cell: impl Fn(&EndedCall) -> Option<u64>,
) {
    let Cells { values, present } = columns.next().expect("the table has that many columns");
    values.extend(calls.iter().map(|call| cell(call).unwrap_or(0)));
    present.extend(calls.iter().map(|call| cell(call).is_some()));
}

struct CallRows<'a> {
    picker: CallPicker<'a>,
    ended: Vec<EndedCall>,
}

impl<'a> RowMaker<'a> for Calls<'a, CallRows<'a>> {
    fn len(&self) -> usize {
        self.sink().ended.len()
    }

    fn move_rows(&mut self, rows: &mut Rows) {
        let CallRows { picker, ended } = self.sink_mut();
        fill_rows(rows, ended);
        ended.clear();
        if let Some(passes) = picker.passing(rows) {
            *rows = rows.pick(&passes, &Vec::from_iter(0..COLUMNS.len()));
        }
    }

    fn end(&mut self) {
        self.end_calls();
    }
}

impl CallSink for CallRows<'_> {
    type State = CallNames;

    #[inline]
    fn begin(
        &mut self,
        call: &Call,
        all: &Functions<'_>,
        _: Option<&mut CallNames>,
    ) -> Option<CallNames> {
        self.picker.pick(call, all)
    }

    #[inline]
    fn take(&mut self, call: &Call, time: Option<CallTime>, names: CallNames) {
        self.ended.push((*call, time, names));
    }
}

//! The table that has a row for each call.

use hwtrace_capture::Result;
use hwtrace_engine::plugin::Table;
use hwtrace_engine::select::{Condition, SymbolPattern};
use hwtrace_engine::{Batch, Input, Query, Rows, UNKNOWN, Value, item_at};
use hwtrace_plugin_api::{
    self as api, Aggregate, Column, ColumnType, Measure, Role, Slice, Str, View,
};
use hwtrace_program::code::source_name;

use super::call::{Call, CallSink, CallTime};
use super::tracker::Calls;
use crate::row_consumer::RowConsumer;
use crate::stacks::{FunctionId, Functions};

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

/// Rows go on in batches of this many.
const BATCH_LEN: usize = 2048;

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

/// A query that gives `consumer` a row for each call that passes the filters, and then returns it
/// with a sentence on how coarse the durations are. `source_names` takes compilers' suffixes off.
pub fn call_rows<'a, C: RowConsumer + 'a>(
    input: &'a Input<'a>,
    trace: usize,
    source_names: bool,
    consumer: C,
) -> Result<Query<'a, (C, String)>> {
    let picker = CallPicker { source_names, ..CallPicker::new(input, None)? };
    let mut sink = CallRows { picker, batch: Batch::default(), consumer, outcome: Ok(()) };
    sink.batch.rows.reset(COLUMNS.len());
    Ok(Query::of(Calls::new(input, trace, sink)).then(|calls, _| {
        let (mut sink, note, _) = calls.finish();
        sink.pass_on();
        sink.outcome.map(|()| (sink.consumer, note))
    }))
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
            rows.reset(COLUMNS.len());
            push_row(&mut rows, call, time, names);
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
        let name = functions[id].symbol_name().unwrap_or(UNKNOWN);
        let is_picked = functions[id].passes(&self.input.selection)
            && self
                .pattern
                .as_ref()
                .is_none_or(|pattern| pattern.picks(functions[id].mapping, name));
        let name = if self.source_names { source_name(name) } else { name };
        let cells = NAMES.map(|column| self.table.columns[column].texts.number(name));
        *item_at(&mut self.functions, id.0 as usize).insert((cells, is_picked))
    }
}

#[inline]
fn push_row(rows: &mut Rows, call: &Call, time: Option<CallTime>, (symbol, caller): CallNames) {
    let row = [
        Some(call.id),
        Some(symbol),
        caller,
        Some(call.depth.into()),
        Some(call.instructions),
        Some(call.total_instructions),
        time.map(|time| time.start),
        time.map(|time| time.duration),
        Some(call.is_complete.into()),
        Some(call.address),
    ];
    rows.push(call.moment.context, row);
}

struct CallRows<'a, C> {
    picker: CallPicker<'a>,
    batch: Batch,
    consumer: C,
    /// The consumer's first error.
    outcome: Result<()>,
}

impl<C: RowConsumer> CallRows<'_, C> {
    fn pass_on(&mut self) {
        let rows = &mut self.batch.rows;
        if let Some(passes) = self.picker.passing(rows) {
            *rows = rows.pick(&passes, &Vec::from_iter(0..COLUMNS.len()));
        }
        if self.outcome.is_ok() {
            self.outcome = self.consumer.take(&self.batch);
        }
        self.batch.rows.reset(COLUMNS.len());
    }
}

impl<C: RowConsumer> CallSink for CallRows<'_, C> {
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
        push_row(&mut self.batch.rows, call, time, names);
        if self.batch.rows.len == BATCH_LEN {
            self.pass_on();
        }
    }

    fn before(&mut self, _: &Batch) -> Result<()> {
        std::mem::replace(&mut self.outcome, Ok(()))
    }
}

//! The tables that the host makes from instruction flow.

use std::sync::LazyLock;

use hwtrace_engine::plugin::Table;
use hwtrace_engine::{Batch, Input, Item, ItemKind, Key, Rows};
use hwtrace_plugin_api::{
    self as api, Column, ColumnType, Label, NO_ADDRESS, NO_TIME, Role, Slice, Str,
};

use crate::aggregate::CodeSites;
use crate::flow::{BlockPlacer, Transfer, TransferKind, Visitor};

const TRACE_ID: Column =
    Column::new("trace_id", ColumnType::UNSIGNED, "The id of the source in the trace");
const TIME: Column =
    Column::new("time", ColumnType::UNSIGNED, "The last timestamp, in nanoseconds")
        .role(Role::TIME);

fn table(name: &str, columns: &[Column<'_>]) -> Table {
    Table::from(&api::Table {
        name: Str::new(name),
        columns: Slice::new(columns),
        ..Default::default()
    })
}

/// Each block that ran, in as many parts as it has values in the chosen columns.
pub static RANGES: LazyLock<Table> = LazyLock::new(|| {
    table(
        "ranges",
        &[
            TRACE_ID,
            Column::new("start", ColumnType::HEX, "The first instruction").role(Role::CODE_ADDRESS),
            Column::new("end", ColumnType::HEX, "The address after the last instruction"),
            Column::new("instructions", ColumnType::UNSIGNED, "How many ran"),
            TIME.internal(),
        ],
    )
});

/// Each taken branch instruction: what `report` counts as `taken_branches`.
pub static BRANCHES: LazyLock<Table> = LazyLock::new(|| table("branches", TRANSFER_COLUMNS));
/// The branches, with the exceptions and the starts and ends of trace among them.
pub static TRANSFERS: LazyLock<Table> = LazyLock::new(|| table("transfers", TRANSFER_COLUMNS));

const TRANSFER_COLUMNS: &[Column] = &[
    TRACE_ID,
    Column::new("from", ColumnType::HEX, "The last instruction before").role(Role::CODE_ADDRESS),
    Column::new("to", ColumnType::HEX, "The first instruction after").role(Role::BRANCH_TARGET),
    Column::new("kind", ColumnType::ENUM, "What moved control").labels(KINDS),
    TIME.internal(),
    Column::new("depth", ColumnType::UNSIGNED, "How many known calls it is inside").internal(),
];

/// The last column of a transfer. It needs call stacks, so rows have it only if it is asked for.
pub const DEPTH: usize = TRANSFER_COLUMNS.len() - 1;

const KINDS: &[Label] = &[
    label(TransferKind::Jump),
    label(TransferKind::Call),
    label(TransferKind::Return),
    label(TransferKind::ExceptionReturn),
    label(TransferKind::SystemCall),
    label(TransferKind::Interrupt),
    label(TransferKind::Fault),
    label(TransferKind::TraceStart),
    label(TransferKind::TraceEnd),
];

const fn label(kind: TransferKind) -> Label<'static> {
    Label::new(kind as u64, kind.name())
}

fn unless(unknown: u64, value: u64) -> Option<u64> {
    (value != unknown).then_some(value)
}

/// Makes the rows of one of the tables above.
pub struct FlowRows<'a> {
    input: &'a Input<'a>,
    trace: usize,
    branches_only: bool,
    splits_blocks: bool,
    trace_id: Option<u64>,
    sites: CodeSites<'a>,
    /// That of the next transfers, if they are to have one.
    pub depth: Option<u64>,
    pub rows: Rows,
}

impl<'a> FlowRows<'a> {
    pub fn new(input: &'a Input<'a>, trace: usize, table: &Table, keys: &[Key]) -> Self {
        let name = &table.name;
        // A range is split wherever a column changes. A transfer has one address, so it never is.
        let keys = keys.iter().filter_map(|key| key.of_place()).filter(|_| *name == RANGES.name);
        let keys = Vec::from_iter(keys);
        let splits_blocks =
            keys.iter().any(|key| key.reads_code()) || input.selection.filters_code();
        let sites = CodeSites::new(input, &keys);
        let (branches_only, rows) = (*name == BRANCHES.name, Rows::default());
        Self {
            input,
            trace,
            branches_only,
            splits_blocks,
            trace_id: None,
            sites,
            depth: None,
            rows,
        }
    }

    /// One with no rows, which shares the splitting of blocks with this one.
    pub fn for_thread(&self) -> Self {
        Self { sites: self.sites.clone(), rows: Rows::default(), ..*self }
    }

    /// Starts afresh, for rows from `source`.
    pub fn reset(&mut self, source: usize) -> &mut Self {
        self.set_source(source);
        self.rows.reset(DEPTH + usize::from(self.depth.is_some()));
        self
    }

    pub fn set_source(&mut self, source: usize) {
        let source = self.input.traces[self.trace].schema.sources.get(source);
        self.trace_id = source.and_then(|source| source.trace_id).map(u64::from);
    }

    /// Fills the rows a column at a time, since most columns are the same throughout an item.
    pub fn add_ranges(&mut self, placer: &mut BlockPlacer<'_>, batch: &Batch) {
        let Rows { len, columns, contexts, .. } = &mut self.rows;
        let [trace_ids, starts, ends, counts, times] = &mut columns[..] else { return };
        let mut add = |start, end, instructions: u32| {
            starts.values.push(start);
            ends.values.push(end);
            counts.values.push(instructions.into());
            counts.values.len()
        };
        for Item { moment, kind } in batch.flow.items(0..batch.flow.len()) {
            let (ItemKind::Steps(steps), true) = (kind, moment.selected) else { continue };
            for &step in steps {
                let block = placer.place(step, moment.context);
                if !self.splits_blocks {
                    *len = add(block.start, block.end, block.instructions);
                    continue;
                }
                let slide = block.start.wrapping_sub(self.input.blocks[step].start);
                for part in self.sites.parts(step) {
                    let [start, end] = [part.start, part.end].map(|at| at.wrapping_add(slide));
                    *len = add(start, end, part.instructions);
                }
            }
            contexts.resize(*len, moment.context);
            times.values.resize(*len, moment.time);
            times.present.resize(*len, moment.time != NO_TIME);
        }
        trace_ids.values.resize(*len, self.trace_id.unwrap_or(0));
        trace_ids.present.resize(*len, self.trace_id.is_some());
        [starts, ends, counts].into_iter().for_each(|cells| cells.present.resize(*len, true));
    }
}

impl Visitor for FlowRows<'_> {
    #[inline]
    fn transfer(&mut self, transfer: &Transfer) {
        let &Transfer { kind, from, to, before, .. } = transfer;
        let wanted = !self.branches_only || kind.is_branch();
        let blocks = &self.input.blocks;
        let in_chosen_code = match (transfer.left, transfer.entered) {
            _ if !self.input.selection.filters_code() => true,
            (Some(step), _) => {
                self.sites.parts(step).last().is_some_and(|it| it.end == blocks[step].end)
            }
            (_, Some(step)) => {
                self.sites.parts(step).first().is_some_and(|it| it.start == blocks[step].start)
            }
            (None, None) => false,
        };
        if wanted && before.selected && in_chosen_code {
            let [from, to] = [from, to].map(|address| unless(NO_ADDRESS, address));
            self.rows.push(
                before.context,
                [
                    self.trace_id,
                    from,
                    to,
                    Some(kind as u64),
                    unless(NO_TIME, before.time),
                    self.depth,
                ],
            );
        }
    }
}

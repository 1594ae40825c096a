//! Counts sampled branches, from any table that has columns for a branch's source and target.

use std::sync::Arc;

use hwtrace_engine::{Analysis, Batch, Input, Needs, Order, Stream, Worker};
use hwtrace_plugin_api::{BlockMap, ContextId, NO_ID, Role};
use hwtrace_program::isa::{MAX_INSTRUCTION_SIZE, a64};
use hwtrace_program::machine::Mapping;
use rustc_hash::FxHashMap;

use super::builder::{CountRows, CountsBuilder};
use super::tables::branch_table;
use crate::aggregate::KeyCounts;
use crate::flow::{BranchFlags, TransferKind};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SampledBranch {
    /// One context stands for all those of an address space.
    context: ContextId,
    /// 0 if it is unknown.
    period: u64,
    flags: BranchFlags,
    from: u64,
    to: u64,
    /// The target of the last taken branch before this one, or 0.
    previous: u64,
}

/// Both the analysis and its workers.
#[derive(Clone)]
pub(super) struct BranchRecords<'a> {
    input: &'a Input<'a>,
    trace: usize,
    table: usize,
    /// The columns for [`SampledBranch`]'s `from`, `to`, `previous` and `flags`.
    columns: [Option<usize>; 4],
    /// The context that stands for each address space.
    contexts: Arc<BlockMap<ContextId>>,
    tally: KeyCounts<SampledBranch>,
    /// What the workers have counted.
    counts: Vec<FxHashMap<SampledBranch, u64>>,
}

impl<'a> BranchRecords<'a> {
    /// `None` if no table of the trace has branches.
    pub fn new(input: &'a Input<'a>, trace: usize) -> Option<Self> {
        let roles =
            [Role::CODE_ADDRESS, Role::BRANCH_TARGET, Role::PREVIOUS_TARGET, Role::BRANCH_FLAGS];
        let tables = input.traces[trace].schema.tables.iter();
        let (table, columns) = (tables.map(|table| roles.map(|role| table.role(role))).enumerate())
            .find(|(_, [from, to, ..])| from.is_some() && to.is_some())?;
        let (contexts, tally) = (Arc::default(), KeyCounts::new(input.tuning));
        Some(Self { input, trace, table, columns, contexts, tally, counts: Vec::new() })
    }

    pub fn periods(&self) -> impl Iterator<Item = u64> {
        self.counts.iter().flat_map(FxHashMap::keys).map(|sampled| sampled.period)
    }

    /// Adds the counts as if they were sampled at the `common` period.
    ///
    /// A taken branch with a previous target stands for the whole range before it, including any
    /// untaken branches. So an untaken branch counts only if it has no previous target, or that
    /// code would be counted twice.
    pub fn add_to(self, common: u64, builder: &mut CountsBuilder<'_>) {
        builder.add(self.counts, |rows: &mut CountRows<'_, '_>, (branch, count)| {
            let SampledBranch { context, flags, from, to, previous, period } = branch;
            let count = count.saturating_mul(period.checked_div(common).unwrap_or(1).max(1));
            let mapping_at = |address| self.input.machine.mapping_at(context, address);
            let Some(mapping) = mapping_at(from) else { return rows.range(None, 0, count) };
            let site = rows.site(Some(mapping), from);
            let first = Some(previous).filter(|&first| runs_straight(mapping, first, from));
            if flags.intersects(BranchFlags::NOT_TAKEN) {
                let size = to.wrapping_sub(from);
                if first.is_none() {
                    rows.range(site, 0, count);
                    let site = site.filter(|_| (1..=MAX_INSTRUCTION_SIZE).contains(&size));
                    rows.span(|it| &mut it.untaken, site, size, count);
                }
                return;
            }
            let first = first.unwrap_or(from);
            let first_site = rows.site(Some(mapping), first);
            rows.range(first_site, from - first, count);
            let target = mapping_at(to);
            // Only an exception, or the return from one, changes the privilege.
            if target.is_some_and(|target| target.mode != mapping.mode) {
                return;
            }
            let target = rows.target(target, to);
            if let Some(table) = branch_table(kind_of(mapping, from, flags)) {
                rows.branch(table, site, target, count);
            }
            if flags.intersects(BranchFlags::MISPREDICTED) {
                rows.branch(|it| &mut it.mispredicted, site, target, count);
            }
        });
    }
}

/// Most CPUs do not say whether a branch links. Their flags then make a direct call a jump, and any
/// indirect branch a return, so the instruction decides where it can.
fn kind_of(mapping: &Mapping, from: u64, flags: BranchFlags) -> TransferKind {
    match mapping.a64_word_at(from) {
        Some(word) if a64::is_call(word) => TransferKind::Call,
        Some(word) if a64::is_indirect_jump(word) => TransferKind::Jump,
        _ => flags.branch_kind(),
    }
}

/// Whether flow can have run straight from `first` to `last`. A previous target from before an
/// exception or a context switch lies in another function.
fn runs_straight(mapping: &Mapping, first: u64, last: u64) -> bool {
    let function = |address| mapping.symbol(address).map(|symbol| symbol.start);
    (mapping.start.max(1)..=last).contains(&first) && function(first) == function(last)
}

impl<'a> Analysis<'a> for BranchRecords<'a> {
    type Worker = Self;

    fn needs(&self) -> Needs {
        Needs {
            columns: self.columns.into_iter().flatten().collect(),
            contexts: true,
            ..Needs::new(self.trace, Stream::Table(self.table), Order::Any)
        }
    }

    fn worker(&self) -> Self {
        self.clone()
    }

    fn merge(&mut self, mut worker: Self) {
        self.counts.extend(worker.tally.take_parts());
    }
}

impl Worker for BranchRecords<'_> {
    type Prepared = ();

    fn process(&mut self, batch: &Batch) {
        let (rows, [from, to, previous, flags]) = (&batch.rows, self.columns);
        let (capture, trace) = (self.input.capture, &self.input.traces[self.trace]);
        let cpu = trace.schema.sources[batch.source].cpu.unwrap_or(NO_ID);
        let period = capture.sampling(trace.name(), cpu).and_then(|it| it.period).unwrap_or(0);
        for (row, &context) in rows.contexts.iter().enumerate() {
            let Some(to) = rows.get(to, row) else { continue };
            let Some(from) = rows.get(from, row) else { continue };
            let space = self.input.machine.context(context).map_or(0, |context| context.space);
            let branch = SampledBranch {
                context: *self.contexts.get_or_init(space, || context),
                flags: BranchFlags(rows.get(flags, row).unwrap_or(0) as u32),
                period,
                from,
                to,
                previous: rows.get(previous, row).unwrap_or(0),
            };
            self.tally.add(branch, 1);
        }
    }
}

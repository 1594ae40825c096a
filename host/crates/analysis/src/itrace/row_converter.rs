//! Converts one row to samples, by the roles of its table's columns.

use std::ops::Range;

use hwtrace_engine::plugin::Table;
use hwtrace_engine::select::Filter;
use hwtrace_engine::{Batch, Rows};
use hwtrace_plugin_api::Role;

use super::{BranchRecord, ContextAddress, SampleKind, SamplePlan, TraceSample};
use crate::flow::BranchFlags;

/// One of the plan's events.
#[derive(Clone)]
struct RowEvent {
    index: usize,
    letter: Option<char>,
    filter: Filter,
    has_branch_stack: bool,
}

/// The columns that have the roles which samples are made from.
#[derive(Clone)]
struct Roles {
    code: Option<usize>,
    data: Option<usize>,
    physical: Option<usize>,
    target: Option<usize>,
    previous_target: Option<usize>,
    flags: Option<usize>,
    latency: Option<usize>,
    data_source: Option<usize>,
}

/// For each event, whether each row of a batch passes its filter.
pub(super) type Matches = Vec<Vec<bool>>;

#[derive(Clone)]
pub(super) struct RowConverter {
    /// The columns that it and the sink read.
    pub columns: Vec<usize>,
    pub period: u64,
    events: Vec<RowEvent>,
    roles: Roles,
    branch_flags: Option<BranchFlags>,
    stack_size: usize,
}

impl RowConverter {
    pub fn new(plan: &SamplePlan<'_>, trace: usize, table: &Table, period: u64) -> Self {
        let (mut events, mut columns) = (Vec::new(), Vec::new());
        for (index, event) in plan.events.iter().enumerate().filter(|(_, it)| it.trace == trace) {
            let SampleKind::Row { ref filter, letter, .. } = event.kind else { continue };
            columns.extend(filter.columns());
            columns.extend(plan.wanted_columns.get(index).into_iter().flatten());
            let (filter, has_branch_stack) = (filter.clone(), event.has_branch_stack);
            events.push(RowEvent { index, letter, filter, has_branch_stack });
        }
        let mut role = |role, wanted: bool| {
            table.role(role).filter(|_| wanted).inspect(|&column| columns.push(column))
        };
        let stacks = events.iter().any(|event| event.has_branch_stack);
        let details = plan.wants_details || stacks;
        let roles = Roles {
            code: role(Role::CODE_ADDRESS, true),
            data: role(Role::DATA_ADDRESS, details),
            physical: role(Role::PHYSICAL_ADDRESS, details),
            target: role(Role::BRANCH_TARGET, details),
            previous_target: role(Role::PREVIOUS_TARGET, stacks),
            flags: role(Role::BRANCH_FLAGS, details || plan.itrace.has_any("cr")),
            latency: role(Role::LATENCY, details),
            data_source: role(Role::DATA_SOURCE, details),
        };
        let branch_flags = plan.wanted_branches().filter(|_| !plan.by_default);
        Self { columns, period, events, roles, branch_flags, stack_size: plan.itrace.branch_stack }
    }

    pub fn matches(&self, rows: &Rows) -> Matches {
        self.events.iter().map(|event| event.filter.evaluate(rows)).collect()
    }

    /// The code addresses of some rows.
    pub fn ips(&self, rows: &Rows, range: Range<usize>) -> impl Iterator<Item = ContextAddress> {
        let addresses = self.roles.code.map(|column| &rows.columns[column].values[range.clone()]);
        let places = addresses.unwrap_or_default().iter().zip(&rows.contexts[range]);
        places.map(|(&address, &context)| ContextAddress { context, address })
    }

    #[inline]
    pub fn samples(
        &self,
        batch: &Batch,
        row: usize,
        matches: &Matches,
        mut take: impl FnMut(&TraceSample<'_>),
    ) {
        let (rows, roles) = (&batch.rows, &self.roles);
        let number = |column| rows.get(column, row).unwrap_or(0);
        let place =
            |column| ContextAddress { context: rows.contexts[row], address: number(column) };
        for (event, _) in self.events.iter().zip(matches).filter(|(_, matches)| matches[row]) {
            // As in perf, `b` shows the row as a branch, `i` as both, and the rest as an access.
            let as_branch = matches!(event.letter, Some('i' | 'b'));
            let as_access = event.letter != Some('b');
            let flags = BranchFlags(number(roles.flags.filter(|_| as_branch)) as u32);
            if !as_access && self.branch_flags.is_some_and(|wanted| !flags.intersects(wanted)) {
                continue;
            }
            let (ip, weight) = (place(roles.code), number(roles.latency));
            let stack = event.has_branch_stack.then(|| self.branch_stack(ip, flags, weight, place));
            take(&TraceSample {
                event: event.index,
                source: batch.source,
                time: rows.times[row],
                period: self.period,
                ip,
                addr: place(if as_branch { roles.target } else { roles.data }),
                flags,
                weight,
                data_source: number(roles.data_source.filter(|_| as_access)),
                physical_address: number(roles.physical.filter(|_| as_access)),
                branch_stack: stack.as_deref().unwrap_or_default(),
                row: Some((rows, row)),
                ..TraceSample::default()
            });
        }
    }

    /// The row's own branch, and the one before it, of which only the target is known.
    fn branch_stack(
        &self,
        from: ContextAddress,
        flags: BranchFlags,
        latency: u64,
        place: impl Fn(Option<usize>) -> ContextAddress,
    ) -> Vec<BranchRecord> {
        let (to, previous) = (place(self.roles.target), place(self.roles.previous_target));
        let own = (flags.intersects(BranchFlags::BRANCH) || to.address != 0)
            .then(|| BranchRecord { from, to, flags: BranchRecord::flags_of(flags, latency) });
        let previous =
            (previous.address != 0).then(|| BranchRecord { to: previous, ..Default::default() });
        own.into_iter().chain(previous).take(self.stack_size).collect()
    }
}

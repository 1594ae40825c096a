//! Samples from a table's rows, by the roles of its columns.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use hwtrace_plugin_api::Role;

use super::outlet::Outlet;
use super::{BranchRecord, EventKind, Location, Plan, Sample, Sink};
use crate::Result;
use crate::engine::{Analysis, Batch, Needs, Order, Rows, Stream, Worker};
use crate::flow::BranchFlags;
use crate::query::Filter;

/// One of the plan's events.
struct RowEvent {
    index: usize,
    letter: Option<char>,
    has_branch_stack: bool,
}

/// The columns that have the roles which samples are made from.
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

pub(super) struct RowSampler<'a, S> {
    outlet: Rc<RefCell<Outlet<'a, S>>>,
    needs: Needs,
    events: Vec<RowEvent>,
    filters: Vec<Filter>,
    roles: Roles,
    period: u64,
    stack_size: usize,
    /// Whether the capture's own records go among these samples.
    leads: bool,
    /// For each source, the rows since its last sample.
    passed: Vec<u64>,
}

impl<'a, S: Sink> RowSampler<'a, S> {
    /// `None` if the plan makes no samples from this trace's rows.
    pub fn new(
        plan: &Plan<'a>,
        trace: usize,
        leads: bool,
        outlet: &Rc<RefCell<Outlet<'a, S>>>,
    ) -> Option<Self> {
        let (mut events, mut filters, mut last) = (Vec::new(), Vec::new(), None);
        for (index, event) in plan.events.iter().enumerate().filter(|(_, it)| it.trace == trace) {
            let EventKind::Row { table, ref filter, letter } = event.kind else { continue };
            events.push(RowEvent { index, letter, has_branch_stack: event.has_branch_stack });
            filters.push(filter.clone());
            last = Some((event, table));
        }
        let (event, index) = last?;
        let table = plan.table(event)?;
        let order = if event.timed { Order::ByTime } else { Order::BySource };
        let mut needs =
            Needs { time: true, contexts: true, ..Needs::new(trace, Stream::Table(index), order) };
        let mut role = |role, wanted: bool| {
            table.role(role).filter(|_| wanted).inspect(|&column| needs.columns.push(column))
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
        needs.columns.extend(filters.iter().flat_map(Filter::columns));
        let listed = (0..table.columns.len()).filter(|&column| table.columns[column].listed);
        needs.columns.extend(listed.filter(|_| plan.wants_listed));
        Some(Self {
            outlet: Rc::clone(outlet),
            needs,
            events,
            filters,
            roles,
            period: event.period,
            stack_size: plan.itrace.branch_stack,
            leads,
            passed: vec![0; plan.input.traces[trace].schema.sources.len()],
        })
    }

    fn sample(&self, outlet: &mut Outlet<'a, S>, batch: &Batch, row: usize, event: &RowEvent) {
        let (rows, roles): (&Rows, _) = (&batch.rows, &self.roles);
        let number = |column| rows.get(column, row).unwrap_or(0);
        let place = |column| Location { context: rows.contexts[row], address: number(column) };
        // As in perf, these two describe the row as a branch, and the others as a memory access.
        let as_branch = matches!(event.letter, Some('i' | 'b'));
        let as_access = event.letter != Some('b');
        let flags = BranchFlags(if as_branch || event.letter.is_none() {
            number(roles.flags) as u32
        } else {
            0
        });
        if !as_access && !outlet.wants_branch(flags) {
            return;
        }
        let (ip, weight) = (place(roles.code), number(roles.latency));
        let stack = match event.has_branch_stack {
            true => self.branch_stack(ip, flags, weight, place),
            false => Vec::new(),
        };
        outlet.sample(&Sample {
            event: event.index,
            source: batch.source,
            time: rows.times[row],
            period: self.period,
            ip,
            addr: place(if as_branch { roles.target } else { roles.data }),
            flags,
            weight,
            data_source: if as_access { number(roles.data_source) } else { 0 },
            physical_address: if as_access { number(roles.physical) } else { 0 },
            branch_stack: &stack,
            row: Some((rows, row)),
            ..Sample::default()
        });
    }

    /// The row's own branch, and the one before it, of which only the target is known.
    fn branch_stack(
        &self,
        from: Location,
        flags: BranchFlags,
        latency: u64,
        place: impl Fn(Option<usize>) -> Location,
    ) -> Vec<BranchRecord> {
        let (to, previous) = (place(self.roles.target), place(self.roles.previous_target));
        let own = (flags.intersects(BranchFlags::BRANCH) || to.address != 0)
            .then(|| BranchRecord { from, to, flags: BranchRecord::flags_of(flags, latency) });
        let previous =
            (previous.address != 0).then(|| BranchRecord { to: previous, ..Default::default() });
        own.into_iter().chain(previous).take(self.stack_size).collect()
    }
}

impl<'a, S: Sink> Analysis<'a> for RowSampler<'a, S> {
    type Worker = Matcher;

    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn worker(&self) -> Matcher {
        Matcher(self.filters.clone())
    }

    fn in_order(
        &mut self,
        batch: &Batch,
        rows: Range<usize>,
        matches: &Vec<Vec<bool>>,
    ) -> Result<()> {
        let outlet = &mut *self.outlet.borrow_mut();
        for row in rows {
            while let Some(record) = self.leads.then(|| outlet.due(batch.rows.times[row])).flatten()
            {
                outlet.recorded(&record, &[], &[]);
            }
            let passed = &mut self.passed[batch.source];
            *passed += 1;
            if *passed == self.period {
                *passed = 0;
                for (event, _) in
                    self.events.iter().zip(matches).filter(|(_, matches)| matches[row])
                {
                    self.sample(outlet, batch, row, event);
                }
            }
        }
        outlet.sink.status()
    }
}

/// Works out which rows pass each event's filter.
pub(super) struct Matcher(Vec<Filter>);

impl Worker for Matcher {
    type Prepared = Vec<Vec<bool>>;

    fn process(&mut self, batch: &Batch) -> Self::Prepared {
        self.0.iter().map(|filter| filter.evaluate(&batch.rows)).collect()
    }
}

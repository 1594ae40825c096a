//! `report --children`: the flow report, with what ran under each row and how often it was called.

use hwtrace_capture::{Error, Result};
use hwtrace_engine::{Input, Query, Value};
use hwtrace_plugin_api::ContextId;
use rustc_hash::FxHashMap;

use super::flow;
use super::options::ReportOptions;
use crate::aggregate::{CodeSites, SiteId};
use crate::stacks::{Accumulator, FunctionId, Functions, StackSums};
use crate::summary::{Section, Summary};

pub fn report<'a>(
    input: &'a Input<'a>,
    trace: usize,
    options: &ReportOptions,
) -> Result<Query<'a, Summary>> {
    let (own, keys) = (flow::report(input, trace, options)?, options.place_keys()?);
    if let Some(key) = keys.iter().find(|key| key.is_finer_than_symbol()) {
        let name = key.name();
        return Err(Error::Usage(format!("--children counts by function, not by {name}")));
    }
    let (groups, group_of, sums) = Default::default();
    let totals = InclusiveCounts { sites: CodeSites::new(input, &keys), groups, group_of, sums };
    let totals = Query::of(StackSums::new(input, trace, &keys, totals));
    Ok(own.and(totals).map(|(own, totals)| with_totals(input, own, totals)))
}

fn with_totals<'a>(
    input: &Input<'_>,
    mut summary: Summary,
    totals: StackSums<'a, InclusiveCounts<'a>>,
) -> Summary {
    let Section { keys, measures, rows, .. } = summary.sections.remove(0);
    let split = |mut row: Vec<Value>| {
        let measures = row.split_off(keys.len());
        (row, measures)
    };
    let mut own: FxHashMap<_, _> = rows.into_iter().map(split).collect();
    let (totals, _) = totals.finish();
    let (mut rows, mut whole) = (Vec::new(), 0);
    for (&(class, group), sum) in &totals.sums {
        whole += sum.own;
        let Some(group) = group.filter(|_| sum.total > 0) else { continue };
        let mut row = totals.sites.row(class, group);
        let own = own.remove(&row).unwrap_or_else(|| vec![Value::Unsigned(0); measures.len()]);
        row.extend([sum.total.into()].into_iter().chain(own).chain([sum.calls.into()]));
        rows.push(row);
    }
    // Inclusive counts cover callees that the filters leave out, so their total is shown too.
    if input.selection.filters_code() {
        summary.totals.insert(0, ("total_instructions".to_owned(), whole.into()));
    }
    let measures = measures.iter().map(String::as_str);
    let measures = ["total_instructions"].into_iter().chain(measures).chain(["calls"]);
    let shown = ["total_instructions", "instructions", "calls"].map(String::from).into();
    let section = Section::ranked("", keys.iter().map(String::as_str), measures, rows);
    summary.sections.push(Section { primary: true, shown, whole: Some(whole), ..section });
    summary
}

/// The functions that share a row, known by the site of the first. `None` is for those that the
/// filters leave out.
type FunctionGroup = Option<SiteId>;

#[derive(Clone, Copy, Default)]
struct GroupCounts {
    total: u64,
    own: u64,
    calls: u64,
}

/// Counts the instructions that run while a group has a frame on the stack. Recursion counts once.
struct InclusiveCounts<'a> {
    sites: CodeSites<'a>,
    groups: FxHashMap<Vec<Value>, SiteId>,
    /// By function.
    group_of: Vec<FunctionGroup>,
    sums: FxHashMap<(ContextId, FunctionGroup), GroupCounts>,
}

#[derive(Default)]
struct StackCounts {
    class: ContextId,
    instructions: u64,
    states: Vec<GroupState>,
    places: FxHashMap<FunctionGroup, usize>,
    /// For each frame on the stack, the index of its group in `states`.
    path: Vec<usize>,
}

impl StackCounts {
    #[inline]
    fn leave(&mut self) {
        let Some(place) = self.path.pop() else { return };
        let state = &mut self.states[place];
        state.frames -= 1;
        if state.frames == 0 {
            state.sum.total += self.instructions - state.since;
        }
    }

    fn leave_all(&mut self) {
        while !self.path.is_empty() {
            self.leave();
        }
    }
}

#[derive(Default)]
struct GroupState {
    sum: GroupCounts,
    /// How many of the stack's frames belong to the group.
    frames: u32,
    /// The stack's instruction count when the group's outermost frame was entered.
    since: u64,
}

impl InclusiveCounts<'_> {
    #[cold]
    fn group_new_functions(&mut self, all: &Functions<'_>) {
        for function in all.iter().skip(self.group_of.len()) {
            let site = self.sites.add_if_selected(function.mapping, function.address);
            let first_alike =
                |site| *self.groups.entry(self.sites.values(site).into()).or_insert(site);
            self.group_of.push(site.map(first_alike));
        }
    }
}

impl Accumulator for InclusiveCounts<'_> {
    type Subtree = StackCounts;

    fn open(&mut self, class: ContextId) -> StackCounts {
        StackCounts { class, ..StackCounts::default() }
    }

    #[inline]
    fn enter(
        &mut self,
        stack: &mut StackCounts,
        callee: FunctionId,
        all: &Functions<'_>,
        calls: u64,
    ) {
        if callee.0 as usize >= self.group_of.len() {
            self.group_new_functions(all);
        }
        let place = *stack.places.entry(self.group_of[callee.0 as usize]).or_insert_with(|| {
            stack.states.push(GroupState::default());
            stack.states.len() - 1
        });
        let state = &mut stack.states[place];
        if state.frames == 0 {
            state.since = stack.instructions;
        }
        state.frames += 1;
        state.sum.calls += calls;
        stack.path.push(place);
    }

    #[inline]
    fn leave(&mut self, stack: &mut StackCounts) {
        stack.leave();
    }

    #[inline]
    fn ran(&mut self, stack: &mut StackCounts, instructions: u64) {
        stack.instructions += instructions;
        stack.states[stack.path[stack.path.len() - 1]].sum.own += instructions;
    }

    fn adopt(&mut self, stack: &mut StackCounts, caller: FunctionId, all: &Functions<'_>) {
        stack.leave_all();
        self.enter(stack, caller, all, 0);
        let state = &mut stack.states[stack.path[0]];
        (state.sum.total, state.since) = (0, 0);
    }

    fn close(&mut self, mut stack: StackCounts) {
        stack.leave_all();
        for (group, place) in stack.places {
            let GroupCounts { total, own, calls } = stack.states[place].sum;
            let sum = self.sums.entry((stack.class, group)).or_default();
            *sum = GroupCounts {
                total: sum.total + total,
                own: sum.own + own,
                calls: sum.calls + calls,
            };
        }
    }
}

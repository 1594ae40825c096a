//! `report --children`: the flow report, with what ran under each row and how often it was called.

use hwtrace_capture::Result;
use hwtrace_engine::{DerivedColumn, Input, Query, Value};
use hwtrace_plugin_api::{BlockMap, ContextId};
use rustc_hash::FxHashMap;

use super::flow;
use super::inclusive::{GroupCounts, InclusiveCounter};
use super::options::ReportOptions;
use crate::aggregate::{CodeSites, SiteId};
use crate::stacks::{Accumulator, Function, FunctionId, Functions, StackSums, Trie};
use crate::summary::{Section, Summary};

pub fn report<'a>(
    input: &'a Input<'a>,
    trace: usize,
    options: &ReportOptions,
) -> Result<Query<'a, Summary>> {
    let (own, keys) = (flow::report(input, trace, options)?, options.stack_keys()?.0);
    let totals = InclusiveCounts::query(input, trace, &keys);
    Ok(own.and(totals).then(|(own, totals), _| with_totals(input, own, totals)))
}

/// The instructions that ran while any function that passes the code filters was on the stack.
pub fn under_selected<'a>(input: &'a Input<'a>, trace: usize) -> Query<'a, u64> {
    // With no keys, all those functions are one group.
    InclusiveCounts::query(input, trace, &[]).then(|sums, _| {
        let (sums, _) = sums.finish()?;
        Ok(sums.iter().filter(|((_, group), _)| group.is_some()).map(|(_, sum)| sum.total).sum())
    })
}

fn with_totals<'a>(
    input: &Input<'_>,
    mut summary: Summary,
    totals: StackSums<'a, InclusiveCounts<'a>>,
) -> Result<Summary> {
    let Section { keys, measures, rows, .. } = summary.sections.remove(0);
    let split = |mut row: Vec<Value>| {
        let measures = row.split_off(keys.len());
        (row, measures)
    };
    let mut own: FxHashMap<_, _> = rows.into_iter().map(split).collect();
    let (sums, counts) = totals.finish()?;
    let (mut rows, mut whole) = (Vec::new(), 0);
    for (&(class, group), sum) in &sums {
        whole += sum.own;
        let Some(group) = group.filter(|_| sum.total > 0) else { continue };
        let mut row = counts.sites.row(class, group);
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
    let section =
        Section::ranked("", keys.iter().map(String::as_str), measures, rows, &input.tuning);
    summary.sections.push(Section { primary: true, shown, whole: Some(whole), ..section });
    Ok(summary)
}

/// The functions that share a row, known by their site. `None` is for those that the
/// filters leave out.
type FunctionGroup = Option<SiteId>;

/// By class of contexts and group.
type GroupSums = FxHashMap<(ContextId, FunctionGroup), GroupCounts>;

/// Counts the instructions that run while a group has a frame on the stack. Recursion counts once.
struct InclusiveCounts<'a> {
    input: &'a Input<'a>,
    sites: CodeSites<'a>,
    /// By function.
    groups: BlockMap<FunctionGroup>,
}

impl<'a> InclusiveCounts<'a> {
    fn query(
        input: &'a Input<'a>,
        trace: usize,
        keys: &[DerivedColumn],
    ) -> Query<'a, StackSums<'a, Self>> {
        let counts =
            Self { input, sites: CodeSites::new(input, keys), groups: BlockMap::default() };
        Query::of(StackSums::new(input, trace, keys, counts))
    }

    fn group(&self, id: FunctionId, functions: &Functions<'_>) -> FunctionGroup {
        *self.groups.get_or_init(id.0, || {
            let function @ Function { mapping, address, .. } = functions[id];
            let passes = function.passes(&self.input.selection);
            passes.then(|| self.sites.add_function(mapping, address, function.symbol_name()))
        })
    }
}

impl<'a> Accumulator<'a> for InclusiveCounts<'a> {
    type Sums = GroupSums;

    fn sum(&self, paths: Trie, functions: &Functions<'a>) -> Result<GroupSums> {
        let (mut counter, mut places) = (InclusiveCounter::default(), FxHashMap::default());
        let mut class = ContextId::default();
        for node in paths.sorted_by(|_| ()) {
            let Some(depth) = node.depth.checked_sub(1) else {
                class = ContextId(node.label);
                continue;
            };
            let key = (class, self.group(FunctionId(node.label), functions));
            let next = places.len();
            counter.add(depth as usize, *places.entry(key).or_insert(next), node.own, node.calls);
        }
        let sums = counter.finish();
        Ok(places.into_iter().map(|(key, place)| (key, sums[place])).collect())
    }

    fn adopt(
        &self,
        mut sums: GroupSums,
        callers: &[FunctionId],
        functions: &Functions<'a>,
    ) -> Result<GroupSums> {
        let whole = sums.values().map(|sum| sum.own).sum();
        if let Some(&(class, _)) = sums.keys().next() {
            for &caller in callers {
                sums.entry((class, self.group(caller, functions))).or_default().total = whole;
            }
        }
        Ok(sums)
    }

    fn merge(&self, mut one: GroupSums, other: GroupSums) -> Result<GroupSums> {
        other.into_iter().for_each(|(key, sum)| one.entry(key).or_default().add(sum));
        Ok(one)
    }

    fn size(sums: &GroupSums) -> usize {
        sums.len()
    }
}

//! The reports that need whole stacks: `--sort caller`, and the call graphs of `-g`.

use hwtrace_capture::Result;
use hwtrace_engine::{DerivedColumn, Input, Query, UNKNOWN, Value};
use hwtrace_program::code::source_name;
use rustc_hash::FxHashMap;

use super::call_graph::GraphBuilder;
use super::inclusive::{CountedFrame, FrameLabels, GroupCounts, count_groups};
use super::options::{CallerKey, ReportOptions};
use super::{children, flow};
use crate::aggregate::CodeSites;
use crate::stacks::{CallPaths, FrameKey, NamedPaths};
use crate::summary::{Section, Summary};

/// The keys of a row, or `None` for all the functions that the filters leave out.
type RowKeys = Option<Vec<Value>>;

pub fn report<'a>(
    input: &'a Input<'a>,
    trace: usize,
    options: &ReportOptions,
) -> Result<Query<'a, Summary>> {
    let (keys, caller_keys) = options.stack_keys()?;
    let without_graphs = match (caller_keys.is_empty(), options.children) {
        (false, _) => Query::ready(None),
        (true, true) => children::report(input, trace, options)?.map(Some),
        (true, false) => flow::report(input, trace, options)?.map(Some),
    };
    let (sites, options) = (CodeSites::new(input, &keys), options.clone());
    let paths = Query::of(CallPaths::by(input, trace, sites.clone(), &keys));
    Ok(without_graphs.and(paths).then(move |(summary, paths), _| {
        let paths = paths.into_paths()?;
        let (caller_keys, source_names) = (&caller_keys[..], options.source_names);
        let rows = RowFinder { paths: &paths, sites, caller_keys, source_names };
        let mut graphs = options.call_graph.map(|it| GraphBuilder::new(it, &options));
        let (rows, sums) = rows.count(graphs.as_mut())?;
        let mut summary =
            summary.unwrap_or_else(|| summarise(input, &options, &keys, caller_keys, &rows, &sums));
        if let Some(graphs) = graphs {
            let section = &mut summary.sections[0];
            let numbers = FxHashMap::from_iter(rows.iter().map(Option::as_deref).zip(0u32..));
            let number = |row: &Vec<Value>| numbers.get(&Some(&row[..section.keys.len()])).copied();
            let numbers = Vec::from_iter(section.rows.iter().map(number));
            let whole = section.whole.or(summary.totals[0].1.as_u64()).unwrap_or(0);
            section.graphs = graphs.finish(&numbers, &paths.names, whole, &input.tuning);
            section.whole = Some(whole);
        }
        Ok(summary)
    }))
}

struct RowFinder<'p, 'a> {
    paths: &'p NamedPaths,
    sites: CodeSites<'a>,
    caller_keys: &'p [(usize, CallerKey)],
    source_names: bool,
}

impl RowFinder<'_, '_> {
    /// Each row's keys and sums. `graphs` gets every frame, with the index of its row.
    fn count(
        &self,
        mut graphs: Option<&mut GraphBuilder>,
    ) -> Result<(Vec<RowKeys>, Vec<GroupCounts>)> {
        let keys = |FrameLabels { threads, caller, label }| self.keys(threads, label, caller);
        let add = |CountedFrame { callers, label, own, group, is_outermost }| {
            graphs.iter_mut().for_each(|it| it.add(callers, label, own, group, is_outermost));
        };
        Ok(count_groups(self.paths, !self.caller_keys.is_empty(), keys, add)?.into_iter().unzip())
    }

    fn keys(&self, threads: u32, label: u32, caller: Option<u32>) -> RowKeys {
        let frames = [threads, label].map(|label| self.paths.names[label as usize].key);
        let [FrameKey::Threads(class), FrameKey::Site(site)] = frames else { return None };
        let mut keys = self.sites.row(class, site);
        let caller = caller.map(|caller| &self.paths.names[caller as usize]);
        for &(place, key) in self.caller_keys {
            let name = caller.and_then(|caller| match key {
                CallerKey::Symbol if self.source_names => Some(source_name(&caller.name)),
                CallerKey::Symbol => Some(&caller.name),
                CallerKey::Dso => caller.dso.as_deref(),
            });
            keys.insert(place, name.unwrap_or(UNKNOWN).into());
        }
        Some(keys)
    }
}

fn summarise(
    input: &Input<'_>,
    options: &ReportOptions,
    keys: &[DerivedColumn],
    caller_keys: &[(usize, CallerKey)],
    rows: &[RowKeys],
    sums: &[GroupCounts],
) -> Summary {
    let skipped = usize::from(!options.children);
    let mut names = Vec::from_iter(keys.iter().map(|key| key.name()));
    caller_keys.iter().for_each(|&(place, key)| names.insert(place, key.name()));
    let selected = rows.iter().zip(sums).filter_map(|(keys, sum)| Some((keys.as_ref()?, sum)));
    let own: u64 = selected.clone().map(|(_, sum)| sum.own).sum();
    let rows = selected.filter_map(|(keys, sum)| {
        let measures = &[sum.total, sum.own, sum.calls][skipped..];
        (measures[0] > 0)
            .then(|| keys.iter().cloned().chain(measures.iter().map(|&it| it.into())).collect())
    });
    let measures = ["total_instructions", "instructions", "calls"].into_iter().skip(skipped);
    let section = Section::ranked("", names, measures, rows.collect(), &input.tuning);
    let whole = options.children.then(|| sums.iter().map(|sum| sum.own).sum::<u64>());
    let mut totals = vec![("instructions".to_owned(), own.into())];
    if let Some(whole) = whole.filter(|_| input.selection.filters_code()) {
        totals.insert(0, ("total_instructions".to_owned(), whole.into()));
    }
    Summary {
        totals,
        sections: vec![Section { primary: true, whole, ..section }],
        notes: Vec::new(),
    }
}

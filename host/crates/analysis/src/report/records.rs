//! The report of a table of records or calls, from the measures and views that it declares.

use hwtrace_capture::Result;
use hwtrace_engine::plugin::{Table, View};
use hwtrace_engine::{Input, Key, Query};
use hwtrace_plugin_api::{ColumnType, Role};

use super::findings::Findings;
use super::options::{ReportDetail, ReportOptions};
use crate::aggregate::{Grouping, Sort};
use crate::calls::{call_rows, calls_table};
use crate::key_list::with_usual_keys;
use crate::legend::{legend, units};
use crate::summary::{Section, Summary};

pub fn report<'a>(
    input: &'a Input<'a>,
    trace: usize,
    options: &ReportOptions,
) -> Result<Query<'a, Summary>> {
    let tables = &input.traces[trace].schema.tables;
    let main = input.traces[trace].table(options.table.as_deref())?;
    let (first, with_all_measures, has_keys) = sorted_view(&tables[main], options);
    let is_whole = !has_keys && options.detail != ReportDetail::MainTable;
    let joins = |table| options.table.is_none() && input.selection.suits(table);
    let mut views = vec![(first, Grouping::new(input, trace, main, &with_all_measures)?)];
    // The table of each of the views.
    let (mut owners, mut findings) = (vec![main], Vec::new());
    for (index, table) in
        tables.iter().enumerate().filter(|&(it, table)| is_whole && (it == main || joins(table)))
    {
        let group = |view| {
            let view = without_empty_keys(input, table, view);
            Grouping::new(input, trace, index, &view).map(|grouping| (view, grouping))
        };
        for view in table.views.iter().skip(usize::from(index == main && has_main_view(table))) {
            views.push(group(view)?);
            owners.push(index);
        }
        for view in &table.findings {
            let (view, grouping) = group(view)?;
            findings.push(Query::of(grouping).map(move |it| (index, Findings::new(&view, it))));
        }
    }
    let ReportOptions { limit, detail, omits_legend, .. } = *options;
    let query = |(view, grouping): (View, _)| {
        Query::of(grouping)
            .map(move |grouping| (View { limit: limit.or(view.limit), ..view }, grouping))
    };
    let both = Query::from_iter(views.into_iter().map(query)).and(Query::from_iter(findings));
    Ok(both.map(move |(views, findings)| {
        let Summary { mut totals, sections, mut notes } = summarise(views, detail);
        // A person gets the tables that say more about a culprit first, and a program a fixed order.
        let mut sections = Vec::from_iter(owners.into_iter().zip(sections));
        let blames = |table| findings.iter().any(|(own, it)| *own == table && it.has_culprit);
        sections
            .sort_by_key(|&(table, _)| detail != ReportDetail::RowsWithinLimits || !blames(table));
        let mut sections = Vec::from_iter(sections.into_iter().map(|(table, section)| Section {
            other_table: (table != main).then(|| tables[table].name.clone()),
            ..section
        }));
        let is_partial =
            input.selection.filters_rows() && findings.iter().any(|it| it.1.has_culprit);
        for (_, found) in findings {
            let is_new = |(name, _): &(String, _)| totals.iter().all(|(known, _)| known != name);
            totals.extend(Vec::from_iter(found.totals.into_iter().filter(is_new)));
            notes.extend(found.sentences);
        }
        notes.extend(
            is_partial.then(|| "Those counts are only of the rows that pass --where.".to_owned()),
        );
        if !omits_legend {
            let units = tables.iter().flat_map(|table| units(table, &table.measures));
            notes.extend(legend(&mut sections, units));
        }
        Summary { totals, sections, notes }
    }))
}

/// Leaves the keys that name devices out of a plugin's view, if the capture has none.
fn without_empty_keys(input: &Input<'_>, table: &Table, view: &View) -> View {
    let is_empty = |name: &str| {
        let key = Key::parse(name, table, "sort key");
        input.capture.pci_devices.is_empty()
            && matches!(key, Ok(Key::Derived(it)) if it.names_devices())
    };
    View {
        sort: view.sort.iter().filter(|name| !is_empty(name)).cloned().collect(),
        ..view.clone()
    }
}

/// The report of the table of calls.
pub fn report_calls<'a>(
    input: &'a Input<'a>,
    trace: usize,
    options: &ReportOptions,
) -> Result<Query<'a, Summary>> {
    let (table, detail) = (calls_table(input), options.detail);
    let (view, with_all_measures, _) = sorted_view(table, options);
    let view = View { limit: options.limit, ..view };
    let grouping = Grouping::of_flow(input, trace, table, &with_all_measures)?;
    Ok(call_rows(input, trace, options.source_names, grouping)?.map(move |(grouping, note)| {
        Summary { notes: vec![note], ..summarise(vec![(view, grouping)], detail) }
    }))
}

/// The main view as `--sort` changes it, the same with all the table's measures, and whether
/// `--sort` names any key.
fn sorted_view(table: &Table, options: &ReportOptions) -> (View, View, bool) {
    let Sort { keys: sort, ranks, measures } = Sort::new(&options.sort, table, &table.measures);
    let (mut view, has_keys) = (main_view(table), !sort.is_empty());
    if has_keys {
        let sort = with_usual_keys(&sort, &view.sort);
        view = View { sort, measures: view.measures, ..View::default() };
    }
    let with_all_measures = View { measures, ..view.clone() };
    if !view.measures.is_empty() {
        view.measures.extend(ranks);
    }
    (view, with_all_measures, has_keys)
}

/// The first view can be the main one only if it has no filter, since the totals come from it.
fn has_main_view(table: &Table) -> bool {
    table.views.first().is_some_and(|view| view.filter.is_empty())
}

fn main_view(table: &Table) -> View {
    if has_main_view(table) {
        return table.views[0].clone();
    }
    let first_enum =
        table.columns.iter().find(|column| column.kind == ColumnType::ENUM && !column.internal);
    let sort = match table.role(Role::CODE_ADDRESS) {
        Some(_) => ["comm", "dso", "symbol"].map(String::from).into(),
        None => vec![first_enum.map_or("cpu", |column| &column.name).to_owned()],
    };
    View { sort, ..View::default() }
}

/// The first view gives the totals and the main rows.
fn summarise(views: Vec<(View, Grouping<'_>)>, detail: ReportDetail) -> Summary {
    let totals = views[0].1.totals();
    let section = |(place, (view, grouping)): (usize, (View, Grouping<'_>))| Section {
        primary: place == 0,
        shown: view.measures,
        limit: view.limit,
        ..match view.limit.filter(|_| detail == ReportDetail::RowsWithinLimits) {
            Some(limit) => grouping.into_leaders(&view.title, limit),
            None => grouping.into_section(&view.title),
        }
    };
    let sections = views.into_iter().enumerate().map(section).collect();
    Summary { totals, sections, notes: Vec::new() }
}

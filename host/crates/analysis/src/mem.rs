//! What served the sampled loads and stores, and how long they took.

use hwtrace_capture::Result;
use hwtrace_engine::plugin::{Measure, View};
use hwtrace_engine::select::Filter;
use hwtrace_engine::{Input, Query, Value};
use hwtrace_plugin_api::{Aggregate, DataSource, Role};

use crate::accesses::Accesses;
use crate::aggregate::{Grouping, Sort, Subset};
use crate::legend::{legend, units};
use crate::report::ReportDetail;
use crate::summary::{Section, Summary};

#[derive(Clone, Debug, Default)]
pub struct MemOptions {
    /// The keys of a single table that replaces the usual ones. A measure among them ranks its rows.
    pub sort: Vec<String>,
    /// How many rows of each table text shows.
    pub limit: Option<usize>,
    pub detail: ReportDetail,
}

const HISTOGRAM: &str = "Latency histogram";
const HISTOGRAM_WIDTH: f64 = 40.0;
const DEFAULT_LIMIT: usize = 20;

/// The sections for these roles have few rows, so one grouping serves them all. They come first.
const SMALL: [Role; 2] = [Role::DATA_SOURCE, Role::LATENCY];

/// Each default section's title and keys, and the role that it needs.
const SECTIONS: [(&str, &[&str], Role); 9] = [
    ("By level", &["access", "level"], Role::DATA_SOURCE),
    ("By TLB outcome", &["tlb"], Role::DATA_SOURCE),
    (HISTOGRAM, &["latency_from"], Role::LATENCY),
    ("By code symbol", &["dso", "symbol"], Role::CODE_ADDRESS),
    ("By source line", &["dso", "srcline"], Role::CODE_ADDRESS),
    ("By data symbol", &["data_symbol"], Role::DATA_ADDRESS),
    ("By field", &["data_type", "data_field"], Role::DATA_ADDRESS),
    ("By page", &["pid", "page"], Role::DATA_ADDRESS),
    ("By NUMA node", &["node"], Role::PHYSICAL_ADDRESS),
];

pub fn mem<'a>(input: &'a Input<'a>, options: &MemOptions) -> Result<Query<'a, Summary>> {
    let accesses @ Accesses { trace, index, table, source } = Accesses::find(input, "mem")?;
    let measures = measures(accesses);
    let views = views(input, accesses, &measures, options);
    let is_small =
        |view: &&View| SECTIONS.iter().any(|it| it.0 == view.title && SMALL.contains(&it.2));
    let small = views.iter().take_while(is_small).count();
    let sort = views[..small].iter().flat_map(|view| view.sort.clone()).collect();
    let shared = (small > 0).then(|| View { sort, ..views[0].clone() });
    let grouping = |view| Grouping::measuring(input, trace, index, view, &measures);
    let groupings = Subset {
        filter: Filter::parse(&format!("present({})", table.columns[source].name), table)?,
        analyses: shared.iter().chain(&views[small..]).map(grouping).collect::<Result<_>>()?,
    };
    let detail = options.detail;
    Ok(Query::of(groupings).then(move |all, _| {
        let mut summary = summarise(input, views.split_at(small), detail, all.analyses)?;
        summary.notes = legend(&mut summary.sections, units(table, &measures));
        summary.notes.extend_from_slice(&input.traces[trace].schema.notes);
        Ok(summary)
    }))
}

/// The first view gives the totals and the main rows.
fn views(
    input: &Input<'_>,
    accesses: Accesses<'_>,
    measures: &[Measure],
    options: &MemOptions,
) -> Vec<View> {
    let Sort { keys, measures, .. } = Sort::new(&options.sort, accesses.table, measures);
    if !keys.is_empty() {
        return vec![View { sort: keys, measures, limit: options.limit, ..View::default() }];
    }
    let view = |(title, keys, _): (&str, &[&str], Role)| {
        let sort = keys.iter().map(|&key| key.to_owned()).collect();
        let view = View { title: title.to_owned(), sort, ..View::default() };
        match title {
            HISTOGRAM => View { measures: vec!["records".to_owned()], ..view },
            _ => View {
                measures: measures.clone(),
                limit: options.limit.or(Some(DEFAULT_LIMIT)),
                ..view
            },
        }
    };
    let knows_nodes =
        input.capture.perf().is_some_and(|perf| !perf.features().memory_topology.nodes.is_empty());
    let applies = |role| {
        accesses.table.role(role).is_some() && (role != Role::PHYSICAL_ADDRESS || knows_nodes)
    };
    SECTIONS.into_iter().filter(|&(.., role)| applies(role)).map(view).collect()
}

/// Total latency comes first where there is one, so it ranks the rows, as in perf.
fn measures(Accesses { table, source, .. }: Accesses<'_>) -> Vec<Measure> {
    let latency = table.role(Role::LATENCY).map(|column| &table.columns[column].name);
    let of_latency = |name: &str, aggregate| {
        Some(Measure {
            name: name.to_owned(),
            aggregate,
            argument: latency?.clone(),
            filter: String::new(),
        })
    };
    let count = |name: &str, filter| {
        Some(Measure {
            name: name.to_owned(),
            aggregate: Aggregate::COUNT,
            argument: String::new(),
            filter,
        })
    };
    let having = |part: DataSource| format!("{} has {}", table.columns[source].name, part.0);
    let measures = [
        of_latency("latency", Aggregate::SUM),
        count("records", String::new()),
        count("loads", having(DataSource::LOAD)),
        count("stores", having(DataSource::STORE)),
        of_latency("mean_latency", Aggregate::MEAN),
        of_latency("p50", Aggregate::P50),
        of_latency("p90", Aggregate::P90),
        of_latency("p99", Aggregate::P99),
        of_latency("max", Aggregate::MAX),
    ];
    measures.into_iter().flatten().collect()
}

/// The first grouping serves all the `small` views, if there are any.
fn summarise(
    input: &Input<'_>,
    (small, others): (&[View], &[View]),
    detail: ReportDetail,
    mut groupings: Vec<Grouping<'_>>,
) -> Result<Summary> {
    let totals = groupings[0].totals();
    let regrouped = |view: &View| {
        let lacks_shares = !groupings[0].adds_up() && view.title != HISTOGRAM;
        let section = Section { limit: view.limit, lacks_shares, ..groupings[0].regrouped(view) };
        if view.title == HISTOGRAM { into_histogram(section) } else { section }
    };
    let mut sections = Vec::from_iter(small.iter().map(regrouped));
    let section = |(view, grouping): (&View, Grouping<'_>)| {
        let wanted = view.limit.filter(|_| detail == ReportDetail::RowsWithinLimits);
        Section {
            limit: view.limit,
            ..grouping.into_leaders(&view.title, wanted.unwrap_or(usize::MAX))
        }
    };
    sections.extend(others.iter().zip(groupings.drain(small.len().min(1)..)).map(section));
    if sections[0].rows.is_empty() {
        return Err(Accesses::none_found(input));
    }
    sections[0].primary = true;
    Ok(Summary { totals, sections, notes: Vec::new() })
}

/// Puts rows of a latency and a count in order of latency, and draws a bar for each.
fn into_histogram(mut section: Section) -> Section {
    let count = |row: &[Value]| row[1].quantity().unwrap_or_default();
    let tallest = section.rows.first().map_or(1.0, |row| count(row));
    for row in &mut section.rows {
        let bar = "#".repeat((count(row) / tallest * HISTOGRAM_WIDTH).ceil() as usize);
        row.push(bar.as_str().into());
    }
    section.rows.sort_unstable();
    section.measures.push("bar".to_owned());
    section
}

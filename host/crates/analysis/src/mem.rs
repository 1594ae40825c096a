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
    let grouping = |view| Grouping::measuring(input, trace, index, view, &measures);
    let groupings = Subset {
        filter: Filter::parse(&format!("present({})", table.columns[source].name), table)?,
        analyses: views.iter().map(grouping).collect::<Result<_>>()?,
    };
    let detail = options.detail;
    Ok(Query::of(groupings).then(move |all, _| {
        let mut summary = summarise(input, &views, detail, all.analyses)?;
        summary.notes = legend(&summary.sections, units(table, &measures));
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

fn summarise(
    input: &Input<'_>,
    views: &[View],
    detail: ReportDetail,
    groupings: Vec<Grouping<'_>>,
) -> Result<Summary> {
    let totals = groupings[0].totals();
    let section = |(view, grouping): (&View, Grouping<'_>)| {
        let wanted = view.limit.filter(|_| detail == ReportDetail::RowsWithinLimits);
        let section = grouping.into_leaders(&view.title, wanted.unwrap_or(usize::MAX));
        let section = Section { limit: view.limit, ..section };
        if view.title == HISTOGRAM { into_histogram(section) } else { section }
    };
    let mut sections: Vec<_> = views.iter().zip(groupings).map(section).collect();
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

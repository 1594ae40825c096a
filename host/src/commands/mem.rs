//! `hwtrace mem`: what served the sampled loads and stores, and how long they took.

use clap::Args;
use hwtrace_plugin_api::{Aggregate, DataSource, Role};

use super::accesses::Accesses;
use super::summary::{Summarise, SummaryCommand, summary_formats};
use crate::Result;
use crate::cli::{Action, Command};
use crate::engine::{AnyAnalysis, Health, Input};
use crate::job::Start;
use crate::plugin::{Measure, View};
use crate::query::{Filter, Grouping, Sort, Subset};
use crate::table::{Section, Summary, Value};

inventory::submit!(Command {
    name: Mem::NAME,
    rank: 40,
    about: "Show what served the sampled loads and stores, and how long they took",
    examples: "hwtrace mem -i perf.data --symfs ./sysroot\n\
               hwtrace mem --sort symbol,data_symbol,level --format csv",
    flags: Settings::augment_args,
    action: Action::Decode { default_format: Some("text") },
});

summary_formats!(Mem<'_>);

#[derive(Clone, Debug, Args)]
struct Settings {
    /// Group by these alone: access, level, snoop, tlb, data_symbol, page, cacheline, node,
    /// latency_from, or any key of `report`; a measure, such as p99, ranks the rows
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',')]
    sort: Vec<String>,
    /// Show at most this many rows of each table in text [default: 20, or all with --sort]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// perf's word for what this command does anyway
    #[arg(hide = true, value_parser = ["report"])]
    action: Option<String>,
    /// Accepted as in perf; the report is always plain
    #[arg(long)]
    stdio: bool,
}

const HISTOGRAM: &str = "Latency histogram";
const HISTOGRAM_WIDTH: f64 = 40.0;
const DEFAULT_LIMIT: usize = 20;

/// Each default section's title and keys, and the role that it needs.
const SECTIONS: [(&str, &[&str], Role); 8] = [
    ("By level", &["access", "level"], Role::DATA_SOURCE),
    ("By TLB outcome", &["tlb"], Role::DATA_SOURCE),
    (HISTOGRAM, &["latency_from"], Role::LATENCY),
    ("By code symbol", &["dso", "symbol"], Role::CODE_ADDRESS),
    ("By source line", &["dso", "srcline"], Role::CODE_ADDRESS),
    ("By data symbol", &["data_symbol"], Role::DATA_ADDRESS),
    ("By page", &["pid", "page"], Role::DATA_ADDRESS),
    ("By NUMA node", &["node"], Role::PHYSICAL_ADDRESS),
];

struct Mem<'a> {
    input: &'a Input<'a>,
    trace: usize,
    /// The first gives the totals and the main rows.
    views: Vec<View>,
    groupings: Subset<Grouping<'a>>,
}

impl SummaryCommand for Mem<'_> {
    const NAME: &'static str = "mem";

    fn start<'a>(start: Start<'a, '_>) -> Result<Box<dyn Summarise<'a> + 'a>> {
        let (input, accesses) = (start.input, Accesses::find(start.input, Self::NAME)?);
        let Accesses { trace, index, table, source } = accesses;
        let measures = measures(accesses);
        let views = views(input, accesses, &measures, &start.settings()?);
        let grouping = |view| Grouping::measuring(input, trace, index, view, &measures);
        let groupings = Subset {
            filter: Filter::parse(&format!("present({})", table.columns[source].name), table)?,
            analyses: views.iter().map(grouping).collect::<Result<_>>()?,
        };
        Ok(Box::new(Mem { input, trace, views, groupings }))
    }
}

fn views(
    input: &Input<'_>,
    accesses: Accesses<'_>,
    measures: &[Measure],
    settings: &Settings,
) -> Vec<View> {
    let Sort { keys, measures, .. } = Sort::new(&settings.sort, accesses.table, measures);
    if !keys.is_empty() {
        return vec![View { sort: keys, measures, limit: settings.limit, ..View::default() }];
    }
    let view = |(title, keys, _): (&str, &[&str], Role)| {
        let sort = keys.iter().map(|&key| key.to_owned()).collect();
        let view = View { title: title.to_owned(), sort, ..View::default() };
        match title {
            HISTOGRAM => View { measures: vec!["records".to_owned()], ..view },
            _ => View {
                measures: measures.clone(),
                limit: settings.limit.or(Some(DEFAULT_LIMIT)),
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

impl<'a> Summarise<'a> for Mem<'a> {
    fn analyses(&mut self) -> Vec<&mut dyn AnyAnalysis<'a>> {
        vec![&mut self.groupings]
    }

    fn summarise(self: Box<Self>, _: &Health) -> Result<Summary> {
        let totals = self.groupings.analyses[0].totals();
        let section = |(view, grouping): (&View, Grouping<'_>)| {
            let section = Section { limit: view.limit, ..grouping.into_section(&view.title) };
            if view.title == HISTOGRAM { into_histogram(section) } else { section }
        };
        let mut sections: Vec<_> =
            self.views.iter().zip(self.groupings.analyses).map(section).collect();
        if sections[0].rows.is_empty() {
            return Err(Accesses::none_found(self.input));
        }
        sections[0].primary = true;
        let notes = self.input.traces[self.trace].schema.notes.clone();
        Ok(Summary { totals, sections, notes })
    }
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

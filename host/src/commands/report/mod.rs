//! `hwtrace report`: where the instructions, latency or traffic went.

mod children;
mod flow;
mod html;
mod records;
mod samples;

use clap::Args;

use super::summary::{Summarise, SummaryCommand, summary_formats};
use crate::cli::{Action, Command};
use crate::engine::{AnyAnalysis, Health, Input};
use crate::job::Start;
use crate::query::PlaceKey;
use crate::table::Summary;
use crate::{Error, Result};

inventory::submit!(Command {
    name: Report::NAME,
    rank: 10,
    about: "Show where the instructions, latency or traffic went, counted exactly",
    examples: "hwtrace report -i perf.data --symfs ./sysroot\n\
               hwtrace report --sort dso,srcline --format json -o hot.json\n\
               hwtrace report --demo -o report.html",
    flags: Settings::augment_args,
    action: Action::Decode { default_format: Some("text") },
});

summary_formats!(Report<'_>);

#[derive(Clone, Debug, Default, Args)]
pub struct Settings {
    /// Group by these: comm, pid, tid, cpu, mode, dso, symbol, srcfile, srcline, ip, or any column; a measure of records ranks the rows
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',')]
    pub sort: Vec<String>,
    /// Add each function's instructions with those of all that it calls, and its calls
    #[arg(long, conflicts_with = "table")]
    pub children: bool,
    /// Report on this table of records, instead of the plugin's main one
    #[arg(long, value_name = "NAME")]
    pub table: Option<String>,
    /// Show at most this many rows of each table in text and HTML
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// List the packets instead, as `dump` does
    #[arg(short = 'D', long)]
    pub dump_raw_trace: bool,
    /// Accepted as in perf; the report is always plain
    #[arg(long)]
    pub stdio: bool,
    /// Accepted as in perf; counts are always shown
    #[arg(short = 'n', long, hide = true)]
    pub show_nr_samples: bool,
    /// Accepted as in perf; a capture may belong to anyone
    #[arg(short, long, hide = true)]
    pub force: bool,
    /// Accepted as in perf; it is the default
    #[arg(long, hide = true, conflicts_with = "children")]
    pub no_children: bool,
    #[arg(skip)]
    pub extent: Extent,
}

/// What a format holds of a report. The rest is not worked out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Extent {
    #[default]
    Everything,
    RowsWithinLimits,
    MainTable,
}

impl Settings {
    /// The keys of a report on code.
    fn place_keys(&self) -> Result<Vec<PlaceKey>> {
        let mut keys = Vec::new();
        if self.sort.first().is_none_or(|first| first.starts_with('+')) {
            keys.extend([PlaceKey::Comm, PlaceKey::Dso, PlaceKey::Symbol]);
        }
        for name in &self.sort {
            let key = PlaceKey::parse(name.trim().trim_start_matches('+'))?;
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        Ok(keys)
    }
}

/// The reports of all the traces in a capture.
pub struct Report<'a> {
    input: &'a Input<'a>,
    parts: Vec<Box<dyn Summarise<'a> + 'a>>,
    limit: Option<usize>,
}

impl<'a> Report<'a> {
    pub fn new(input: &'a Input<'a>, settings: &Settings) -> Result<Self> {
        if settings.children && input.flow_trace().is_none() {
            let (path, pmu) = (input.capture.path.display(), input.traces[0].name());
            return Err(Error::Input(format!(
                "--children needs an instruction trace, and {path} holds {pmu} records"
            )));
        }
        let part = |trace: usize| -> Result<Box<dyn Summarise<'a> + 'a>> {
            if input.traces[trace].has_flow() && settings.children {
                Ok(Box::new(children::ChildrenReport::new(input, trace, settings)?))
            } else if input.traces[trace].has_flow() && settings.table.is_none() {
                Ok(Box::new(flow::FlowReport::new(input, trace, settings)?))
            } else {
                Ok(Box::new(records::RecordsReport::new(input, trace, settings)?))
            }
        };
        let parts = (0..input.traces.len()).map(part).collect::<Result<_>>()?;
        Ok(Self { input, parts, limit: settings.limit })
    }
}

impl SummaryCommand for Report<'_> {
    const NAME: &'static str = "report";

    fn start<'a>(start: Start<'a, '_>) -> Result<Box<dyn Summarise<'a> + 'a>> {
        let format = start.spec.formatter.format;
        let extent = match format {
            "text" => Extent::RowsWithinLimits,
            "csv" => Extent::MainTable,
            _ => Extent::Everything,
        };
        let settings = Settings { extent, ..start.settings()? };
        if settings.limit.is_some() && ["json", "csv"].contains(&format) {
            start.input.note(format!("{format} holds every row; --limit is for text and html"));
        }
        Ok(match start.itrace() {
            Some(itrace) => Box::new(samples::SampleReport::new(start.input, itrace, &settings)?),
            None => Box::new(Report::new(start.input, &settings)?),
        })
    }
}

impl<'a> Summarise<'a> for Report<'a> {
    fn analyses(&mut self) -> Vec<&mut dyn AnyAnalysis<'a>> {
        self.parts.iter_mut().flat_map(|part| part.analyses()).collect()
    }

    fn summarise(self: Box<Self>, health: &Health) -> Result<Summary> {
        let mut whole = Summary::default();
        for (part, trace) in self.parts.into_iter().zip(&self.input.traces) {
            let Summary { totals, sections, notes } = part.summarise(health)?;
            for (name, value) in totals {
                let is_taken = whole.totals.iter().any(|(taken, _)| *taken == name);
                whole.totals.push((
                    if is_taken { format!("{}.{name}", trace.name()) } else { name },
                    value,
                ));
            }
            whole.sections.extend(sections);
            whole.notes.extend(notes.into_iter().chain(trace.schema.notes.iter().cloned()));
        }
        if whole.sections.iter().all(|section| section.rows.is_empty()) {
            return Err(self.input.nothing_selected());
        }
        whole.sections.iter_mut().for_each(|section| section.limit = self.limit.or(section.limit));
        Ok(whole)
    }
}

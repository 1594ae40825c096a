//! `hwtrace info`: what a capture holds, how much of it decodes, and why the rest does not.

use super::summary::{Summarise, SummaryCommand, summary_formats};
use crate::Result;
use crate::cli::{Action, Command};
use crate::engine::{AnyAnalysis, Health, Input, OpenTrace, Stream, TraceHealth};
use crate::job::{Start, Stated};
use crate::perf::PerfFile;
use crate::plugin::{Column, Source, Table};
use crate::query::{Findings, Survey};
use crate::table::{Section, Summary, Value};
use crate::text::seconds;

inventory::submit!(Command {
    name: Info::NAME,
    rank: 20,
    about: "Show what a capture holds, how much of it decodes, and how to fix the rest",
    examples: "hwtrace info -i perf.data --symfs ./sysroot\nhwtrace info --fields",
    flags: <Settings as clap::Args>::augment_args,
    action: Action::Decode { default_format: Some("text") },
});

summary_formats!(Info<'_>);

#[derive(Default, clap::Args)]
pub struct Settings {
    /// Also list each table's columns, for --where, --sort and export
    #[arg(long)]
    pub fields: bool,
}

pub struct Info<'a> {
    input: &'a Input<'a>,
    settings: Settings,
    surveys: Vec<Survey<'a>>,
}

impl<'a> Info<'a> {
    pub fn new(input: &'a Input<'a>, settings: Settings) -> Self {
        Self {
            input,
            settings,
            surveys: (0..input.traces.len()).map(|trace| Survey::new(input, trace)).collect(),
        }
    }

    /// Counts these tables, one for each trace, instead of the plugins' main ones.
    #[must_use]
    pub fn counting(mut self, tables: &[usize]) -> Self {
        self.surveys.iter_mut().zip(tables).for_each(|(survey, &table)| survey.table = table);
        self
    }
}

impl SummaryCommand for Info<'_> {
    const NAME: &'static str = "info";
    const NEEDS_DECODED_TRACE: bool = false;
    const STATES: Stated = Stated::NotesAndLosses;

    fn start<'a>(start: Start<'a, '_>) -> Result<Box<dyn Summarise<'a> + 'a>> {
        Ok(Box::new(Info::new(start.input, start.settings()?)))
    }
}

impl<'a> Summarise<'a> for Info<'a> {
    fn analyses(&mut self) -> Vec<&mut dyn AnyAnalysis<'a>> {
        self.surveys.iter_mut().map(|survey| survey as _).collect()
    }

    fn summarise(self: Box<Self>, health: &Health) -> Result<Summary> {
        let capture = self.input.capture;
        let mut summary = Summary { notes: capture.damage.clone(), ..Summary::default() };
        summary.sections.extend(capture.perf().map(recording));
        for ((trace, survey), health) in
            self.input.traces.iter().zip(&self.surveys).zip(&health.traces)
        {
            let (total, item) = (survey.total(), item_name(trace, survey.stream()));
            summary.totals.push((item.to_owned(), total.items.into()));
            summary.notes.extend(trace.schema.notes.iter().cloned());
            summary.sections.extend([
                configuration(trace, &total),
                sources(trace, survey, item),
                losses(trace, health),
            ]);
            summary
                .sections
                .extend(trace.schema.tables.iter().filter(|_| self.settings.fields).map(fields));
        }
        let bytes: u64 = self.input.traces.iter().map(OpenTrace::bytes).sum();
        summary.totals.push(("trace_bytes".to_owned(), bytes.into()));
        // No share of the whole is known where the trace has gaps.
        let decoded = health.decoded_percent().map(|percent| Value::percent(percent / 100.0));
        summary.totals.push(("decoded".to_owned(), decoded.unwrap_or(Value::Absent)));
        let gaps: u64 = health.traces.iter().map(TraceHealth::gaps).sum();
        summary.totals.extend((gaps > 0).then(|| ("gaps".to_owned(), gaps.into())));
        Ok(summary)
    }
}

fn item_name<'t>(trace: &'t OpenTrace<'_>, stream: Stream) -> &'t str {
    match stream {
        Stream::Flow => "instructions",
        Stream::Table(table) => trace.schema.tables[table].count_name(),
        Stream::Packets => "packets",
    }
}

fn section(
    title: &str,
    keys: &[&str],
    measures: &[&str],
    rows: impl Iterator<Item = Vec<Value>>,
) -> Section {
    let names = |names: &[&str]| names.iter().copied().map(String::from).collect();
    Section {
        title: title.to_owned(),
        keys: names(keys),
        measures: names(measures),
        rows: rows.collect(),
        ..Section::default()
    }
}

fn facts<'f>(title: &str, facts: impl IntoIterator<Item = (&'f str, String)>) -> Section {
    let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
    section(
        title,
        &["fact", "value"],
        &[],
        known.map(|(name, value)| vec![name.into(), value.as_str().into()]),
    )
}

fn recording(perf: &PerfFile) -> Section {
    let features = perf.features();
    facts(
        "Recording",
        [
            ("host", features.hostname.clone()),
            ("kernel", features.os_release.clone()),
            ("architecture", features.arch.clone()),
            ("CPU ID", features.cpuid.clone()),
            ("CPUs online", features.cpus_online.map(|cpus| cpus.to_string()).unwrap_or_default()),
            ("recorder", features.version.clone()),
            ("command", features.cmdline.join(" ")),
        ],
    )
}

fn configuration(trace: &OpenTrace<'_>, total: &Findings) -> Section {
    let plugin = trace.plugin;
    let span = total.span.as_ref().filter(|_| trace.has_own_times()).map(|span| {
        let [first, last, len] =
            [*span.start(), *span.end(), span.end() - span.start()].map(seconds);
        format!("{first} to {last} ({len} s)")
    });
    let if_any = |count: u64| if count == 0 { String::new() } else { count.to_string() };
    let tables: Vec<_> = trace.schema.tables.iter().map(|table| table.name.as_str()).collect();
    let own = [
        ("PMU", trace.name().to_owned()),
        ("plugin", format!("{} {} ({})", plugin.name, plugin.version, plugin.origin)),
        ("bytes", trace.bytes().to_string()),
        ("AUX records", trace.chunks.len().to_string()),
        (
            "span",
            span.unwrap_or_else(|| {
                "unknown: the trace has no timestamps on perf's clock".to_owned()
            }),
        ),
        ("exceptions", if_any(total.exceptions)),
        ("instructions with no path", if_any(total.untraced)),
        ("tables", tables.join(", ")),
    ];
    let plugins = trace.schema.facts.iter().map(|(name, value)| (name.as_str(), value.clone()));
    facts(&format!("{} trace", trace.name()), own.into_iter().chain(plugins))
}

fn sources(trace: &OpenTrace<'_>, survey: &Survey<'_>, item: &str) -> Section {
    let row = |(source, found): (&Source, &Findings)| {
        let cpu = source.cpu.map_or(Value::Absent, |cpu| u64::from(cpu).into());
        let trace_id = source.trace_id.map_or(Value::Absent, |id| Value::Hex(id.into()));
        vec![cpu, trace_id, source.name.as_str().into(), found.items.into()]
    };
    let rows = trace.schema.sources.iter().zip(&survey.sources).map(row);
    Section {
        primary: true,
        ..section(
            &format!("{} sources", trace.name()),
            &["cpu", "trace_id", "source"],
            &[item],
            rows,
        )
    }
}

fn losses(trace: &OpenTrace<'_>, health: &TraceHealth) -> Section {
    let rows = health.losses.iter().map(|loss| {
        let (kind, reason) = (loss.kind.into(), loss.reason.as_str().into());
        let share = loss.percent.map_or(Value::Absent, |percent| Value::percent(percent / 100.0));
        vec![
            kind,
            reason,
            share,
            loss.bytes.into(),
            loss.count.into(),
            Value::Hex(loss.first_offset),
        ]
    });
    let title = format!("{} trace that did not decode", trace.name());
    section(&title, &["kind", "reason"], &["of_trace", "bytes", "times", "first_offset"], rows)
}

fn fields(table: &Table) -> Section {
    let row = |column: &Column| {
        let labels: Vec<_> = column.labels.iter().map(|(_, label)| &**label).collect();
        let meaning = if labels.is_empty() {
            column.help.clone()
        } else {
            format!("{}: {}", column.help, labels.join(", "))
        };
        vec![column.name.as_str().into(), meaning.as_str().into()]
    };
    let rows = table.columns.iter().filter(|column| !column.internal).map(row);
    section(&format!("Columns of table {}", table.name), &["column", "meaning"], &[], rows)
}

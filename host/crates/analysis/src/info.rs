//! What a capture holds, how much of it decodes, and why the rest does not.

use hwtrace_capture::perf::PerfFile;
use hwtrace_capture::text::seconds;
use hwtrace_capture::{AuxTrace, CaptureFile};
use hwtrace_engine::plugin::{Column, Source, Table};
use hwtrace_engine::{Health, Input, Key, OpenTrace, Query, Stream, TraceHealth, Value};

use crate::aggregate::{SourceStats, Survey};
use crate::summary::{Section, Summary};

/// How much of a trace is shown if nothing decodes it.
const FIRST_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, Default)]
pub struct InfoOptions {
    /// Whether to list each table's columns too.
    pub fields: bool,
}

/// Counts the rows of `tables`, which has an index for each trace, or else of the plugins' main ones.
pub fn info<'a>(
    input: &'a Input<'a>,
    options: InfoOptions,
    tables: &[usize],
) -> Query<'a, Summary> {
    let of_trace = |(index, trace): (usize, &OpenTrace<'_>)| {
        let table = tables.get(index).copied().unwrap_or(0);
        let has_both = trace.has_flow() && !trace.schema.tables.is_empty();
        let streams = [Some(trace.main_stream(table)), has_both.then_some(Stream::Table(table))];
        Query::from_iter(streams.into_iter().flatten().map(|stream| {
            let mut survey = Survey::new(input, index);
            survey.stream = stream;
            Query::of(survey)
        }))
    };
    let surveys: Query<'_, _> = input.traces.iter().enumerate().map(of_trace).collect();
    surveys.then(move |surveys, health| Ok(summarise(input, options, &surveys, health)))
}

/// What can be said of a capture that no plugin decodes: all that a plugin would be given.
pub fn info_without_plugins(capture: &CaptureFile) -> Summary {
    let describe = |trace: &AuxTrace| {
        let chunks = capture.chunks(trace);
        let lent = capture.trace(trace, &chunks, &[]);
        let hex =
            |words: &[u64]| Vec::from_iter(words.iter().map(|it| format!("{it:#x}"))).join(" ");
        let first = chunks.iter().flat_map(|chunk| chunk.data.iter()).take(FIRST_BYTES);
        let own = [
            ("PMU", trace.pmu.clone()),
            ("plugin", "none".to_owned()),
            ("info type", trace.info_type.map(|it| it.to_string()).unwrap_or_default()),
            ("info words", hex(&lent.info_words())),
            ("config words", hex(&Vec::from_iter((0..).map_while(|it| lent.config(it))))),
            ("bytes", trace.size().to_string()),
            ("AUX buffers", hwtrace_plugin_api::queues(&chunks).count().to_string()),
            ("AUX records", chunks.len().to_string()),
            ("first bytes", Vec::from_iter(first.map(|byte| format!("{byte:02x}"))).join(" ")),
        ];
        let name = if trace.pmu.is_empty() { "AUX" } else { &trace.pmu };
        Section { primary: true, ..facts(&format!("{name} trace"), own) }
    };
    let bytes: u64 = capture.traces.iter().map(AuxTrace::size).sum();
    let recording = capture.perf().map(recording).filter(|section| !section.rows.is_empty());
    Summary {
        totals: vec![("trace_bytes".to_owned(), bytes.into())],
        sections: recording.into_iter().chain(capture.traces.iter().map(describe)).collect(),
        notes: capture.damage.clone(),
    }
}

fn summarise(
    input: &Input<'_>,
    options: InfoOptions,
    surveys: &[Vec<Survey<'_>>],
    health: &Health,
) -> Summary {
    let capture = input.capture;
    let mut summary = Summary { notes: capture.damage.clone(), ..Summary::default() };
    summary.sections.extend(capture.perf().map(recording));
    for ((trace, surveys), health) in input.traces.iter().zip(surveys).zip(&health.traces) {
        let total = |it: &Survey<'_>| (item_name(trace, it.stream).into(), it.total().items.into());
        summary.totals.extend(surveys.iter().map(total));
        summary.notes.extend(trace.schema.notes.iter().cloned());
        summary.sections.extend([
            configuration(trace, &surveys[0].total()),
            sources(trace, surveys),
            losses(trace, health),
        ]);
        summary.sections.extend(trace.schema.tables.iter().filter(|_| options.fields).map(fields));
    }
    let bytes: u64 = input.traces.iter().map(OpenTrace::bytes).sum();
    summary.totals.push(("trace_bytes".to_owned(), bytes.into()));
    // A gap has no known size, so a trace with gaps has no decoded percentage.
    let decoded = health.decoded_percent().map(|percent| Value::percent(percent / 100.0));
    summary.totals.push(("decoded".to_owned(), decoded.unwrap_or(Value::Absent)));
    let gaps: u64 = health.traces.iter().map(TraceHealth::gaps).sum();
    summary.totals.extend((gaps > 0).then(|| ("gaps".to_owned(), gaps.into())));
    summary
}

fn item_name<'t>(trace: &'t OpenTrace<'_>, stream: Stream) -> &'t str {
    match stream {
        Stream::Flow => "instructions",
        Stream::Table(table) => trace.schema.tables[table].count_name(),
        Stream::Packets => "packets",
    }
}

fn facts<'f>(title: &str, facts: impl IntoIterator<Item = (&'f str, String)>) -> Section {
    let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
    Section::new(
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

fn configuration(trace: &OpenTrace<'_>, total: &SourceStats) -> Section {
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

fn sources(trace: &OpenTrace<'_>, surveys: &[Survey<'_>]) -> Section {
    let row = |(index, source): (usize, &Source)| {
        let cpu = source.cpu.map_or(Value::Absent, |cpu| u64::from(cpu).into());
        let trace_id = source.trace_id.map_or(Value::Absent, |id| Value::Hex(id.into()));
        let counts = surveys.iter().map(|survey| survey.sources[index].items.into());
        [cpu, trace_id, source.name.as_str().into()].into_iter().chain(counts).collect()
    };
    let rows = trace.schema.sources.iter().enumerate().map(row);
    let items = Vec::from_iter(surveys.iter().map(|survey| item_name(trace, survey.stream)));
    Section {
        primary: true,
        ..Section::new(
            &format!("{} sources", trace.name()),
            &["cpu", "trace_id", "source"],
            &items,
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
    Section::new(&title, &["kind", "reason"], &["of_trace", "bytes", "times", "first_offset"], rows)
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
    let derived = Key::derived(table).map(|column| vec![column.name().into(), column.help.into()]);
    let rows = table.columns.iter().filter(|column| !column.internal).map(row).chain(derived);
    Section::new(&format!("Columns of table {}", table.name), &["column", "meaning"], &[], rows)
}

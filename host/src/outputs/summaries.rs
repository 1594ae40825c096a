//! The commands that sum a capture up.

use std::str::FromStr;

use clap::builder::{PathBufValueParser as Path, PossibleValuesParser, StringValueParser as Text};
use clap::{Arg, arg};
use hwtrace_api::SummaryFormat::{self, Csv, Json};
use hwtrace_api::text::duration;
use hwtrace_api::{C2cOptions, CallGraphOptions, Content, Question};

use super::command::{Format, OutputCommand, OutputSettings, force};
use crate::flags::{Flag, job::percent, list, repeated};

const TEXT: &str = "Tables for a terminal";
const JSON: &str = "One object with totals, rows and problems";
const CSV: &str = "The main table";

pub static REPORT: OutputCommand = OutputCommand {
    name: "report",
    about: "Show where the instructions, latency or traffic went, counted exactly",
    examples: "hwtrace report -i perf.data --symfs ./sysroot\n\
               hwtrace report --sort dso,srcline --format json -o hot.json\n\
               hwtrace report --demo --tui\n\
               hwtrace report --demo -o report.html",
    own_flags: report_flags,
    formats: &[
        Format::new("csv", CSV, |it| Content::Summary(Question::Report(it.report), Csv)),
        Format::new(
            "html",
            "One page that works offline, with tables, charts and a flame graph",
            |it| Content::Html(it.report),
        ),
        Format::new("json", JSON, |it| Content::Summary(Question::Report(it.report), Json))
            .taking(&["call-graph"]),
        Format::text(TEXT, |it| Content::Summary(Question::Report(it.report), SummaryFormat::Text))
            .taking(&["call-graph"]),
    ],
    default_format: Some("text"),
};

/// The flags that say how `report` and `diff` group their rows.
pub(super) fn grouping_flags() -> Vec<Flag<OutputSettings>> {
    vec![
        Flag::new(
            list(arg!(-s --sort <KEYS> "Group by these: comm, pid, tid, cpu, mode, dso, symbol, caller, caller_dso, srcfile, srcline, ip, time, or any column; a measure of records ranks the rows")),
            Text::new(),
            |it, key| it.report.sort.push(key),
        ),
        Flag::switch(
            arg!(--children "Add each function's instructions with those of all that it calls, and its calls")
                .conflicts_with("table"),
            |it| it.report.children = true,
        ),
        Flag::new(
            arg!(--table <NAME> "Report on calls, or on this table of records, instead of the flow or the plugin's main table"),
            Text::new(),
            |it, name| it.report.table = Some(name),
        ),
        Flag::new(
            arg!(--limit <N> "Show at most this many rows of each table in text and HTML"),
            usize::from_str,
            |it, rows| it.report.limit = Some(rows),
        ),
    ]
}

fn report_flags() -> Vec<Flag<OutputSettings>> {
    let mut flags = grouping_flags();
    flags.extend([
        Flag::<OutputSettings>::new(
            arg!(-g --"call-graph" [OPTIONS] "Draw each row's callers, or with --children its callees; as in perf, `callee`, `caller` and a least percentage may follow")
                .default_missing_value("graph")
                .conflicts_with("table"),
            CallGraphOptions::parse,
            |it, graph| it.report.call_graph = graph,
        ),
        Flag::new(
            arg!(--"percent-limit" <PERCENT> "Leave out the rows, and the branches of call graphs, whose share is below this"),
            percent,
            |it, percent| it.report.percent_limit = Some(percent),
        ),
        Flag::new(
            arg!(--"time-quantum" <TIME> "The interval of the key `time`, such as 10us; `--sort time:10us` says the same [default: 100ms]"),
            duration,
            |it, interval| it.report.time_quantum = Some(interval),
        ),
        // With this flag, `dump` runs instead.
        Flag::ignored(arg!(-D --"dump-raw-trace" "List the packets instead, as `dump` does")),
        Flag::ignored(stdio()),
        Flag::ignored(arg!(-n --"show-nr-samples" "Accepted as in perf; counts are always shown").hide(true)),
        Flag::ignored(
            force().hide(true),
        ),
        Flag::ignored(arg!(--"no-children").hide(true).conflicts_with("children")),
    ]);
    flags
}

pub static INFO: OutputCommand = OutputCommand {
    name: "info",
    about: "Show what a capture holds, how much of it decodes, and how to fix the rest",
    examples: "hwtrace info -i perf.data --symfs ./sysroot\nhwtrace info --fields",
    own_flags: || {
        let fields =
            arg!(--fields "Also list each table's columns, for --where, --sort and export");
        vec![Flag::switch(fields, |it| it.info.fields = true)]
    },
    formats: &[
        Format::new("csv", CSV, |it| Content::Summary(Question::Info(it.info), Csv)),
        Format::new("json", JSON, |it| Content::Summary(Question::Info(it.info), Json)),
        Format::text(TEXT, |it| Content::Summary(Question::Info(it.info), SummaryFormat::Text)),
    ],
    default_format: Some("text"),
};

pub static MEM: OutputCommand = OutputCommand {
    name: "mem",
    about: "Show what served the sampled loads and stores, and how long they took",
    examples: "hwtrace mem -i perf.data --symfs ./sysroot\n\
               hwtrace mem --sort data_type,data_field,level --format csv",
    own_flags: mem_flags,
    formats: &[
        Format::new("csv", CSV, |it| Content::Summary(Question::Mem(it.mem), Csv)),
        Format::new("json", JSON, |it| Content::Summary(Question::Mem(it.mem), Json)),
        Format::text(TEXT, |it| Content::Summary(Question::Mem(it.mem), SummaryFormat::Text)),
    ],
    default_format: Some("text"),
};

fn mem_flags() -> Vec<Flag<OutputSettings>> {
    vec![
        Flag::new(
            list(
                arg!(-s --sort <KEYS> "Group by these alone: access, level, snoop, tlb, data_type, data_field, data_symbol, page, cacheline, node, latency_from, or any key of `report`; a measure, such as p99, ranks the rows"),
            ),
            Text::new(),
            |it, key| it.mem.sort.push(key),
        ),
        Flag::new(
            arg!(--limit <N> "Show at most this many rows of each table in text [default: 20, or all with --sort]"),
            usize::from_str,
            |it, rows| it.mem.limit = Some(rows),
        ),
        Flag::ignored(perf_action()),
        Flag::ignored(stdio()),
    ]
}

pub static C2C: OutputCommand = OutputCommand {
    name: "c2c",
    about: "Find the cache lines that CPUs fight over, and tell true sharing from false",
    examples: "hwtrace c2c -i perf.data --symfs ./sysroot\n\
               hwtrace c2c --line-size 128 --format json -o lines.json",
    own_flags: c2c_flags,
    formats: &[
        Format::new("csv", CSV, |it| Content::Summary(Question::C2c(it.c2c), Csv)),
        Format::new("json", JSON, |it| Content::Summary(Question::C2c(it.c2c), Json)),
        Format::text(TEXT, |it| Content::Summary(Question::C2c(it.c2c), SummaryFormat::Text)),
    ],
    default_format: Some("text"),
};

fn c2c_flags() -> Vec<Flag<OutputSettings>> {
    let C2cOptions { line_size, limit, .. } = C2cOptions::default();
    vec![
        Flag::new(
            arg!(--"line-size" <BYTES> "The size of a cache line")
                .default_value(line_size.to_string()),
            power_of_two,
            |it, bytes| it.c2c.line_size = bytes,
        ),
        Flag::new(
            arg!(--limit <N> "Show at most this many lines in text")
                .default_value(limit.to_string()),
            usize::from_str,
            |it, lines| it.c2c.limit = lines,
        ),
        Flag::new(
            arg!(-s --sort <MEASURE> "Rank the lines by their hits, or by the total latency of those [default: hits]"),
            PossibleValuesParser::new(["hits", "latency"]),
            |it, measure| it.c2c.by_latency = measure == "latency",
        ),
        Flag::ignored(perf_action()),
        Flag::ignored(stdio()),
    ]
}

pub static ANNOTATE: OutputCommand = OutputCommand {
    name: "annotate",
    about: "Show a function's instructions and source, with counts, latency or misses for each",
    examples: "hwtrace annotate --demo crc_byte\n\
               hwtrace annotate memcpy --dsos libc.so.6 --source-dir ~/src/glibc\n\
               hwtrace annotate --data-type 'struct order'",
    own_flags: annotate_flags,
    formats: &[
        Format::new("csv", "A row for each instruction", |it| {
            Content::Annotation(it.annotate, Csv)
        }),
        Format::new("json", "One object, with a row for each instruction", |it| {
            Content::Annotation(it.annotate, Json)
        }),
        Format::text("A listing for a terminal", |it| {
            Content::Annotation(it.annotate, SummaryFormat::Text)
        }),
    ],
    default_format: Some("text"),
};

fn annotate_flags() -> Vec<Flag<OutputSettings>> {
    vec![
        Flag::new(
            arg!(symbol: [SYMBOL] "The function, as `report` or the linker names it [default: the one that ran most]"),
            Text::new(),
            |it, name| it.annotate.symbol = Some(name),
        ),
        Flag::new(
            arg!(--"data-type" <NAME> "Draw this struct instead, with the accesses, misses and latency of each field")
                .conflicts_with_all(["symbol", "sort"]),
            Text::new(),
            |it, name| it.annotate.data_type = Some(name),
        ),
        Flag::new(
            arg!(-s --sort <MEASURE> "Give shares of this count or total of records, such as latency"),
            Text::new(),
            |it, measure| it.annotate.sort = Some(measure),
        ),
        Flag::new(
            repeated(arg!(--"source-dir" <DIR> "Look for source files under this folder")),
            Path::new(),
            |it, folder| it.annotate.source_dirs.push(folder),
        ),
        Flag::switch(arg!(--all "In text, also show long stretches that did not run"), |it| {
            it.annotate.all = true;
        }),
        Flag::ignored(arg!(--stdio "Accepted as in perf; the listing is always plain")),
    ]
}

fn stdio() -> Arg {
    arg!(--stdio "Accepted as in perf; the report is plain text by default")
}

/// The `report` of `perf mem report`, which is all that these commands do.
fn perf_action() -> Arg {
    arg!(action: [ACTION]).hide(true).value_parser(["report"])
}

fn power_of_two(text: &str) -> Result<u64, &'static str> {
    text.parse().ok().filter(|size: &u64| size.is_power_of_two()).ok_or("expected a power of two")
}

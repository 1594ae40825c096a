//! The commands that pass a trace on item by item, besides `script`.

use clap::arg;
use clap::builder::StringValueParser as Text;
use hwtrace_api::text::duration;
use hwtrace_api::{Content, TableFormat};

use super::command::{Format, OutputCommand, OutputSettings, force};
use crate::flags::{Flag, list};

pub static DUMP: OutputCommand = OutputCommand {
    name: "dump",
    about: "List the trace's packets: offset, bytes and meaning",
    examples: "hwtrace dump -i perf.data --cpu 2 | less",
    own_flags: Vec::new,
    formats: &[Format::text("One line for each packet", |_| Content::Packets)],
    default_format: Some("text"),
};

pub static EXPORT: OutputCommand = OutputCommand {
    name: "export",
    about: "Write a table of ranges, branches, calls or records as CSV, JSON Lines or Parquet",
    examples: "hwtrace export --table branches -o branches.parquet\n\
               hwtrace export --table ranges --columns +time,symbol --format jsonl",
    own_flags: export_flags,
    formats: &[
        Format::new("csv", "A header, then a line for each row", |it| {
            Content::Table(it.table, TableFormat::Csv)
        }),
        Format::new("jsonl", "An object on each line, without absent values", |it| {
            Content::Table(it.table, TableFormat::JsonLines)
        }),
        Format::new("parquet", "Typed and compressed columns", |it| {
            Content::Table(it.table, TableFormat::Parquet)
        }),
    ],
    default_format: Some("csv"),
};

fn export_flags() -> Vec<Flag<OutputSettings>> {
    vec![
        Flag::new(
            arg!(--table <NAME> "ranges, branches, transfers or calls of an instruction trace, or a plugin's table [default: the trace's first]"),
            Text::new(),
            |it, name| it.table.name = Some(name),
        ),
        Flag::new(
            list(
                arg!(--columns <NAMES> "The table's columns and report's sort keys to write; a leading + adds them to the usual ones"),
            ),
            Text::new(),
            |it, name| it.table.columns.push(name),
        ),
    ]
}

pub static TIMELINE: OutputCommand = OutputCommand {
    name: "timeline",
    about: "Write calls, latency and traffic over time, for ui.perfetto.dev",
    examples: "hwtrace timeline --min-duration 1us -o trace.pftrace\n\
               hwtrace timeline --time 12.5,12.51 --symbols parse,emit -o trace.pftrace",
    own_flags: || {
        let arg = arg!(--"min-duration" <TIME> "Leave out shorter calls: 500ns, 2us, 1.5ms or 1s; without timestamps, a number of instructions");
        vec![Flag::new(arg.default_value("0"), duration, |it, least| it.min_duration = least)]
    },
    formats: &[Format::new("perfetto", "A Perfetto trace", |it| Content::Timeline {
        min_duration: it.min_duration,
    })
    .with_extension("pftrace")],
    default_format: Some("perfetto"),
};

pub static INJECT: OutputCommand = OutputCommand {
    name: "inject",
    about: "Write a perf.data of synthesised samples, for tools that cannot decode a trace",
    examples: "hwtrace inject -i perf.data --itrace=i100000il --strip -o samples.data\n\
               hwtrace inject --itrace=L -o with-branches.data",
    own_flags: inject_flags,
    formats: &[Format::new("perf", "A perf.data", |it| Content::Injected { strip: it.strip })
        .with_extension("data")],
    default_format: Some("perf"),
};

fn inject_flags() -> Vec<Flag<OutputSettings>> {
    vec![
        Flag::switch(
            arg!(--strip "Keep only the samples that --itrace makes or adds to, and the records that they need"),
            |it| it.strip = true,
        ),
        Flag::ignored(force()),
    ]
}

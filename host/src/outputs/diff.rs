//! `hwtrace diff`: what changed between two runs.

use clap::arg;
use clap::builder::PathBufValueParser as Path;
use hwtrace_api::{Content, DiffFormat, DiffOptions, SummaryFormat};

use super::command::{Format, OutputCommand, OutputSettings};
use super::profile::weight_flag;
use super::summaries::grouping_flags;
use crate::flags::Flag;
use crate::flags::job::growth;

const TABLE_FLAGS: &[&str] = &["sort", "children", "table", "limit"];

pub static DIFF: OutputCommand = OutputCommand {
    name: "diff",
    about: "Show exactly what changed between two runs, or fail if the new one does more",
    examples: "hwtrace diff before.data after.data\n\
               hwtrace diff before.data after.data --old-symfs old-build -o changes.svg\n\
               hwtrace diff main.counts perf.data --fail-above 0.5",
    own_flags: flags,
    formats: &[
        Format::new("csv", "The table", |it| diff(DiffFormat::Summary(SummaryFormat::Csv), it))
            .taking(TABLE_FLAGS),
        Format::new("flamegraph", "The new run's flame graph in SVG, coloured by change", |it| {
            diff(DiffFormat::FlameGraph, it)
        })
        .with_extension("svg")
        .taking(&["weight"]),
        Format::new("folded", "One line for each call stack, with its old and new weight", |it| {
            diff(DiffFormat::Folded, it)
        })
        .taking(&["weight"]),
        Format::new(
            "html",
            "One page that works offline, with the table and a flame graph",
            |it| diff(DiffFormat::Html, it),
        )
        .taking(TABLE_FLAGS),
        Format::new("json", "One object with totals, rows and problems", |it| {
            diff(DiffFormat::Summary(SummaryFormat::Json), it)
        })
        .taking(TABLE_FLAGS),
        Format::text("The rows that changed, for a terminal", |it| {
            diff(DiffFormat::Summary(SummaryFormat::Text), it)
        })
        .taking(TABLE_FLAGS),
    ],
    default_format: Some("text"),
};

fn diff(
    format: DiffFormat,
    OutputSettings { diff, report, weight, .. }: OutputSettings,
) -> Content {
    Content::Diff(DiffOptions { report, weight, ..diff }, format)
}

fn flags() -> Vec<Flag<OutputSettings>> {
    let mut flags = vec![
        Flag::<OutputSettings>::new(
            arg!(old: [OLD] "The run to compare with: a capture or a counts file [default: perf.data.old]"),
            Path::new(),
            |it, path| it.diff.old = path,
        ),
        Flag::new(
            arg!(--"old-symfs" <DIR> "Look for the old run's binaries under this folder [default: --symfs]"),
            Path::new(),
            |it, folder| it.diff.old_symfs = Some(folder),
        ),
        Flag::new(
            arg!(--"fail-above" <PERCENT> "Exit with 4 if the total grew by more than this; it implies --max-loss 1"),
            growth,
            |it, percent| it.diff.fail_above = Some(percent),
        ),
        weight_flag(),
    ];
    flags.extend(grouping_flags());
    flags
}

//! The commands that look at single calls: `calls` and `backtrace`.

use std::str::FromStr;

use clap::arg;
use clap::builder::{PossibleValuesParser, StringValueParser as Text};
use hwtrace_api::{BacktraceFormat, CallCost, CallsOptions, Content, Question, SummaryFormat};

use super::command::{Format, OutputCommand, OutputSettings};
use crate::flags::Flag;

pub static CALLS: OutputCommand = OutputCommand {
    name: "calls",
    about: "Show what a function's calls cost, and what the costliest did that a usual one does not",
    examples: "hwtrace calls --demo crc_byte\n\
               hwtrace calls handle_request --sort duration --limit 3\n\
               hwtrace report --call 4711 --children",
    own_flags: flags,
    formats: &[
        Format::new("csv", "The costliest calls", |it| calls(it, SummaryFormat::Csv)),
        Format::new("html", "One page that works offline, with tables and a histogram", |it| {
            Content::CallsHtml(it.calls)
        }),
        Format::new("json", "One object, whose rows are the costliest calls", |it| {
            calls(it, SummaryFormat::Json)
        }),
        Format::text("Tables for a terminal", |it| calls(it, SummaryFormat::Text)),
    ],
    default_format: Some("text"),
};

fn calls(settings: OutputSettings, format: SummaryFormat) -> Content {
    Content::Summary(Question::Calls(settings.calls), format)
}

fn flags() -> Vec<Flag<OutputSettings>> {
    vec![
        Flag::new(
            arg!(symbol: [SYMBOL] "The function, as --symbols takes it [default: list the most called ones]"),
            Text::new(),
            |it, name| it.calls.symbol = Some(name),
        ),
        Flag::new(
            arg!(-s --sort <COST> "What makes a call costly").default_value("total_instructions"),
            PossibleValuesParser::new(["total_instructions", "duration"]),
            |it, cost| {
                it.calls.cost =
                    if cost == "duration" { CallCost::Duration } else { CallCost::Instructions };
            },
        ),
        Flag::new(
            arg!(--limit <N> "List this many calls")
                .default_value(CallsOptions::default().limit.to_string()),
            usize::from_str,
            |it, calls| it.calls.limit = calls,
        ),
    ]
}

pub static BACKTRACE: OutputCommand = OutputCommand {
    name: "backtrace",
    about: "Show each thread's stack where its trace ends, and the exception that stopped it",
    examples: "hwtrace backtrace -i crash.data --inline\n\
               hwtrace backtrace --time 12.5 --tid 4711\n\
               hwtrace backtrace --call 4711 --format json",
    own_flags: Vec::new,
    formats: &[
        Format::new("json", "One object, with each thread's frames", |_| {
            Content::Backtrace(BacktraceFormat::Json)
        }),
        Format::text("A line for each frame", |_| Content::Backtrace(BacktraceFormat::Text)),
    ],
    default_format: Some("text"),
};

//! `hwtrace profile`: what ran, in the formats that other tools read.

use clap::builder::{PossibleValue, PossibleValuesParser, StringValueParser as Text};
use clap::{arg, value_parser};
use hwtrace_api::{AutofdoBase, Content, CountsFormat, StackFormat, StackWeight};

use super::command::{Format, OutputCommand, OutputSettings};
use crate::flags::Flag;

pub static PROFILE: OutputCommand = OutputCommand {
    name: "profile",
    about: "Write a profile for a compiler, a coverage tool or a viewer",
    examples: "hwtrace profile --format clang --binary server -o server.prof\n\
               hwtrace profile --format gcc --binary server -o server.afdo\n\
               hwtrace profile --format bolt -o profiles/ monday.data fleet/*.counts\n\
               hwtrace profile --format lcov -o coverage.info\n\
               hwtrace profile --format flamegraph -o flame.svg",
    own_flags: flags,
    formats: &[
        Format::new("autofdo", "Ranges and branches for create_llvm_prof --profiler=text", |it| {
            counts(CountsFormat::Autofdo(it.autofdo_base), it)
        })
        .taking(&["binary", "autofdo-base"]),
        Format::new("bolt", "Branches and fall-throughs for perf2bolt --pa", |it| {
            counts(CountsFormat::Bolt, it)
        })
        .taking(&["binary"]),
        Format::new("clang", "What -fprofile-sample-use reads, in clang and rustc", |it| {
            counts(CountsFormat::Clang { context_sensitive: it.context_sensitive }, it)
        })
        .with_extension("prof")
        .taking(&["binary", "context-sensitive"]),
        Format::new("counts", "Compact counts, to merge and convert later", |it| {
            counts(CountsFormat::Stored, it)
        })
        .taking(&["binary"]),
        Format::new("flamegraph", "A flame graph in SVG", |it| {
            Content::Stacks(StackFormat::FlameGraph, it.weight)
        })
        .with_extension("svg")
        .taking(&["weight"]),
        Format::new("folded", "One line for each call stack, with its weight", |it| {
            Content::Stacks(StackFormat::Folded, it.weight)
        })
        .taking(&["weight"]),
        Format::new("gcc", "What GCC's -fauto-profile reads", |it| {
            counts(CountsFormat::Gcc { version: it.gcc_version }, it)
        })
        .with_extension("afdo")
        .taking(&["binary", "gcc-version"]),
        Format::new("lcov", "Line, function and branch coverage for genhtml", |it| {
            counts(CountsFormat::Lcov, it)
        })
        .with_extension("info")
        .taking(&["binary"]),
        Format::new("llvm", "Ranges and branches for llvm-profgen --unsymbolized-profile", |it| {
            counts(CountsFormat::Llvm { context_sensitive: it.context_sensitive }, it)
        })
        .taking(&["binary", "context-sensitive"]),
        Format::new("pprof", "Call stacks for pprof, as a gzipped protocol buffer", |it| {
            Content::Stacks(StackFormat::Pprof, it.weight)
        })
        .taking(&["weight"]),
    ],
    default_format: None,
};

fn counts(format: CountsFormat, settings: OutputSettings) -> Content {
    Content::Counts { format, binary: settings.binary }
}

fn flags() -> Vec<Flag<OutputSettings>> {
    vec![
        Flag::new(
            arg!(--"autofdo-base" <BASE> "What the addresses in autofdo count from")
                .default_value("file"),
            choices([
                ("file", "The start of the file, as in simpleperf and current AutoFDO"),
                (
                    "segment",
                    "The first segment's address, as in AutoFDO 0.19; it differs for what lld links",
                ),
            ]),
            |it, base| {
                it.autofdo_base =
                    if base == "file" { AutofdoBase::File } else { AutofdoBase::Segment };
            },
        ),
        Flag::new(
            arg!(--binary <NAME> "Only this binary, by name, path or build ID; in the formats that do not show stacks"),
            Text::new(),
            |it, name| it.binary = Some(name),
        ),
        Flag::switch(
            arg!(--"context-sensitive" "Count each function apart for each hot chain of calls that leads to it; in clang and llvm"),
            |it| it.context_sensitive = true,
        ),
        Flag::new(
            arg!(--"gcc-version" <MAJOR> "The GCC that will read the profile, if not the one that built the binary"),
            value_parser!(u32).range(12..),
            |it, version| it.gcc_version = Some(version),
        ),
        weight_flag(),
    ]
}

pub(super) fn weight_flag() -> Flag<OutputSettings> {
    Flag::new(
        arg!(--weight <WEIGHT> "What a stack weighs, in the formats that show stacks")
            .default_value("count"),
        choices([
            ("count", "Its instructions, or its records"),
            ("latency", "The sum of its records' latencies"),
        ]),
        |it, weight| {
            it.weight = if weight == "count" { StackWeight::Count } else { StackWeight::Latency };
        },
    )
}

fn choices(all: [(&'static str, &'static str); 2]) -> PossibleValuesParser {
    PossibleValuesParser::new(all.map(|(name, help)| PossibleValue::new(name).help(help)))
}

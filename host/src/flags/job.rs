//! The flags that say what to decode, which all of a job's outputs share.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::{PathBufValueParser as Path, StringValueParser as Text};
use clap::{arg, value_parser};
use hwtrace_api::{Itrace, Options, PlacedElf, PluginValue, Windows};

use super::flag::{Flag, list, repeated};

#[derive(Clone, Default)]
pub struct JobSettings {
    pub inputs: Vec<PathBuf>,
    pub demo: bool,
    pub options: Options,
}

pub fn flags() -> Vec<Flag<JobSettings>> {
    let input = input_flags().into_iter().map(|flag| flag.under("Input"));
    input.chain(filter_flags().into_iter().map(|flag| flag.under("Filters"))).collect()
}

fn input_flags() -> Vec<Flag<JobSettings>> {
    vec![
        Flag::new(
            arg!(-i --input <PATH> "The capture: a perf.data, - for a pipe, a folder, or a raw buffer [default: perf.data]"),
            Path::new(),
            |it, path| it.inputs.push(path),
        ),
        Flag::switch(
            arg!(--demo "Read the bundled capture of an emulated program").conflicts_with_all(["input", "elf"]),
            |it| it.demo = true,
        ),
        Flag::new(
            arg!(--"input-format" <FORMAT> "Read the input with a plugin's importer; `hwtrace plugins` lists them"),
            Text::new(),
            |it, format| it.options.input_format = Some(format),
        ),
        Flag::new(
            repeated(arg!(--elf <"FILE[@ADDRESS]"> "The program that ran, for a raw buffer or a snapshot; ADDRESS moves its lowest segment")),
            Path::new(),
            |it, path| it.options.elf.push(placed_elf(path)),
        ),
        Flag::new(
            arg!(--pmu <NAME> "Decode only the trace of this PMU; * stands for any text"),
            Text::new(),
            |it, name| it.options.pmu = Some(name),
        ),
        Flag::new(
            arg!(--plugin <NAME> "Prefer this plugin where several claim a PMU"),
            Text::new(),
            |it, name| it.options.plugin = Some(name),
        ),
        Flag::new(
            repeated(arg!(--"plugin-option" <"PLUGIN.NAME=VALUE"> "Set one of a plugin's own options")),
            PluginValue::from_str,
            |it, value| it.options.plugin_options.push(value),
        ),
        Flag::new(
            arg!(--symfs <DIR> "Look for the traced binaries under this folder"),
            Path::new(),
            |it, folder| it.options.code.symfs = Some(folder),
        ),
        Flag::new(
            arg!(--"buildid-dir" <DIR> "perf's build-ID cache [default: ~/.debug]"),
            Path::new(),
            |it, folder| it.options.code.buildid_dir = Some(folder),
        ),
        Flag::new(arg!(-k --vmlinux <FILE> "The traced kernel's image"), Path::new(), |it, path| {
            it.options.code.vmlinux = Some(path);
        }),
        Flag::new(arg!(--kallsyms <FILE> "The traced kernel's symbols"), Path::new(), |it, path| {
            it.options.code.kallsyms = Some(path);
        }),
        Flag::new(
            arg!(--itrace [LETTERS] "Synthesise perf's samples, such as b for branches or i1000i for every 1000th instruction")
                .default_missing_value(""),
            Itrace::from_str,
            |it, itrace| it.options.itrace = Some(itrace),
        ),
        Flag::switch(
            arg!(--inline "Count inlined functions as functions, in symbols, stacks and calls"),
            |it| it.options.inline = true,
        ),
        Flag::new(
            arg!(--"max-loss" <PERCENT> "Exit with 1 if more than this share of the trace did not decode, or if it has a gap of unknown size"),
            percent,
            |it, limit| it.options.max_loss = Some(limit),
        ),
    ]
}

fn filter_flags() -> Vec<Flag<JobSettings>> {
    vec![
        Flag::new(
            list(arg!(-C --cpu <LIST> "Only these CPUs, such as 0,4-7")),
            cpu_range,
            |it, cpus| it.options.filters.cpu.push(cpus),
        ),
        Flag::new(list(arg!(--pid <LIST> "Only these processes")), value_parser!(u32), |it, pid| {
            it.options.filters.pid.push(pid);
        }),
        Flag::new(list(arg!(--tid <LIST> "Only these threads")), value_parser!(u32), |it, tid| {
            it.options.filters.tid.push(tid);
        }),
        Flag::new(
            list(arg!(-c --comms <LIST> "Only threads with these names")),
            Text::new(),
            |it, comm| it.options.filters.comms.push(comm),
        ),
        Flag::new(
            list(arg!(-d --dsos <LIST> "Only code in these binaries, by base name or path")),
            Text::new(),
            |it, dso| it.options.filters.dsos.push(dso),
        ),
        Flag::new(
            list(arg!(-S --symbols <LIST> "Only code in these functions; * and ? stand for any text and any letter")),
            Text::new(),
            |it, symbol| it.options.filters.symbols.push(symbol),
        ),
        Flag::new(
            repeated(arg!(--time <"START,END"> "Only this window: seconds on perf's clock with either end open, or a part such as 10%/2 or 0%-25%"))
                .value_delimiter(' '),
            Windows::from_str,
            |it, windows| it.options.filters.time.push(windows),
        ),
        Flag::new(
            arg!(--call <ID> "Only this call and all that it calls; `hwtrace calls` gives ids"),
            value_parser!(u64),
            |it, id| it.options.filters.call = Some(id),
        ),
        Flag::new(
            arg!(--where <CONDITION> "Only records or calls that pass a condition, such as SPE's 'total_lat > 200 && op == load'"),
            Text::new(),
            |it, condition| it.options.filters.condition = Some(condition),
        ),
    ]
}

/// Splits `FILE@ADDRESS`. Any other `@` is part of the file's name.
pub(crate) fn placed_elf(path: PathBuf) -> PlacedElf {
    let split = |text: &str| {
        let (file, address) = text.rsplit_once('@')?;
        let digits = if address == "0" { address } else { address.strip_prefix("0x")? };
        Some(PlacedElf { path: file.into(), address: Some(u64::from_str_radix(digits, 16).ok()?) })
    };
    path.to_str().and_then(split).unwrap_or(PlacedElf { path, address: None })
}

pub(crate) fn percent(text: &str) -> Result<f64, &'static str> {
    growth(text).ok().filter(|&it| it <= 100.0).ok_or("expected a number from 0 to 100")
}

/// A percentage that may be above 100.
pub(crate) fn growth(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).trim().parse().ok();
    number.filter(|it: &f64| it.is_finite() && *it >= 0.0).ok_or("expected a percentage, 0 or more")
}

pub(crate) fn cpu_range(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected a CPU or a rising range, such as 3 or 4-7"),
    }
}

//! `hwtrace plugins`: what is loaded and from where, and the tools for writing a plugin.

mod check;
mod list;
mod new;
mod wrap;

use clap::{ArgMatches, Args, Command};
use hwtrace_api::{Outcome, Result};

use super::help::{described, parsed};
use crate::globals::Globals;

pub fn definition() -> Command {
    let check = described(
        check::CheckFlags::augment_args(Command::new("check")),
        "Test a plugin library: versions, layout, schema, and empty, cut and damaged input",
        "hwtrace plugins check libacme_dma.so -i dma.data",
    );
    let new = described(
        new::NewFlags::augment_args(Command::new("new")),
        "Write a Rust crate for a new plugin, with a capture to try it on",
        "hwtrace plugins new acme-dma",
    );
    let wrap = described(
        wrap::WrapFlags::augment_args(Command::new("wrap")),
        "Make a perf.data of raw trace bytes, to test a plugin",
        "hwtrace plugins wrap --pmu acme_dma0 --info 1 cpu0.bin cpu1.bin -o test.data",
    );
    described(
        Command::new("plugins").subcommands([check, new, wrap]),
        "List the plugins in use: version, matchers and origin",
        "hwtrace --plugin-dir ./plugins plugins\n\
         hwtrace plugins check libacme_dma.so -i dma.data",
    )
}

pub fn run(globals: &Globals, matches: &ArgMatches) -> Result<Outcome> {
    match matches.subcommand() {
        Some(("new", matches)) => new::run(parsed(matches)?),
        Some(("wrap", matches)) => wrap::run(parsed(matches)?).map(|()| Outcome::default()),
        Some((_, matches)) => check::run(parsed(matches)?),
        None => list::run(globals),
    }
}

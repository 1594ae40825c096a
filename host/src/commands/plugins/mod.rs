//! `hwtrace plugins`: what is loaded and from where, and the tools for writing a plugin.

mod new;
mod wrap;

use std::cell::Cell;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use clap::{ArgMatches, Args, Command};
use hwtrace_api::plugin_api::API_VERSION;
use hwtrace_api::text::printable;
use hwtrace_api::{Error, Finding, Options, Outcome, Plugin, PluginCheck, Result};

use super::help::{described, parsed};
use crate::flags::job::placed_elf;
use crate::globals::Globals;
use crate::signals::abort;
use crate::terminal::{self, Terminal};

/// How long one trial of a plugin may take.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Args)]
struct CheckFlags {
    /// The plugin's shared library
    file: PathBuf,
    /// A capture that the plugin decodes; without one, its decoder gets only nonsense
    #[arg(short, long, value_name = "CAPTURE")]
    input: Option<PathBuf>,
    /// Look for the traced binaries under this folder
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    /// The program that ran, for a capture that the plugin imports
    #[arg(long, value_name = "FILE[@ADDRESS]")]
    elf: Vec<PathBuf>,
}

pub fn definition() -> Command {
    let check = described(
        CheckFlags::augment_args(Command::new("check")),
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
        Some((_, matches)) => check(parsed(matches)?),
        None => list(globals),
    }
}

fn list(globals: &Globals) -> Result<Outcome> {
    let host = globals.host()?;
    let mut out = io::stdout().lock();
    writeln!(out, "plugin API {API_VERSION}")?;
    for plugin in host.registry().plugins() {
        writeln!(out)?;
        describe(plugin).iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
    }
    Ok(Outcome::default())
}

fn describe(plugin: &Plugin) -> Vec<String> {
    let info_types = Vec::from_iter(plugin.matcher().info_types.iter().map(u32::to_string));
    let mut lines = vec![format!("{} {} ({})", plugin.name, plugin.version, plugin.origin)];
    if plugin.decoder.is_some() {
        lines.push(format!("  PMUs        {}", plugin.patterns().collect::<Vec<_>>().join(", ")));
        lines.push(format!("  info types  {}", info_types.join(", ")));
    }
    let formats = plugin.formats.iter();
    lines
        .extend(formats.map(|it| format!("  format      {}: {}", it.name, it.table.format().help)));
    lines.extend(
        plugin.importers.iter().map(|importer| format!("  imports     {}", importer.format())),
    );
    lines.extend(plugin.recorder.map(|recorder| {
        let presets: Vec<_> = recorder.presets().iter().map(|preset| preset.name.text()).collect();
        format!("  presets     {}", presets.join(", "))
    }));
    let options = plugin.options.iter();
    lines.extend(options.map(|option| format!("  option      {}: {}", option.name, option.help)));
    lines
}

fn check(CheckFlags { file, input, symfs, elf }: CheckFlags) -> Result<Outcome> {
    input.iter().try_for_each(|input| terminal::refuse_as_input(input))?;
    let mut options = Options::default();
    (options.code.symfs, options.elf) = (symfs, elf.into_iter().map(placed_elf).collect());
    let library = PluginCheck::new(&file, input.as_deref(), options)?;
    let (failures, mut decoded) = (Cell::new(0), false);
    for plugin in library.plugins() {
        writeln!(io::stdout(), "{} {}", printable(&plugin.name), plugin.version)?;
        decoded |= library.check(plugin, &Terminal::new(false), &|name, trial| {
            failures.set(failures.get() + usize::from(!passes(name, trial)?));
            Ok(())
        })?;
    }
    let unusable = |reason| Err(Error::Input(format!("{}: {reason}", file.display())));
    match input {
        _ if failures.get() > 0 => unusable(format!("{} of the checks failed", failures.get())),
        _ if library.plugins().iter().all(|plugin| plugin.decoder.is_none()) => {
            Ok(Outcome::default())
        }
        Some(input) if !decoded => unusable(format!("it claims no trace in {}", input.display())),
        Some(_) => Ok(Outcome::default()),
        None => Ok(Outcome {
            notes: vec!["give a capture with -i to check decoding too".to_owned()],
            ..Outcome::default()
        }),
    }
}

/// Names the trial first, so that a crash or a hang shows which it was.
fn passes(name: &str, trial: &dyn Fn() -> Finding) -> Result<bool> {
    let mut out = io::stdout();
    write!(out, "  {name:32}")?;
    out.flush()?;
    let (working, watchdog) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        if watchdog.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            let _ = writeln!(io::stdout());
            abort(&["the plugin has not answered for a minute"]);
        }
    });
    let finding = trial();
    drop(working);
    let line = match &finding {
        Ok(detail) => format!("ok      {detail}"),
        Err(fault) => format!("FAILED  {fault}"),
    };
    writeln!(out, "{}", printable(line.trim_end()))?;
    Ok(finding.is_ok())
}

//! A command that decodes: its flags, over the config, as a job.

use std::path::PathBuf;

use clap::{Arg, ArgMatches, Command, arg, value_parser};
use hwtrace_api::{Error, Outcome, Registry, Result};

use super::help::described;
use crate::config::{FoundCapture, OutputConfig};
use crate::flags::{Layer, job, repeated};
use crate::globals::Globals;
use crate::job::{Job, create_folders};
use crate::outputs::{NamedOutput, OutputCommand, OutputSettings};
use crate::pager::paged;
use crate::tui;

/// What stands for the input's name in a config's paths, when there are many.
const MERGED: &str = "./merged";

pub fn definition(own: &OutputCommand) -> Command {
    let command = Command::new(own.name).args(own.flags().into_iter().map(|flag| flag.arg));
    let command = described(command, own.about, own.examples);
    let command = if is_report(own) { command.args(terminal_flags()) } else { command };
    let job_flags = job::flags().into_iter().map(|flag| flag.arg);
    if !own.merges() {
        return command.args(job_flags);
    }
    let more = arg!(inputs: [INPUT] ... "Captures or counts files, as with -i; several are merged")
        .conflicts_with("demo")
        .value_parser(value_parser!(PathBuf));
    command.arg(more).args(job_flags).mut_arg("input", repeated)
}

fn is_report(command: &OutputCommand) -> bool {
    command.name == "report"
}

/// How `report` uses a terminal. They say nothing of an output, so a config has no keys for them.
fn terminal_flags() -> [Arg; 3] {
    [
        arg!(--tui "Browse the report, with callers, annotated code and zooms; ? lists its keys")
            .conflicts_with_all(["format", "output", "limit", "stdio", "dump-raw-trace"]),
        repeated(arg!(--"source-dir" <DIR> "With --tui, look for source files under this folder"))
            .requires("tui")
            .value_parser(value_parser!(PathBuf)),
        arg!(--"no-pager" "Print text straight to a terminal, and not through $PAGER"),
    ]
}

pub fn run(command: &OutputCommand, globals: &Globals, matches: &ArgMatches) -> Result<Outcome> {
    let host = globals.host()?;
    let mut job = Job { settings: globals.job_settings(matches, &host)?, outputs: Vec::new() };
    if !command.merges() {
        refuse_several(&job.settings.inputs)?;
    }
    if is_report(command) && matches.get_flag("tui") {
        let (settings, watchdog) = (browsed(command, globals, matches)?, globals.watchdog(&host));
        return tui::run(host, watchdog, job, settings);
    }
    let input = if job.settings.inputs.len() > 1 { MERGED.into() } else { job.input() };
    job.outputs = outputs(command, globals, matches, &FoundCapture::at(input), host.registry())?;
    let work = || globals.watchdog(&host).only_job(&job.input(), || job.run(&host));
    let is_text_on_stdout = |it: &NamedOutput| it.format == "text" && it.output.path.is_none();
    let is_paged = is_report(command)
        && !matches.get_flag("no-pager")
        && job.outputs.iter().any(is_text_on_stdout);
    let mut outcome = if is_paged { paged(work) } else { work() }?;
    let config = &globals.config;
    let is_other = |output: &OutputConfig| output.command.name != command.name;
    if !config.jobs.is_empty() {
        let note = "the config's [[job]] tables are not used, since only `hwtrace batch` runs them";
        outcome.notes.push(note.to_owned());
    } else if config.main.outputs.iter().any(is_other) {
        outcome.notes.push("the config has other outputs, which `hwtrace batch` writes".to_owned());
    }
    Ok(outcome)
}

/// The flags of the report to browse, over those of the config's first report.
fn browsed(
    report: &OutputCommand,
    globals: &Globals,
    matches: &ArgMatches,
) -> Result<OutputSettings> {
    let flags = report.flags();
    let mut layer = Layer::typed(&flags, matches)?;
    if let Some(first) = globals.config.main.outputs.iter().find(|it| is_report(it.command)) {
        layer = layer.over(&first.settings);
    }
    layer.check_conflicts(&flags)?;
    let mut settings = layer.resolve();
    settings
        .annotate
        .source_dirs
        .extend(matches.get_many("source-dir").into_iter().flatten().cloned());
    Ok(settings)
}

/// For a command that takes `-i` once, so that several inputs can only be a config's.
pub fn refuse_several(inputs: &[PathBuf]) -> Result<()> {
    match inputs.len() {
        0 | 1 => Ok(()),
        count => Err(Error::Usage(format!(
            "the config names {count} captures; choose one with -i, or use `hwtrace batch`"
        ))),
    }
}

/// The config's outputs for this command. `--format` or `-o` asks for just one.
fn outputs(
    command: &OutputCommand,
    globals: &Globals,
    matches: &ArgMatches,
    input: &FoundCapture,
    registry: &Registry,
) -> Result<Vec<NamedOutput>> {
    let typed = Layer::typed(&command.flags(), matches)?;
    let configured =
        globals.config.main.outputs.iter().filter(|it| it.command.name == command.name);
    let alone = || command.output(&typed, None, registry);
    if !typed.sets("format") && !typed.sets("output") {
        let all: Vec<_> =
            configured.map(|it| it.output(&typed, input, registry)).collect::<Result<_>>()?;
        check_distinct(&all)?;
        create_folders(&all)?;
        return if all.is_empty() { Ok(vec![alone()?]) } else { Ok(all) };
    }
    // Its settings are those of the configured output in that format, or else of the first.
    let wanted = alone().ok().map(|named| named.format);
    let is_wanted = |it: &&OutputConfig| {
        it.output(&Layer::default(), input, registry)
            .is_ok_and(|named| Some(named.format) == wanted)
    };
    let closest = configured.clone().find(is_wanted).or_else(|| configured.clone().next());
    let settings = closest.map_or_else(|| typed.clone(), |it| typed.clone().over(&it.settings));
    // The extension of `-o` beats the config's format.
    let has_extension = typed.resolve().path.is_some_and(|path| path.extension().is_some());
    let settings = match wanted {
        Some(_) if has_extension && !typed.sets("format") => settings.without("format"),
        _ => settings,
    };
    Ok(vec![command.output(&settings, None, registry)?])
}

fn check_distinct(outputs: &[NamedOutput]) -> Result<()> {
    let paths = Vec::from_iter(outputs.iter().map(|named| named.output.path.as_deref()));
    match paths.iter().enumerate().find(|(index, path)| paths[..*index].contains(path)) {
        Some((_, path)) => {
            let place = path.map_or("stdout".to_owned(), |path| path.display().to_string());
            Err(Error::Usage(format!("two of the config's outputs would write to {place}")))
        }
        None => Ok(()),
    }
}

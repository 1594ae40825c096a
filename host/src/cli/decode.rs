//! A decoding command: its flags, over the config, as a job.

use std::path::PathBuf;

use clap::ArgMatches;

use super::{Command, Globals};
use crate::config::{Flags, Found, Layer, OutputConfig};
use crate::job::{Job, JobOptions, Outcome, OutputSpec, create_folders};
use crate::plugin::Registry;
use crate::{Error, Result};

/// What stands for the input's name in a config's paths, when there are many.
const MERGED: &str = "./merged";

pub(super) fn run(command: &Command, globals: &Globals, matches: &ArgMatches) -> Result<Outcome> {
    let registry = globals.registry()?;
    let (mut job, inputs) = globals.job_and_inputs(matches, &registry)?;
    let mut outcome = if inputs.len() > 1 && command.merges() {
        job.outputs = outputs(command, globals, matches, &Found::at(MERGED.into()))?;
        job.run_merged(&inputs, &registry, &Default::default())?
    } else {
        job.options.input = only(inputs)?;
        job.outputs = outputs(command, globals, matches, &Found::at(job.options.input()))?;
        job.run(&registry, &Default::default())?
    };
    let config = &globals.settings;
    if !config.jobs.is_empty()
        || config.main.outputs.iter().any(|output| output.command != command.name)
    {
        outcome.notes.push("the config has other outputs, which `hwtrace batch` writes".to_owned());
    }
    Ok(outcome)
}

impl Globals {
    /// The job that the config's top level and the [`JobOptions`] in `matches` ask for, as yet
    /// without outputs.
    pub fn job(&self, matches: &ArgMatches, registry: &Registry) -> Result<Job> {
        let (mut job, inputs) = self.job_and_inputs(matches, registry)?;
        job.options.input = only(inputs)?;
        Ok(job)
    }

    /// The job without an input, and the inputs that the user typed, or else the config's.
    fn job_and_inputs(
        &self,
        matches: &ArgMatches,
        registry: &Registry,
    ) -> Result<(Job, Vec<PathBuf>)> {
        let (config, flags) = (&self.settings, Layer::typed(&Flags::of::<JobOptions>(), matches));
        let flags = flags.without("input");
        let job = config.main.job(&flags, &config.plugin_values(registry)?, self.tuning())?;
        let typed = ["input", "inputs"].map(|id| matches.try_get_many(id).ok().flatten());
        let mut inputs: Vec<PathBuf> = typed.into_iter().flatten().flatten().cloned().collect();
        if inputs.is_empty() && !job.options.demo {
            inputs.extend(config.main.find_inputs()?.into_iter().map(|found| found.path));
        }
        Ok((job, inputs))
    }
}

fn only(mut inputs: Vec<PathBuf>) -> Result<Option<PathBuf>> {
    match inputs.len() {
        0 | 1 => Ok(inputs.pop()),
        count => Err(Error::Usage(format!(
            "the config names {count} captures; choose one with -i, or use `hwtrace batch`"
        ))),
    }
}

/// The config's outputs for this command. `--format` or `-o` asks for just one.
fn outputs(
    command: &Command,
    globals: &Globals,
    matches: &ArgMatches,
    input: &Found,
) -> Result<Vec<OutputSpec>> {
    let flags = command.output_flags();
    let typed = Layer::typed(&flags, matches);
    let configured =
        globals.settings.main.outputs.iter().filter(|output| output.command == command.name);
    let alone = || command.output(typed.matches(&flags)?, None);
    if !typed.sets("format") && !typed.sets("output") {
        let specs: Vec<_> =
            configured.map(|output| output.spec(&typed, input)).collect::<Result<_>>()?;
        check_distinct(&specs)?;
        create_folders(&specs)?;
        return if specs.is_empty() { Ok(vec![alone()?]) } else { Ok(specs) };
    }
    // Its settings are those of the configured output in that format, or else of the first.
    let wanted = alone().ok().map(|spec| spec.formatter.format);
    let has_extension =
        matches.get_one("output").is_some_and(|it: &PathBuf| it.extension().is_some());
    let is_wanted = |output: &&OutputConfig| {
        output
            .spec(&Layer::default(), input)
            .is_ok_and(|spec| Some(spec.formatter.format) == wanted)
    };
    let closest = configured.clone().find(is_wanted).or_else(|| configured.clone().next());
    let settings = closest.map_or_else(|| typed.clone(), |output| output.settings_under(&typed));
    // The extension of `-o` beats the config's format.
    let settings = match wanted {
        Some(_) if has_extension && !typed.sets("format") => settings.without("format"),
        _ => settings,
    };
    Ok(vec![command.output(settings.matches(&flags)?, None)?])
}

fn check_distinct(specs: &[OutputSpec]) -> Result<()> {
    let mut places = specs.iter().enumerate();
    match places
        .find(|(place, spec)| specs[..*place].iter().any(|earlier| earlier.path == spec.path))
    {
        Some((_, spec)) => {
            let place =
                spec.path.as_ref().map_or("stdout".to_owned(), |path| path.display().to_string());
            Err(Error::Usage(format!("two of the config's outputs would write to {place}")))
        }
        None => Ok(()),
    }
}

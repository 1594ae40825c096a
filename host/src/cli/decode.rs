//! A decoding command: its flags, over the config, as a job.

use clap::ArgMatches;

use super::{Command, Globals};
use crate::config::{Flags, Found, Layer, OutputConfig};
use crate::job::{Job, JobOptions, Outcome, OutputSpec, create_folders};
use crate::plugin::Registry;
use crate::{Error, Result};

pub(super) fn run(command: &Command, globals: &Globals, matches: &ArgMatches) -> Result<Outcome> {
    let registry = globals.registry()?;
    let mut job = globals.job(matches, &registry)?;
    let input = Found::at(job.options.input());
    job.outputs = outputs(command, globals, matches, &input)?;
    let mut outcome = job.run(&registry, &Default::default())?;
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
        let (config, flags) = (&self.settings, Layer::typed(&Flags::of::<JobOptions>(), matches));
        let mut job = config.main.job(&flags, &config.plugin_values(registry)?, self.tuning())?;
        if job.options.input.is_none() && !job.options.demo {
            let mut found = config.main.find_inputs()?;
            if found.len() > 1 {
                let count = found.len();
                return Err(Error::Usage(format!(
                    "the config names {count} captures; choose one with -i, or use `hwtrace batch`"
                )));
            }
            job.options.input = found.pop().map(|found| found.path);
        }
        Ok(job)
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
    let is_wanted = |output: &&OutputConfig| {
        output
            .spec(&Layer::default(), input)
            .is_ok_and(|spec| Some(spec.formatter.format) == wanted)
    };
    let closest = configured.clone().find(is_wanted).or_else(|| configured.clone().next());
    let settings = closest.map_or_else(|| typed.clone(), |output| output.settings_under(&typed));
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

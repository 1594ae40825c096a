//! The part of a config that describes a job: inputs, options and outputs.

use std::path::PathBuf;

use super::document::{Entry, Location};
use super::paths::{Found, Inputs, Template};
use super::{Flags, Layer, itrace};
use crate::cli::{Action, Command};
use crate::engine::Tuning;
use crate::job::{Job, JobOptions, OutputSpec, PluginValue};
use crate::plugin::{Plugin, Registry};
use crate::text::unknown_name;
use crate::{Error, Result};

#[derive(Clone, Debug, Default)]
pub struct JobConfig {
    inputs: Vec<Inputs>,
    options: Layer,
    /// The options for captures whose PMU matches.
    per_pmu: Vec<(glob::Pattern, Layer, Location)>,
    pub outputs: Vec<OutputConfig>,
}

impl JobConfig {
    /// Takes one key. `other_keys` are the rest that are valid where it stands.
    pub(super) fn read(&mut self, entry: &Entry<'_, '_>, other_keys: &[String]) -> Result<()> {
        match entry.key {
            "input" => {
                self.inputs = entry.items().iter().map(Inputs::new).collect::<Result<_>>()?
            }
            "output" => {
                self.outputs = entry.items().iter().map(OutputConfig::new).collect::<Result<_>>()?
            }
            "pmu" if entry.value.is_table() => {
                for pmu in entry.table()? {
                    let pattern = glob::Pattern::new(pmu.key).map_err(|error| pmu.error(error))?;
                    let mut options = Layer::default();
                    pmu.table()?
                        .iter()
                        .try_for_each(|entry| read_pmu_option(&mut options, entry))?;
                    self.per_pmu.push((pattern, options, pmu.location()));
                }
            }
            _ => read_option(
                &mut self.options,
                entry,
                &[other_keys, &["output".to_owned()]].concat(),
            )?,
        }
        Ok(())
    }

    /// This job, with `lower` for what it does not set.
    pub(super) fn over(self, lower: &Self) -> Self {
        fn or<T: Clone>(own: Vec<T>, lower: &[T]) -> Vec<T> {
            if own.is_empty() { lower.to_vec() } else { own }
        }
        Self {
            inputs: or(self.inputs, &lower.inputs),
            outputs: or(self.outputs, &lower.outputs),
            options: self.options.over(&lower.options),
            per_pmu: [self.per_pmu, lower.per_pmu.clone()].concat(),
        }
    }

    /// Refuses a `[pmu.NAME]` that no plugin's trace could have.
    pub(super) fn check_pmus(&self, registry: &Registry) -> Result<()> {
        for (pattern, _, location) in &self.per_pmu {
            let (name, plugins) = (pattern.as_str(), registry.plugins());
            let knows =
                |plugin: &Plugin| plugin.answers_to(pattern) || plugin.claim(name).is_some();
            if glob::Pattern::escape(name) == name && !plugins.iter().any(knows) {
                let known: Vec<_> = plugins.iter().flat_map(Plugin::names).collect();
                let known = known.iter().map(String::as_str);
                return Err(location.error(unknown_name("PMU", name, known)));
            }
        }
        Ok(())
    }

    /// The captures that it names, once each.
    pub fn find_inputs(&self) -> Result<Vec<Found>> {
        let mut found = self.inputs.iter().map(Inputs::find).collect::<Result<Vec<_>>>()?.concat();
        found.sort();
        found.dedup_by(|a, b| a.path == b.path);
        Ok(found)
    }

    /// The job under the user's `flags`, as yet without outputs.
    pub fn job(&self, flags: &Layer, plugin_values: &[PluginValue], tuning: Tuning) -> Result<Job> {
        let resolve = |per_pmu: &Layer| -> Result<_> {
            let mut options: JobOptions =
                flags.clone().over(per_pmu).over(&self.options).resolve()?;
            // The last value wins, so those of `[plugins.NAME]` go first.
            options.plugin_option.splice(..0, plugin_values.iter().cloned());
            Ok(options)
        };
        let per_pmu =
            self.per_pmu.iter().map(|(pattern, layer, _)| Ok((pattern.clone(), resolve(layer)?)));
        Ok(Job {
            options: resolve(&Layer::default())?,
            per_pmu: per_pmu.collect::<Result<_>>()?,
            outputs: Vec::new(),
            tuning,
        })
    }
}

fn read_pmu_option(options: &mut Layer, entry: &Entry<'_, '_>) -> Result<()> {
    if ["input", "input_format", "output"].contains(&entry.key) {
        return Err(entry.error(format_args!(
            "`{}` cannot depend on the PMU; give it its own [[job]]",
            entry.key
        )));
    }
    read_option(options, entry, &[])
}

fn read_option(options: &mut Layer, entry: &Entry<'_, '_>, other_keys: &[String]) -> Result<()> {
    let flags = Flags::of::<JobOptions>();
    match flags.arg(entry.key) {
        Some(arg) if entry.key == "itrace" && entry.value.is_table() => {
            options.set_text(arg, entry, itrace::letters(entry)?.into())
        }
        Some(arg) => options.set(arg, entry),
        None if decoding_commands().any(|it| it.output_flags().arg(entry.key).is_some()) => {
            Err(entry.error(format_args!("`{}` belongs in an [[output]]", entry.key)))
        }
        None => Err(unknown_key(entry, &flags, other_keys)),
    }
}

fn decoding_commands() -> impl Iterator<Item = &'static Command> {
    Command::all().into_iter().filter(|command| matches!(command.action, Action::Decode { .. }))
}

fn unknown_key(entry: &Entry<'_, '_>, flags: &Flags, other_keys: &[String]) -> Error {
    let known: Vec<_> = flags.keys().chain(other_keys.iter().cloned()).collect();
    entry.error(unknown_name("key", entry.key, known.iter().map(String::as_str)))
}

/// One `[[output]]`.
#[derive(Clone, Debug)]
pub struct OutputConfig {
    pub command: &'static str,
    settings: Layer,
    path: Option<Template>,
    pub location: Location,
}

impl OutputConfig {
    fn new(table: &Entry<'_, '_>) -> Result<Self> {
        let entries = table.table()?;
        let names: Vec<_> = decoding_commands().map(|command| command.name).collect();
        let Some(named) = entries.iter().find(|entry| entry.key == "command") else {
            return Err(table
                .error(format_args!("an output needs a `command`: one of {}", names.join(", "))));
        };
        let name = named.string()?;
        let command = decoding_commands().find(|command| command.name == name);
        let command = command.ok_or_else(|| named.error(unknown_name("command", name, names)))?;
        let mut output = Self {
            command: command.name,
            settings: Layer::default(),
            path: None,
            location: table.location(),
        };
        let flags = command.output_flags();
        for entry in entries.iter().filter(|entry| entry.key != "command") {
            match (entry.key, flags.arg(entry.key)) {
                ("path" | "output", _) => output.path = Some(Template::new(entry)?),
                (_, Some(arg)) => output.settings.set(arg, entry)?,
                (key, None) if Flags::of::<JobOptions>().arg(key).is_some() => {
                    return Err(entry.error(format_args!(
                        "`{key}` is the whole job's; put it before the first table"
                    )));
                }
                (_, None) => return Err(unknown_key(entry, &flags, &["path".to_owned()])),
            }
        }
        Ok(output)
    }

    pub fn settings_under(&self, flags: &Layer) -> Layer {
        flags.clone().over(&self.settings)
    }

    pub fn path(&self, input: &Found) -> Option<PathBuf> {
        self.path.as_ref().map(|path| path.fill(input))
    }

    /// The output for one capture, under the user's `flags`.
    pub fn spec(&self, flags: &Layer, input: &Found) -> Result<OutputSpec> {
        let command = Command::named(self.command).expect("the name is a command's");
        let resolve = || {
            command.output(
                self.settings_under(flags).matches(&command.output_flags())?,
                self.path(input),
            )
        };
        let spec = resolve().map_err(|error| self.location.error(error))?;
        Ok(OutputSpec { origin: flags.is_empty().then(|| self.location.clone()), ..spec })
    }
}

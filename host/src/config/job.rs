//! The part of a config that describes a job: inputs, options and outputs.

use std::path::PathBuf;
use std::sync::Arc;

use hwtrace_api::text::unknown_name;
use hwtrace_api::{Error, Plugin, PluginValue, Registry, Result};

use super::document::{ConfigEntry, ConfigLine};
use super::paths::{FoundCapture, Inputs, Template};
use super::{itrace, values};
use crate::flags::job::{self, JobSettings};
use crate::flags::{Flag, Layer};
use crate::outputs::{NamedOutput, OUTPUT_COMMANDS, OutputCommand, OutputSettings};

#[derive(Clone, Default)]
pub struct JobConfig {
    inputs: Vec<Inputs>,
    options: Layer<JobSettings>,
    /// The options for captures whose PMU matches.
    per_pmu: Vec<(glob::Pattern, Layer<JobSettings>, ConfigLine)>,
    pub outputs: Vec<OutputConfig>,
}

impl JobConfig {
    /// Takes one key. `other_keys` are the rest that are valid where it stands.
    pub(super) fn read(
        &mut self,
        entry: &ConfigEntry<'_, '_>,
        other_keys: &[String],
    ) -> Result<()> {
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
    pub fn find_inputs(&self) -> Result<Vec<FoundCapture>> {
        let mut found = self.inputs.iter().map(Inputs::find).collect::<Result<Vec<_>>>()?.concat();
        found.sort();
        found.dedup_by(|a, b| a.path == b.path);
        Ok(found)
    }

    /// Its settings under the user's `flags`. The inputs are only those of the flags.
    pub fn settings(
        &self,
        flags: &Layer<JobSettings>,
        plugin_values: &[PluginValue],
    ) -> JobSettings {
        let resolve = |per_pmu: &Layer<JobSettings>| {
            let mut settings = flags.clone().over(per_pmu).over(&self.options).resolve();
            // The last value wins, so those of `[plugins.NAME]` go first.
            settings.options.plugin_options.splice(..0, plugin_values.iter().cloned());
            settings
        };
        let mut settings = resolve(&Layer::default());
        settings.options.per_pmu = (self.per_pmu.iter())
            .map(|(pattern, layer, _)| (pattern.clone(), resolve(layer).options))
            .collect();
        settings
    }
}

fn read_pmu_option(options: &mut Layer<JobSettings>, entry: &ConfigEntry<'_, '_>) -> Result<()> {
    if ["input", "input_format", "elf", "output"].contains(&entry.key) {
        return Err(entry.error(format_args!(
            "`{}` cannot depend on the PMU; give it its own [[job]]",
            entry.key
        )));
    }
    read_option(options, entry, &[])
}

fn read_option(
    options: &mut Layer<JobSettings>,
    entry: &ConfigEntry<'_, '_>,
    other_keys: &[String],
) -> Result<()> {
    let flags = job::flags();
    let Some(flag) = values::find(&flags, entry.key) else {
        let has_key =
            |command: &&OutputCommand| values::find(&command.flags(), entry.key).is_some();
        return Err(match OUTPUT_COMMANDS.iter().any(has_key) {
            true => entry.error(format_args!("`{}` belongs in an [[output]]", entry.key)),
            false => unknown_key(entry, &flags, other_keys),
        });
    };
    let mut edits = match entry.key == "itrace" && entry.value.is_table() {
        true => vec![values::edit(flag, entry, itrace::letters(entry)?)?],
        false => values::edits(flag, entry)?,
    };
    if entry.key == "where" {
        // A condition names columns, so it can be checked only once there is a trace.
        let ConfigLine(line) = entry.location();
        edits.push(Arc::new(move |job| job.options.filters.condition_origin = Some(line.clone())));
    }
    options.set(flag, edits);
    Ok(())
}

fn unknown_key<T: 'static>(
    entry: &ConfigEntry<'_, '_>,
    flags: &[Flag<T>],
    other_keys: &[String],
) -> Error {
    let known: Vec<_> = values::keys(flags).chain(other_keys.iter().cloned()).collect();
    entry.error(unknown_name("key", entry.key, known.iter().map(String::as_str)))
}

/// One `[[output]]`.
#[derive(Clone)]
pub struct OutputConfig {
    pub command: &'static OutputCommand,
    pub settings: Layer<OutputSettings>,
    path: Option<Template>,
    /// Its `format`, which may be a plugin's and so is checked once those are loaded.
    format: Option<(String, ConfigLine)>,
    pub location: ConfigLine,
}

impl OutputConfig {
    fn new(table: &ConfigEntry<'_, '_>) -> Result<Self> {
        let entries = table.table()?;
        let names: Vec<_> = OUTPUT_COMMANDS.map(|command| command.name).into();
        let Some(named) = entries.iter().find(|entry| entry.key == "command") else {
            return Err(table
                .error(format_args!("an output needs a `command`: one of {}", names.join(", "))));
        };
        let name = named.string()?;
        let command = OutputCommand::named(name);
        let command = command.ok_or_else(|| named.error(unknown_name("command", name, names)))?;
        let mut output = Self {
            command,
            settings: Layer::default(),
            path: None,
            format: None,
            location: table.location(),
        };
        let flags = command.flags();
        for entry in entries.iter().filter(|entry| entry.key != "command") {
            match (entry.key, values::find(&flags, entry.key)) {
                ("path" | "output", _) => output.path = Some(Template::new(entry)?),
                (_, Some(flag)) => output.settings.set(flag, values::edits(flag, entry)?),
                (key, None) if values::find(&job::flags(), key).is_some() => {
                    return Err(entry.error(format_args!(
                        "`{key}` is the whole job's; put it before the first table"
                    )));
                }
                (_, None) => return Err(unknown_key(entry, &flags, &["path".to_owned()])),
            }
        }
        if let Some(entry) = entries.iter().find(|entry| entry.key == "format") {
            output.format = Some((entry.string()?.to_owned(), entry.location()));
        }
        Ok(output)
    }

    pub fn path(&self, input: &FoundCapture) -> Option<PathBuf> {
        self.path.as_ref().map(|path| path.fill(input))
    }

    /// The output for one capture, under the user's `flags`.
    pub fn output(
        &self,
        flags: &Layer<OutputSettings>,
        input: &FoundCapture,
        registry: &Registry,
    ) -> Result<NamedOutput> {
        if let Some((name, line)) = &self.format {
            self.command.choose_format(Some(name), None, registry).map_err(|it| line.error(it))?;
        }
        let named =
            self.command.output(&flags.clone().over(&self.settings), self.path(input), registry);
        let mut named = named.map_err(|error| self.location.error(error))?;
        named.output.origin = flags.is_empty().then(|| self.location.0.clone());
        Ok(named)
    }
}

//! The part of a config that describes a job: inputs, options and outputs.

use std::sync::Arc;

use hwtrace_api::text::unknown_name;
use hwtrace_api::{Plugin, PluginValue, Registry, Result};

use super::document::{ConfigEntry, ConfigLine};
use super::output::OutputConfig;
use super::paths::{FoundCapture, Inputs};
use super::{itrace, values};
use crate::flags::Layer;
use crate::flags::job::{self, JobSettings};
use crate::outputs::{OUTPUT_COMMANDS, OutputCommand};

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
            false => values::unknown_key(entry, &flags, other_keys),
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

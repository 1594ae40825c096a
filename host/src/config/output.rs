//! A config's `[[output]]` tables.

use std::path::PathBuf;

use hwtrace_api::text::unknown_name;
use hwtrace_api::{Registry, Result};

use super::document::{ConfigEntry, ConfigLine};
use super::paths::{FoundCapture, Template};
use super::values::{self, unknown_key};
use crate::flags::{Layer, job};
use crate::outputs::{NamedOutput, OUTPUT_COMMANDS, OutputCommand, OutputSettings};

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
    pub(super) fn new(table: &ConfigEntry<'_, '_>) -> Result<Self> {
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

    pub fn pattern(&self) -> Option<PathBuf> {
        self.path.as_ref().map(|path| path.pattern.clone())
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

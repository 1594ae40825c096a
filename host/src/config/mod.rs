//! TOML configs, and how they and the flags resolve to jobs.

mod document;
mod glob;
mod itrace;
mod job;
mod output;
mod paths;
mod plugins;
mod values;

use std::path::Path;

use hwtrace_api::{Error, PluginValue, Registry, Result};

use crate::flags::Layer;
use crate::flags::global::{self, GlobalSettings};
use document::{ConfigEntry, Document};
use plugins::PluginSettings;

pub use job::JobConfig;
pub use output::OutputConfig;
pub use paths::FoundCapture;

/// The keys that only the top level has, besides the global flags.
const OWN_KEYS: [&str; 2] = ["job", "plugins"];

#[derive(Default)]
pub struct Config {
    pub globals: Layer<GlobalSettings>,
    /// What the top level says of jobs.
    pub main: JobConfig,
    /// Each `[[job]]`, with the top level under it.
    pub jobs: Vec<JobConfig>,
    plugins: PluginSettings,
    text: String,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(|cause| {
            Error::Usage(format!("cannot read the config {}: {cause}", path.display()))
        })?;
        Self::parse(path, &text)
    }

    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let document = Document { path, text };
        let root = document.parse()?;
        let (mut config, globals) =
            (Self { text: text.to_owned(), ..Self::default() }, global::flags());
        let other_keys: Vec<_> =
            OWN_KEYS.map(String::from).into_iter().chain(values::keys(&globals)).collect();
        let mut jobs: Vec<ConfigEntry<'_, '_>> = Vec::new();
        for entry in document.entries(&root) {
            match (entry.key, values::find(&globals, entry.key)) {
                ("config", _) => return Err(entry.error("a config cannot name another")),
                ("job", _) => jobs = entry.items(),
                ("plugins", _) => config.plugins.read(&entry)?,
                (_, Some(flag)) => config.globals.set(flag, values::edits(flag, &entry)?),
                (_, None) => config.main.read(&entry, &other_keys)?,
            }
        }
        for table in jobs {
            let mut job = JobConfig::default();
            table.table()?.iter().try_for_each(|entry| job.read(entry, &[]))?;
            config.jobs.push(job.over(&config.main));
        }
        Ok(config)
    }

    /// What the same text would mean at another path.
    pub fn moved_to(&self, path: &Path) -> Result<Self> {
        Self::parse(path, &self.text)
    }

    /// Each `[[job]]`, or else the top level.
    pub fn batch_jobs(&self) -> &[JobConfig] {
        if self.jobs.is_empty() { std::slice::from_ref(&self.main) } else { &self.jobs }
    }

    /// The plugins' options. It is an error if `registry` does not have what the config names.
    pub fn plugin_values(&self, registry: &Registry) -> Result<Vec<PluginValue>> {
        self.jobs.iter().chain([&self.main]).try_for_each(|job| job.check_pmus(registry))?;
        self.plugins.values(registry)
    }
}

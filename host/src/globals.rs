//! What every command starts from: the global flags, and the config under them.

use std::path::Path;
use std::sync::Arc;

use clap::ArgMatches;
use hwtrace_api::{Host, Monitor, Registry, Result};

use crate::config::Config;
use crate::flags::Layer;
use crate::flags::global::{self, GlobalSettings};
use crate::flags::job::{self, JobSettings};
use crate::terminal::Terminal;
use crate::watchdog::Watchdog;

/// Plugin folders, separated by colons, that are searched after those of the flags and the config.
const PLUGIN_PATH: &str = "HWTRACE_PLUGIN_PATH";

pub struct Globals {
    typed: Layer<GlobalSettings>,
    /// Empty if there is none.
    pub config: Config,
}

impl Globals {
    /// Takes the flags from before and after the command.
    pub fn new(root: &ArgMatches) -> Result<Self> {
        let (flags, mut typed) = (global::flags(), Layer::default());
        for level in std::iter::successors(Some(root), |level| Some(level.subcommand()?.1)) {
            typed = Layer::typed(&flags, level)?.over(&typed);
        }
        Self::of(typed)
    }

    /// Loads the config, if the flags name one.
    pub fn of(typed: Layer<GlobalSettings>) -> Result<Self> {
        let config = typed.resolve().config.map(|path| Config::load(&path)).transpose()?;
        Ok(Self { typed, config: config.unwrap_or_default() })
    }

    /// The same flags, over the config at `path`.
    pub fn with_config(&self, path: &Path) -> Result<Self> {
        Ok(Self { typed: self.typed.clone(), config: Config::load(path)? })
    }

    pub fn settings(&self) -> GlobalSettings {
        self.typed.clone().over(&self.config.globals).resolve()
    }

    pub fn host(&self) -> Result<Host> {
        self.host_with(Arc::new(Terminal::new(true)))
    }

    /// Loads the plugins, and warns `monitor` of each file that is passed over.
    pub fn host_with(&self, monitor: Arc<dyn Monitor + Send>) -> Result<Host> {
        let settings = self.settings();
        let variable = std::env::var_os(PLUGIN_PATH).unwrap_or_default();
        // An empty entry must not mean the current folder: loading runs code.
        let listed = std::env::split_paths(&variable).filter(|folder| *folder != *"");
        let folders: Vec<_> = settings.plugin_dirs.into_iter().chain(listed).collect();
        let registry = Registry::load(&folders, !settings.no_builtin_plugins)?;
        registry.skipped.iter().for_each(|line| monitor.warn(line));
        let mut host = Host::with_plugins(registry);
        (host.tuning, host.monitor) = (settings.tuning, monitor);
        host.allow_debuginfod();
        Ok(host)
    }

    pub fn watchdog(&self, host: &Host) -> Watchdog {
        let settings = self.settings();
        Watchdog::new(host.registry(), settings.time_limit, settings.patience)
    }

    /// The job flags in `matches`, over the config's top level. It has the inputs that the user
    /// typed, or else the config's.
    pub fn job_settings(&self, matches: &ArgMatches, host: &Host) -> Result<JobSettings> {
        let mut settings = self.over_config(&Layer::typed(&job::flags(), matches)?, host)?;
        settings
            .inputs
            .extend(matches.try_get_many("inputs").into_iter().flatten().flatten().cloned());
        if settings.inputs.is_empty() && !settings.demo {
            let found = self.config.main.find_inputs()?;
            settings.inputs.extend(found.into_iter().map(|found| found.path));
        }
        Ok(settings)
    }

    /// The settings of `typed` over the config's top level, without the config's inputs.
    pub fn over_config(&self, typed: &Layer<JobSettings>, host: &Host) -> Result<JobSettings> {
        Ok(self.config.main.settings(typed, &self.config.plugin_values(host.registry())?))
    }
}

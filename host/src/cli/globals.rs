//! The options that every command takes.

use std::io::IsTerminal;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use clap::ArgMatches;

use crate::Result;
use crate::config::{Config, Flags, Layer};
use crate::engine::Tuning;
use crate::plugin::Registry;

/// Plugin folders, separated by colons, that are searched after those of the flags and the config.
const PLUGIN_PATH: &str = "HWTRACE_PLUGIN_PATH";

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// Load the plugins in this folder and run their code; may be repeated [env: HWTRACE_PLUGIN_PATH]
    #[arg(long, value_name = "DIR")]
    pub plugin_dir: Vec<PathBuf>,
    /// Use only the plugins that are loaded from folders
    #[arg(long)]
    pub no_builtin_plugins: bool,
    /// Take options and outputs from this TOML file; flags win over it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Decode on this many threads [default: one for each core]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub jobs: Option<u16>,
    /// Trace bytes in a work unit; for testing that results do not depend on it
    #[arg(long, hide = true)]
    pub unit_bytes: Option<NonZero<u64>>,
    /// Items in a plugin's batch; for testing that results do not depend on it
    #[arg(long, hide = true)]
    pub batch_len: Option<NonZero<u16>>,
    /// What `config` holds.
    #[arg(skip)]
    pub settings: Config,
    #[arg(skip)]
    typed: Layer,
}

impl Globals {
    /// The options from before and after the command, over those of the config.
    pub(super) fn resolve(root: &ArgMatches) -> Result<Self> {
        let flags = Flags::of::<Self>();
        let levels = std::iter::successors(Some(root), |level| Some(level.subcommand()?.1));
        let typed =
            levels.fold(Layer::default(), |outer, level| Layer::typed(&flags, level).over(&outer));
        let globals = Self { typed: typed.clone(), ..typed.resolve()? };
        globals.config.as_ref().map_or(Ok(globals.clone()), |path| globals.with_config(path))
    }

    /// The same flags, over the config at `path`.
    pub fn with_config(&self, path: &Path) -> Result<Self> {
        let settings = Config::load(path)?;
        let globals = self.typed.clone().over(&settings.globals).resolve()?;
        Ok(Self { settings, typed: self.typed.clone(), ..globals })
    }

    /// Loads the plugins, and names each file that is passed over.
    pub fn registry(&self) -> Result<Registry> {
        let variable = std::env::var_os(PLUGIN_PATH).unwrap_or_default();
        // An empty entry must not mean the current folder: loading runs code.
        let listed = std::env::split_paths(&variable).filter(|folder| *folder != *"");
        let folders: Vec<_> = self.plugin_dir.iter().cloned().chain(listed).collect();
        let registry = Registry::load(&folders, !self.no_builtin_plugins)?;
        registry.skipped.iter().for_each(|line| super::tell(line));
        Ok(registry)
    }

    pub fn tuning(&self) -> Tuning {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        Tuning {
            threads: self.jobs.map_or_else(cores, usize::from),
            unit_bytes: self.unit_bytes.map(NonZero::get),
            batch_len: self.batch_len.map_or(4096, |len| len.get().into()),
            show_progress: std::io::stderr().is_terminal(),
        }
    }
}

//! The options that every command takes.

use std::io::IsTerminal;
use std::num::NonZero;
use std::path::PathBuf;

use crate::Result;
use crate::engine::Tuning;
use crate::plugin::Registry;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Global options", about = None, long_about = None)]
pub struct Globals {
    /// Load the plugins in this folder, and run their code; may be repeated
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        env = "HWTRACE_PLUGIN_PATH",
        value_delimiter = ':'
    )]
    pub plugin_dir: Vec<PathBuf>,
    /// Use only the plugins that are loaded from folders
    #[arg(long, global = true)]
    pub no_builtin_plugins: bool,
    /// Decode on this many threads [default: one for each core]
    #[arg(short, long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub jobs: Option<u16>,
    /// Trace bytes in a work unit; for testing that results do not depend on it
    #[arg(long, global = true, hide = true)]
    pub unit_bytes: Option<NonZero<u64>>,
    /// Items in a plugin's batch; for testing that results do not depend on it
    #[arg(long, global = true, hide = true)]
    pub batch_len: Option<NonZero<u16>>,
}

impl Globals {
    /// Loads the plugins, and names each file that is passed over.
    pub fn registry(&self) -> Result<Registry> {
        let registry = Registry::load(&self.plugin_dir, !self.no_builtin_plugins)?;
        registry.skipped.iter().for_each(|line| super::tell(line));
        Ok(registry)
    }

    pub fn tuning(&self) -> Tuning {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        Tuning {
            threads: self.jobs.map_or_else(cores, usize::from),
            unit_bytes: self.unit_bytes.map(NonZero::get),
            batch_len: self.batch_len.map_or(2048, |len| len.get().into()),
            show_progress: std::io::stderr().is_terminal(),
        }
    }
}

//! The flags that every command takes.

use std::num::NonZero;
use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::PathBufValueParser as Path;
use clap::{arg, value_parser};
use hwtrace_api::Tuning;

use super::flag::{Flag, repeated};

#[derive(Clone, Default)]
pub struct GlobalSettings {
    pub plugin_dirs: Vec<PathBuf>,
    pub no_builtin_plugins: bool,
    pub config: Option<PathBuf>,
    pub tuning: Tuning,
}

pub fn flags() -> Vec<Flag<GlobalSettings>> {
    let flags: [Flag<GlobalSettings>; _] = [
        Flag::new(
            repeated(
                arg!(--"plugin-dir" <DIR> "Load the plugins in this folder and run their code; may be repeated [env: HWTRACE_PLUGIN_PATH]"),
            ),
            Path::new(),
            |it, folder| it.plugin_dirs.push(folder),
        ),
        Flag::switch(
            arg!(--"no-builtin-plugins" "Use only the plugins that are loaded from folders"),
            |it| it.no_builtin_plugins = true,
        ),
        Flag::new(
            arg!(--config <FILE> "Take options and outputs from this TOML file; flags win over it"),
            Path::new(),
            |it, path| it.config = Some(path),
        ),
        Flag::new(
            arg!(-j --jobs <N> "Decode on this many threads [default: one for each core]"),
            value_parser!(u16).range(1..=1024),
            |it, threads| it.tuning.threads = threads.into(),
        ),
        // These two are for testing that results do not depend on them.
        Flag::new(
            arg!(--"unit-bytes" <N> "Trace bytes in a work unit").hide(true),
            NonZero::<u64>::from_str,
            |it, bytes| it.tuning.unit_bytes = Some(bytes.get()),
        ),
        Flag::new(
            arg!(--"batch-len" <N> "Items in a plugin's batch").hide(true),
            NonZero::<u16>::from_str,
            |it, len| it.tuning.batch_len = len.get().into(),
        ),
    ];
    flags.map(|flag| flag.under("Global options")).into()
}

//! The flags that every command takes.

use std::num::NonZero;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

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
    pub time_limit: Option<Duration>,
    pub patience: Option<Duration>,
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
        Flag::new(
            arg!(--"time-limit" <TIME> "Fail a job whose decode takes longer, such as 90s, 10m or 2h; a batch goes on with the others"),
            time_limit,
            |it, limit| it.time_limit = Some(limit),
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
        // This one is for testing hangs without waiting for minutes.
        Flag::new(
            arg!(--patience <TIME> "How long a plugin may be silent").hide(true),
            time_limit,
            |it, time| it.patience = Some(time),
        ),
    ];
    flags.map(|flag| flag.under("Global options")).into()
}

/// Reads a time, which is in seconds unless it has a unit.
fn time_limit(text: &str) -> Result<Duration, &'static str> {
    let read = |(unit, scale): (&str, f64)| {
        let number: f64 = text.strip_suffix(unit)?.parse().ok()?;
        Duration::try_from_secs_f64(number * scale).ok().filter(|time| !time.is_zero())
    };
    let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    units.into_iter().find_map(read).ok_or("expected a time above 0, such as 90s, 10m or 2h")
}

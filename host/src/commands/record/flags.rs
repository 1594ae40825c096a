//! The flags of `hwtrace record`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, ValueHint};

#[derive(Args)]
pub struct RecordFlags {
    /// Show this machine's trace PMUs, and the presets and options for them
    #[arg(long, conflicts_with_all = ["command", "dry_run"])]
    pub list: bool,
    /// What to record [default: the first that this machine can record with these flags]
    #[arg(long, value_name = "NAME")]
    pub preset: Option<String>,
    /// Set one of the preset's options; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = name_and_value)]
    pub set: Vec<(String, String)>,
    /// Use only this PMU; * stands for any text
    #[arg(long, value_name = "NAME")]
    pub pmu: Option<glob::Pattern>,
    /// Trace the kernel too, and save a copy of its code; the output is then a folder
    #[arg(long)]
    pub kernel: bool,
    /// With --kernel, save no copy; decoding then needs vmlinux
    #[arg(long, requires = "kernel")]
    pub no_kcore: bool,
    /// Write here, or to stdout for -
    #[arg(short, long, value_name = "PATH", default_value = "perf.data")]
    pub output: PathBuf,
    /// Trace all CPUs, whatever runs on them
    #[arg(short, long)]
    pub all_cpus: bool,
    /// Trace these CPUs, such as 0,4-7, whatever runs on them
    #[arg(short = 'C', long, value_name = "LIST")]
    pub cpu: Option<String>,
    /// Trace these running processes
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    #[arg(conflicts_with_all = ["all_cpus", "cpu"])]
    pub pid: Vec<u32>,
    /// Keep only the end of the trace, such as what led up to a crash or to Ctrl-C
    #[arg(long)]
    pub snapshot: bool,
    /// Keep only the trace that leads up to the first call of this function, or to a crash
    #[arg(long, value_name = "SYMBOL", conflicts_with_all = ["dry_run", "list"])]
    pub trigger: Option<String>,
    /// Give this argument to `perf record`; may be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    pub perf_arg: Vec<OsString>,
    /// The perf to run
    #[arg(long, value_name = "PATH", default_value = "perf")]
    pub perf: PathBuf,
    /// Print perf's command line instead of running it
    #[arg(long)]
    pub dry_run: bool,
    /// The program to run while recording. Without one, recording ends at Ctrl-C
    #[arg(trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

impl RecordFlags {
    pub fn names_cpus(&self) -> bool {
        self.all_cpus || self.cpu.is_some()
    }

    /// Whether the trace goes round and round in its buffers, and is saved only at the end.
    pub fn keeps_only_the_end(&self) -> bool {
        self.snapshot || self.trigger.is_some()
    }

    pub fn saves_kcore(&self) -> bool {
        self.kernel && !self.no_kcore
    }
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

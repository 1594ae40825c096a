//! `hwtrace record`: a preset and this machine's PMUs, as a run of `perf record`.

mod access;
mod arguments;
mod buffers;
mod list;
mod perf;
mod preset;
mod procfs;
mod sysfs;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgMatches, Args, Command, ValueHint};
use hwtrace_api::{Error, Outcome, Result};

use super::help::{described, parsed};
use crate::globals::Globals;
use crate::terminal::tell;
use buffers::Buffers;
use perf::PerfRecord;
use preset::Events;

pub fn definition() -> Command {
    described(
        Settings::augment_args(Command::new("record")),
        "Record a hardware trace, through perf",
        "hwtrace record --list\n\
         hwtrace record -- ./prog input\n\
         hwtrace record -a --kernel -o system.data --dry-run -- sleep 1",
    )
}

#[derive(Args)]
struct Settings {
    /// Show this machine's trace PMUs, and the presets and options for them
    #[arg(long, conflicts_with_all = ["command", "dry_run"])]
    list: bool,
    /// What to record [default: the first that this machine can record with these flags]
    #[arg(long, value_name = "NAME")]
    preset: Option<String>,
    /// Set one of the preset's options; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = name_and_value)]
    set: Vec<(String, String)>,
    /// Use only this PMU; * stands for any text
    #[arg(long, value_name = "NAME")]
    pmu: Option<glob::Pattern>,
    /// Trace the kernel too, and save a copy of its code; the output is then a folder
    #[arg(long)]
    kernel: bool,
    /// With --kernel, save no copy; decoding then needs vmlinux
    #[arg(long, requires = "kernel")]
    no_kcore: bool,
    /// Write here, or to stdout for -
    #[arg(short, long, value_name = "PATH", default_value = "perf.data")]
    output: PathBuf,
    /// Trace all CPUs, whatever runs on them
    #[arg(short, long)]
    all_cpus: bool,
    /// Trace these CPUs, such as 0,4-7, whatever runs on them
    #[arg(short = 'C', long, value_name = "LIST")]
    cpu: Option<String>,
    /// Trace these running processes
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    #[arg(conflicts_with_all = ["all_cpus", "cpu"])]
    pid: Vec<u32>,
    /// Give this argument to `perf record`; may be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    perf_arg: Vec<OsString>,
    /// The perf to run
    #[arg(long, value_name = "PATH", default_value = "perf")]
    perf: PathBuf,
    /// Print perf's command line instead of running it
    #[arg(long)]
    dry_run: bool,
    /// The program to run while recording. Without one, recording ends at Ctrl-C
    #[arg(trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl Settings {
    fn names_cpus(&self) -> bool {
        self.all_cpus || self.cpu.is_some()
    }

    fn saves_kcore(&self) -> bool {
        self.kernel && !self.no_kcore
    }

    fn check(&self, events: &Events) -> Result<()> {
        // With no target, perf would trace the whole machine.
        let has_target = !self.command.is_empty() || !self.pid.is_empty() || self.names_cpus();
        let fault = if !has_target && !events.needs_whole_cpus {
            "name what to trace: a command after --, or -p, -a or -C"
        } else if !self.pid.is_empty() && events.needs_whole_cpus {
            "this preset cannot follow a process; leave out -p"
        } else if self.saves_kcore() && self.output == *"-" {
            "a copy of the kernel cannot go down a pipe; name a folder with -o, or add --no-kcore"
        } else {
            return Ok(());
        };
        Err(Error::Usage(fault.to_owned()))
    }
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub fn run(globals: &Globals, matches: &ArgMatches) -> Result<Outcome> {
    let settings: Settings = parsed(matches)?;
    let host = globals.host()?;
    let families = sysfs::families(host.registry(), settings.pmu.as_ref());
    if settings.list {
        return list::print(&families);
    }
    let events = Events::build(&families, &settings)?;
    settings.check(&events)?;
    if !settings.dry_run {
        access::check(&settings, &events)?;
    }
    let buffers = Buffers::choose(&settings, &events);
    events.notes.iter().chain(buffers.iter().flat_map(|it| &it.note)).for_each(|note| tell(note));
    let perf = PerfRecord::new(&settings, &events, buffers.as_ref());
    if settings.dry_run {
        perf.print()?;
        return Ok(Outcome::default());
    }
    Err(perf.replace_this_process())
}

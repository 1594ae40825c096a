//! `hwtrace record`: a preset and this machine's PMUs, as a run of `perf record`.

mod access;
mod arguments;
mod breakpoint;
mod buffers;
mod flags;
mod list;
mod perf;
mod preset;
mod probe;
mod procfs;
mod sysfs;
mod target;
mod trigger;

use clap::{ArgMatches, Args, Command};
use hwtrace_api::{Error, Outcome, Result};

use super::help::{described, parsed};
use crate::globals::Globals;
use crate::terminal::tell;
use buffers::Buffers;
use flags::RecordFlags;
use perf::PerfRecord;
use preset::Events;

pub fn definition() -> Command {
    described(
        RecordFlags::augment_args(Command::new("record")),
        "Record a hardware trace, through perf",
        "hwtrace record --list\n\
         hwtrace record -- ./prog input\n\
         hwtrace record --preset etm --trigger report_error -- ./server\n\
         hwtrace record -a --kernel -o system.data --dry-run -- sleep 1",
    )
}

fn check_target(settings: &RecordFlags, events: &Events) -> Result<()> {
    // With no target, perf would trace the whole machine.
    let has_target =
        !settings.command.is_empty() || !settings.pid.is_empty() || settings.names_cpus();
    let fault = if !has_target && !events.needs_whole_cpus {
        "name what to trace: a command after --, or -p, -a or -C"
    } else if !settings.pid.is_empty() && events.needs_whole_cpus {
        "this preset cannot follow a process; leave out -p"
    } else if settings.saves_kcore() && settings.output == *"-" {
        "a copy of the kernel cannot go down a pipe; name a folder with -o, or add --no-kcore"
    } else if settings.trigger.is_some() && settings.output == *"-" {
        "--trigger cannot write to a pipe; name a file with -o"
    } else {
        return Ok(());
    };
    Err(Error::Usage(fault.to_owned()))
}

pub fn run(globals: &Globals, matches: &ArgMatches) -> Result<Outcome> {
    let settings: RecordFlags = parsed(matches)?;
    let host = globals.host()?;
    let groups = sysfs::groups(host.registry(), settings.pmu.as_ref());
    if settings.list {
        return list::print(&groups);
    }
    let events = Events::build(&groups, &settings)?;
    check_target(&settings, &events)?;
    if !settings.dry_run {
        access::check(&settings, &events)?;
    }
    let buffers = Buffers::choose(&settings, &events);
    events.notes.iter().chain(buffers.iter().flat_map(|it| &it.note)).for_each(|note| tell(note));
    if events.saves_pci_devices && !settings.dry_run && settings.output != *"-" {
        sysfs::save_pci_devices(&settings.output)?;
    }
    if let Some(symbol) = settings.trigger.clone() {
        return trigger::record_until(&symbol, &host, settings, &events);
    }
    let perf = PerfRecord::new(&settings, &events, buffers.as_ref());
    if settings.dry_run {
        perf.print()?;
        return Ok(Outcome::default());
    }
    Err(perf.replace_this_process())
}

//! Whether the user may make a recording, and if not, what is missing.

use std::fs::{self, File};
use std::process::Command;

use super::Settings;
use super::perf::cannot_run;
use super::preset::Events;
use super::sysfs::mount_point;
use crate::{Error, Result};

/// `CAP_SYS_ADMIN` and `CAP_PERFMON`. With either, `perf_event_paranoid` does not apply.
const EXEMPT: u64 = 1 << 21 | 1 << 38;

pub fn check(settings: &Settings, events: &Events) -> Result<()> {
    let procfs = mount_point("PROCFS_PATH", "/proc");
    let read = |name| fs::read_to_string(procfs.join(name)).unwrap_or_default();
    // The highest `perf_event_paranoid` that allows it, and the least event that takes as much.
    let (what, allowed, probe) = if settings.names_cpus() || events.needs_whole_cpus {
        ("tracing whole CPUs", 0, &["-a", "-e", "cpu-clock:k"][..])
    } else if settings.kernel || events.needs_kernel_access {
        ("this recording reveals the kernel, which", 1, &["-e", "cpu-clock:k"][..])
    } else {
        ("tracing", 2, &["-e", "cpu-clock:u"][..])
    };
    if let Ok(paranoid) = read("sys/kernel/perf_event_paranoid").trim().parse::<i32>()
        && paranoid > allowed
        && !is_exempt(&read("self/status"))
        && !perf_may_count(settings, probe)?
    {
        return Err(Error::Input(format!(
            "no permission: {what} needs root, CAP_PERFMON, or \
             `sysctl kernel.perf_event_paranoid={allowed}` (it is {paranoid})"
        )));
    }
    let kcore = procfs.join("kcore");
    match settings.saves_kcore().then(|| File::open(&kcore)) {
        Some(Err(cause)) => Err(Error::Input(format!(
            "cannot read {}: {cause}; run as root on a kernel that has it, or add --no-kcore",
            kcore.display()
        ))),
        _ => Ok(()),
    }
}

fn is_exempt(status: &str) -> bool {
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    effective.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok()).unwrap_or(0) & EXEMPT != 0
}

/// perf's own file may carry the capability that this process lacks.
fn perf_may_count(settings: &Settings, probe: &[&str]) -> Result<bool> {
    let run = Command::new(&settings.perf).arg("stat").args(probe).arg("true").output();
    Ok(run.map_err(|cause| cannot_run(&settings.perf, &cause))?.status.success())
}

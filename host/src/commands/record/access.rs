//! Whether the user may make a recording, and if not, what is missing.

use std::fs::File;

use hwtrace_api::{Error, Result};

use super::flags::RecordFlags;
use super::preset::Events;
use super::probe::perf_succeeds;
use super::procfs::{self, CAP_PERFMON, CAP_SYS_ADMIN};

pub fn check(settings: &RecordFlags, events: &Events) -> Result<()> {
    // `allowed` is the highest `perf_event_paranoid` that permits the recording. `probe` is a
    // cheap event that needs the same permission.
    let (what, allowed, probe) = if settings.names_cpus() || events.needs_whole_cpus {
        ("tracing whole CPUs", 0, &["-a", "-e", "cpu-clock:k"][..])
    } else if settings.kernel || events.needs_kernel_access {
        ("this recording reveals the kernel, which", 1, &["-e", "cpu-clock:k"][..])
    } else {
        ("tracing", 2, &["-e", "cpu-clock:u"][..])
    };
    // perf's own file may carry the capability that this process lacks.
    if let Some(paranoid) = procfs::paranoid()
        && paranoid > allowed
        && !procfs::is_capable(CAP_PERFMON | CAP_SYS_ADMIN)
        && !perf_succeeds(&settings.perf, &[&["stat"], probe, &["true"]].concat())?
    {
        return Err(Error::Input(format!(
            "no permission: {what} needs root, CAP_PERFMON, or \
             `sysctl kernel.perf_event_paranoid={allowed}` (it is {paranoid})"
        )));
    }
    let kcore = procfs::path("kcore");
    match settings.saves_kcore().then(|| File::open(&kcore)) {
        Some(Err(cause)) => Err(Error::Input(format!(
            "cannot read {}: {cause}; run as root on a kernel that has it, or add --no-kcore",
            kcore.display()
        ))),
        _ => Ok(()),
    }
}

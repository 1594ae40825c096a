//! What the kernel says of processes and of its own settings.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::str::FromStr;
use std::{fs, io};

use hwtrace_api::procfs;

pub const CAP_IPC_LOCK: u64 = 1 << 14;
pub const CAP_SYS_ADMIN: u64 = 1 << 21;
pub const CAP_PERFMON: u64 = 1 << 38;

pub fn path(name: &str) -> PathBuf {
    procfs().join(name)
}

/// The word after `label`, on the first line of the file that starts with it.
pub fn field<T: FromStr>(file: &str, label: &str) -> Option<T> {
    let text = fs::read_to_string(path(file)).ok()?;
    let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
    rest.split_whitespace().next()?.parse().ok()
}

pub fn threads(pid: u32) -> io::Result<BTreeSet<libc::pid_t>> {
    let entries = path(&format!("{pid}/task")).read_dir()?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

pub fn paranoid() -> Option<i32> {
    field("sys/kernel/perf_event_paranoid", "")
}

/// Whether this process has one of `capabilities`. Those of a user namespace, as in a rootless
/// container, count for nothing with perf events.
pub fn is_capable(capabilities: u64) -> bool {
    let effective = field::<String>("self/status", "CapEff:").unwrap_or_default();
    let in_namespace = fs::read_to_string(path("self/uid_map"))
        .is_ok_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]));
    !in_namespace && u64::from_str_radix(&effective, 16).unwrap_or(0) & capabilities != 0
}

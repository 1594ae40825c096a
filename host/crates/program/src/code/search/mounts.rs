//! Where this machine's procfs and sysfs are.

use std::path::PathBuf;

/// Where a kernel file system is mounted: at `usual`, unless the environment `variable` says
/// otherwise. perf reads the same variables, `PROCFS_PATH` and `SYSFS_PATH`.
fn mount_point(variable: &str, usual: &str) -> PathBuf {
    std::env::var_os(variable).map_or_else(|| usual.into(), PathBuf::from)
}

pub fn procfs() -> PathBuf {
    mount_point("PROCFS_PATH", "/proc")
}

pub fn sysfs() -> PathBuf {
    mount_point("SYSFS_PATH", "/sys")
}

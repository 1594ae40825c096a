//! Short runs of perf, which show what it is allowed to do.

use std::io;
use std::path::Path;
use std::process::Command;

use hwtrace_api::{Error, Result};

pub fn perf_succeeds(perf: &Path, arguments: &[&str]) -> Result<bool> {
    let run = Command::new(perf).args(arguments).output();
    Ok(run.map_err(|cause| cannot_run(perf, &cause))?.status.success())
}

pub fn cannot_run(perf: &Path, cause: &io::Error) -> Error {
    Error::Input(format!(
        "cannot run {}: {cause}; install perf (linux-perf or linux-tools), or name it with --perf",
        perf.display()
    ))
}

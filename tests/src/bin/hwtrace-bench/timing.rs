//! The wall time and peak memory of a process.

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use wait4::Wait4;

/// Runs are repeated only until they have taken this long in all.
const ENOUGH_SECONDS: f64 = 1.0;

#[derive(Clone, Copy)]
pub struct Timing {
    pub seconds: f64,
    pub peak_kib: u64,
}

/// The least time and the most memory of up to `runs` runs, with the output thrown away.
pub fn time(command: &mut Command, runs: usize) -> Result<Timing> {
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let (mut best, mut spent) = (Timing { seconds: f64::INFINITY, peak_kib: 0 }, 0.0);
    for _ in 0..runs.max(1) {
        let start = Instant::now();
        let usage = command
            .spawn()
            .and_then(|child| child.wait4())
            .with_context(|| format!("{command:?}"))?;
        let seconds = start.elapsed().as_secs_f64();
        ensure!(usage.status.success(), "{command:?} ended with {}", usage.status);
        best = Timing {
            seconds: best.seconds.min(seconds),
            peak_kib: best.peak_kib.max(usage.rusage.maxrss >> 10),
        };
        spent += seconds;
        if spent > ENOUGH_SECONDS {
            break;
        }
    }
    Ok(best)
}

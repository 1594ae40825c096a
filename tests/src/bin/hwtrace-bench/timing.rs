//! The time and the memory that a process takes.

use std::collections::HashMap;
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use wait4::Wait4;

/// Runs are repeated only until they have taken this long in all.
const ENOUGH_SECONDS: f64 = 1.0;

#[derive(Clone, Copy)]
pub struct Timing {
    pub seconds: f64,
    pub cpu_seconds: f64,
    /// The part of `cpu_seconds` that the process's first thread took.
    main_seconds: f64,
    pub peak_mib: u64,
}

impl Timing {
    /// For a run on two threads, the share of the CPU time during which one of them was idle: in
    /// the steps on one thread, waiting for a lock, or with no work left.
    pub fn alone_share(&self) -> f64 {
        (2.0 * self.seconds / self.cpu_seconds - 1.0).clamp(0.0, 1.0)
    }

    /// With very many threads, each does next to none of the work that they share. So what remains
    /// on the first is what only it can do, even where that overlaps with the others' work.
    pub fn main_share(&self) -> f64 {
        self.main_seconds / self.cpu_seconds
    }
}

/// Times commands, each only once, since jobs share their peers.
pub struct Stopwatch {
    runs: usize,
    known: HashMap<String, Timing>,
}

impl Stopwatch {
    pub fn new(runs: usize) -> Self {
        Self { runs, known: HashMap::new() }
    }

    /// The quickest of up to `runs` runs, with the most memory of any. The output is thrown away.
    pub fn time(&mut self, command: &mut Command) -> Result<Timing> {
        // A download would be timed too, by hwtrace and by perf.
        command.env_remove("DEBUGINFOD_URLS");
        let line = format!("{command:?}");
        if let Some(&timing) = self.known.get(&line) {
            return Ok(timing);
        }
        let mut run = || run_once(command).with_context(|| line.clone());
        let (start, mut best) = (Instant::now(), run()?);
        for _ in (1..self.runs).take_while(|_| start.elapsed().as_secs_f64() < ENOUGH_SECONDS) {
            let next = run()?;
            let peak_mib = best.peak_mib.max(next.peak_mib);
            best = Timing { peak_mib, ..if next.seconds < best.seconds { next } else { best } };
        }
        self.known.insert(line, best);
        Ok(best)
    }
}

fn run_once(command: &mut Command) -> Result<Timing> {
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let start = Instant::now();
    let mut child = command.spawn()?;
    // The pipe closes as the process ends, and its entry in procfs lasts until the wait.
    let mut messages = Vec::new();
    io::copy(child.stderr.as_mut().expect("it is piped"), &mut messages)?;
    let statistics = fs::read_to_string(format!("/proc/{}/schedstat", child.id()))?;
    let main_nanoseconds: f64 = statistics.split(' ').next().unwrap_or_default().parse()?;
    let usage = child.wait4()?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(usage.status.success(), "{}: {}", usage.status, String::from_utf8_lossy(&messages));
    Ok(Timing {
        seconds,
        cpu_seconds: (usage.rusage.utime + usage.rusage.stime).as_secs_f64(),
        main_seconds: main_nanoseconds / 1e9,
        peak_mib: usage.rusage.maxrss >> 20,
    })
}

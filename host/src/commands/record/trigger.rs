//! `record --trigger`: keeps the trace that leads up to a function's first call, or to a crash.

use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::atomic::Ordering;
use std::thread;

use hwtrace_api::{Error, Host, Outcome, Result};

use super::breakpoint::Breakpoints;
use super::flags::RecordFlags;
use super::perf::PerfRecord;
use super::preset::Events;
use super::target::{POLL_INTERVAL, Target};
use crate::signals::catch_interrupts;
use crate::terminal::tell;

pub fn record_until(
    symbol: &str,
    host: &Host,
    mut settings: RecordFlags,
    events: &Events,
) -> Result<Outcome> {
    let mut target = match (&settings.pid[..], &std::mem::take(&mut settings.command)[..]) {
        (&[pid], []) => Target::running(pid),
        ([], [program, arguments @ ..]) => Target::start(program, arguments)
            .map_err(Error::io(format!("cannot start {} under a breakpoint", program.display())))?,
        _ => {
            return Err(Error::Usage("--trigger watches one process: a command, or one -p".into()));
        }
    };
    let addresses = addresses_of(symbol, host, &target)?;
    if !settings.names_cpus() && !events.needs_whole_cpus {
        settings.pid = vec![target.pid];
    }
    let interrupted = catch_interrupts();
    let mut perf = ControlledPerf::start(PerfRecord::new(&settings, events, None))?;
    let watched = Breakpoints::set(target.pid, &addresses).map(|mut breakpoints| {
        if target.is_own() {
            target.resume();
        }
        let mut goes_on = || target.exit_status().is_none() && perf.is_running();
        while !breakpoints.were_hit() && goes_on() && !interrupted.load(Ordering::Relaxed) {
            breakpoints.follow_threads();
            thread::sleep(POLL_INTERVAL);
        }
        breakpoints
    });
    // The process stays stopped while perf saves the trace. Its breakpoints go before it goes on.
    let saved = perf.stop();
    let places = addresses.len();
    let action = format!("cannot set hardware breakpoints on the {places} start(s) of `{symbol}`");
    let was_hit = watched.map_err(Error::io(action))?.were_hit();
    let (ending, output) = (target.exit_status(), settings.output.display());
    if ending.is_none() {
        target.resume();
    }
    saved?;
    let event = match ending.filter(|status| status.signal().is_some()) {
        _ if was_hit => format!("`{symbol}` was called"),
        Some(status) if !interrupted.load(Ordering::Relaxed) => {
            format!("the program died ({status})")
        }
        _ => {
            let fault = format!("`{symbol}` was not called; {output} has the end of the trace");
            return Err(Error::Input(fault));
        }
    };
    tell(&format!(
        "{event}; {output} has the trace up to there, and `hwtrace backtrace` shows the stack"
    ));
    while target.is_own() && target.exit_status().is_none() && !interrupted.load(Ordering::Relaxed)
    {
        thread::sleep(POLL_INTERVAL);
    }
    Ok(Outcome::default())
}

/// Where the functions called `symbol` start, in the code that the process has loaded so far.
fn addresses_of(symbol: &str, host: &Host, target: &Target) -> Result<Vec<u64>> {
    let maps =
        target.code_maps().map_err(Error::io(format!("cannot watch process {}", target.pid)))?;
    let files = Vec::from_iter(maps.iter().map(|map| map.file.clone()));
    let mut addresses = Vec::new();
    for (map, offsets) in maps.iter().zip(host.find_function(&files, symbol)?) {
        let mapped = offsets.into_iter().filter(|offset| map.offsets.contains(offset));
        addresses.extend(mapped.map(|offset| map.address + (offset - map.offsets.start)));
    }
    Ok(addresses)
}

/// A `perf record` that takes commands on its standard input, and answers each on its output.
struct ControlledPerf(Child);

impl ControlledPerf {
    /// Returns once perf is recording.
    fn start(perf: PerfRecord) -> Result<Self> {
        let mut perf = Self(perf.spawn()?);
        perf.send("ping");
        match perf.0.stdout.as_mut().is_some_and(|answers| answers.read_exact(&mut [0]).is_ok()) {
            true => Ok(perf),
            false => Err(failed(perf.0.wait()?)),
        }
    }

    /// If perf has ended, its exit status says why.
    fn send(&mut self, command: &str) {
        _ = self
            .0
            .stdin
            .as_mut()
            .map(|commands| commands.write_all(format!("{command}\n").as_bytes()));
    }

    fn is_running(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }

    /// perf takes its snapshot as it ends. After Ctrl-C it writes its file, and then dies of the signal.
    fn stop(mut self) -> Result<()> {
        self.send("stop");
        // Waiting would close the commands, and perf can see that before it reads the last one.
        let _commands = self.0.stdin.take();
        let status = self.0.wait()?;
        if status.success() || status.signal() == Some(libc::SIGINT) {
            Ok(())
        } else {
            Err(failed(status))
        }
    }
}

fn failed(status: ExitStatus) -> Error {
    Error::Input(format!("perf record failed ({status})"))
}

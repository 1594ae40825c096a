//! perf's command line, to print or to run.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use hwtrace_api::{Error, Result};

use super::arguments::Arguments;
use super::buffers::Buffers;
use super::flags::RecordFlags;
use super::preset::Events;
use super::probe::cannot_run;

pub struct PerfRecord(Command);

impl PerfRecord {
    pub fn new(settings: &RecordFlags, events: &Events, buffers: Option<&Buffers>) -> Self {
        let mut perf = Command::new(&settings.perf);
        perf.arg("record").args(&events.arguments);
        if settings.all_cpus || (events.needs_whole_cpus && settings.cpu.is_none()) {
            perf.arg("-a");
        }
        if let Some(cpus) = &settings.cpu {
            perf.args(["-C", cpus]);
        }
        if !settings.pid.is_empty() {
            let pids: Vec<_> = settings.pid.iter().map(u32::to_string).collect();
            perf.args(["-p", &pids.join(",")]);
        }
        if settings.saves_kcore() {
            perf.arg("--kcore");
        }
        if let Some(buffers) = buffers {
            perf.args(["-m", &buffers.argument()]);
        }
        if settings.keeps_only_the_end() {
            perf.arg("--snapshot=e");
        }
        if settings.trigger.is_some() {
            perf.args(["--control", "fd:0,1"]);
        }
        perf.arg(build_id_option(settings));
        // Of two options that disagree perf takes the later, so the user's come last.
        perf.arg("-o").arg(&settings.output).args(&settings.perf_arg);
        if !settings.command.is_empty() {
            perf.arg("--").args(&settings.command);
        }
        Self(perf)
    }

    /// Prints one command for a POSIX shell.
    pub fn print(&self) -> Result<()> {
        let words = [self.0.get_program()].into_iter().chain(self.0.get_args());
        let line = shlex::bytes::try_join(words.map(OsStrExt::as_bytes))
            .map_err(|cause| Error::Input(format!("cannot quote perf's arguments: {cause}")))?;
        Ok(io::stdout().write_all(&[&line[..], b"\n"].concat())?)
    }

    /// Starts it with pipes for its commands and its answers.
    pub fn spawn(mut self) -> Result<Child> {
        let perf = self.0.stdin(Stdio::piped()).stdout(Stdio::piped());
        perf.spawn().map_err(|cause| cannot_run(perf.get_program().as_ref(), &cause))
    }

    /// Returns only if perf cannot start. With no process in between, Ctrl-C and every other signal
    /// reach perf alone, and the shell waits while it finishes its file.
    pub fn replace_this_process(mut self) -> Error {
        let cause = self.0.exec();
        cannot_run(self.0.get_program().as_ref(), &cause)
    }
}

/// perf copies the vdso and the binaries to its cache only when it writes a table of build IDs, which
/// newer versions do only when asked. A pipe and the parts of a split output have no table.
fn build_id_option(settings: &RecordFlags) -> &'static str {
    let is_split = Arguments::new(&settings.perf_arg).has(&["--switch-output"]);
    if is_split || settings.output == *"-" { "--buildid-mmap" } else { "--no-buildid-mmap" }
}

//! The process that a recording with a trigger watches.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;
use std::{fs, io, thread};

use super::breakpoint::Breakpoints;
use super::procfs;
use crate::file_maps::{FileMap, file_maps};

/// A process stops at its breakpoint by itself, so the wait between looks costs no trace.
pub const POLL_INTERVAL: Duration = Duration::from_millis(5);

pub struct Target {
    pub pid: u32,
    /// Set if hwtrace started it.
    child: Option<Child>,
    /// Whether it was started and has not yet been let run.
    is_new: bool,
}

/// Part of a file, at the addresses where the process can run it.
pub struct CodeMap {
    pub file: PathBuf,
    pub offsets: Range<u64>,
    pub address: u64,
}

impl Target {
    pub fn running(pid: u32) -> Self {
        Self { pid, child: None, is_new: false }
    }

    /// Starts a program, and holds it at its entry point. Its libraries have been loaded by then.
    pub fn start(program: &OsString, arguments: &[OsString]) -> io::Result<Self> {
        let mut command = Command::new(program);
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        unsafe { command.args(arguments).pre_exec(|| ptrace(libc::PTRACE_TRACEME, 0)) };
        let child = command.spawn()?;
        let mut target = Self { pid: child.id(), child: Some(child), is_new: true };
        // SAFETY: the status is not asked for. A traced child stops as soon as its exec is done.
        unsafe { libc::waitpid(target.pid.cast_signed(), std::ptr::null_mut(), 0) };
        let entry = Breakpoints::set(target.pid, &[target.entry_point()?])?;
        ptrace(libc::PTRACE_DETACH, target.pid)?;
        while !entry.were_hit() {
            if let Some(status) = target.exit_status() {
                return Err(io::Error::other(format!("it ended while it was loaded ({status})")));
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(target)
    }

    fn entry_point(&self) -> io::Result<u64> {
        let auxv = fs::read(procfs::path(&format!("{}/auxv", self.pid)))?;
        let words = Vec::from_iter(auxv.as_chunks().0.iter().copied().map(u64::from_ne_bytes));
        let entry = words.as_chunks().0.iter().find(|[kind, _]| *kind == libc::AT_ENTRY);
        entry.map(|&[_, address]| address).ok_or_else(|| io::Error::other("it has no entry point"))
    }

    pub fn code_maps(&self) -> io::Result<Vec<CodeMap>> {
        let maps = fs::read(procfs::path(&format!("{}/maps", self.pid)))?;
        // The process may be in a container, with a root of its own.
        let root = procfs::path(&format!("{}/root", self.pid));
        let code_map = |FileMap { path, addresses, offset, .. }| CodeMap {
            file: root.join(path.strip_prefix("/").unwrap_or(path)),
            offsets: offset..offset + (addresses.end - addresses.start),
            address: addresses.start,
        };
        Ok(file_maps(&maps).filter(|map| map.is_code).map(code_map).collect())
    }

    /// Lets it go on after a breakpoint.
    pub fn resume(&mut self) {
        self.is_new = false;
        // SAFETY: a signal touches no memory of ours.
        unsafe { libc::kill(self.pid.cast_signed(), libc::SIGCONT) };
    }

    /// How it ended, if it has and if hwtrace started it.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.as_mut()?.try_wait().ok()?
    }

    pub fn is_own(&self) -> bool {
        self.child.is_some()
    }
}

impl Drop for Target {
    /// A program that was started for a recording which then failed must not stay behind, stopped.
    fn drop(&mut self) {
        if let Some(child) = self.child.as_mut().filter(|_| self.is_new) {
            _ = child.kill().and_then(|()| child.wait());
        }
    }
}

fn ptrace(request: libc::c_uint, pid: u32) -> io::Result<()> {
    // SAFETY: the two requests that this is used for take no address.
    let result = unsafe { libc::syscall(libc::SYS_ptrace, request, pid, 0_usize, 0_usize) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

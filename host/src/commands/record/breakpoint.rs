//! Hardware breakpoints that stop a process.
//!
//! Trace goes on while perf wakes up, and could overwrite what led to the hit. So the kernel itself
//! stops the process. No code is changed, and the breakpoints end with hwtrace, however that ends.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};

use super::procfs;

const PERF_TYPE_BREAKPOINT: u32 = 5;
const HW_BREAKPOINT_X: u32 = 4;
/// `inherit`, `exclude_kernel` and `exclude_hv`.
const ATTR_FLAGS: u64 = 1 << 1 | 1 << 5 | 1 << 6;
const PERF_FLAG_FD_CLOEXEC: libc::c_ulong = 1 << 3;
const F_SETSIG: libc::c_int = 10;

/// The start of `perf_event_attr`, up to the fields of a breakpoint.
#[derive(Default)]
#[repr(C)]
struct BreakpointAttr {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    wakeup_events: u32,
    bp_type: u32,
    bp_addr: u64,
    bp_len: u64,
}

/// One perf event for each thread and address. New threads inherit them.
pub struct Breakpoints(Vec<File>);

impl Breakpoints {
    pub fn set(pid: u32, addresses: &[u64]) -> io::Result<Self> {
        let mut events = Vec::new();
        for entry in procfs::path(&format!("{pid}/task")).read_dir()? {
            let Ok(tid) = entry?.file_name().to_string_lossy().parse() else { continue };
            for &address in addresses {
                match open(pid, tid, address) {
                    // The thread has ended since it was listed.
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    event => events.push(event?),
                }
            }
        }
        Ok(Self(events))
    }

    pub fn were_hit(&self) -> bool {
        self.0.iter().any(|mut event| {
            let mut count = [0; 8];
            event.read_exact(&mut count).is_ok() && count != [0; 8]
        })
    }
}

fn open(pid: u32, tid: libc::pid_t, address: u64) -> io::Result<File> {
    let attr = BreakpointAttr {
        kind: PERF_TYPE_BREAKPOINT,
        size: size_of::<BreakpointAttr>() as u32,
        sample_period: 1,
        flags: ATTR_FLAGS,
        bp_type: HW_BREAKPOINT_X,
        bp_addr: address,
        // x86 wants the size of a pointer, and Arm takes that for the size of an instruction.
        bp_len: size_of::<usize>() as u64,
        ..BreakpointAttr::default()
    };
    let checked =
        |result: i64| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) };
    // SAFETY: `attr` has the size that it states, and the kernel only reads it.
    let fd = checked(unsafe {
        libc::syscall(libc::SYS_perf_event_open, &attr, tid, -1, -1, PERF_FLAG_FD_CLOEXEC)
    })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    let event = unsafe { File::from_raw_fd(fd as i32) };
    // Each hit makes the descriptor signal its owner.
    let settings = [
        (libc::F_SETOWN, pid.cast_signed()),
        (F_SETSIG, libc::SIGSTOP),
        (libc::F_SETFL, libc::O_ASYNC),
    ];
    for (command, value) in settings {
        // SAFETY: each of these commands takes an integer.
        checked(unsafe { libc::fcntl(event.as_raw_fd(), command, value) }.into())?;
    }
    Ok(event)
}

//! Hardware breakpoints that stop a process.
//!
//! Trace goes on while perf wakes up, and could overwrite what led to the hit. So the kernel itself
//! stops the process. No code is changed, and the breakpoints end with hwtrace, however that ends.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};

use super::procfs;

const PERF_TYPE_BREAKPOINT: u32 = 5;
const HW_BREAKPOINT_X: u32 = 4;
const INHERIT: u64 = 1 << 1;
/// `exclude_kernel` and `exclude_hv`.
const ONLY_USER_CODE: u64 = 1 << 5 | 1 << 6;
const PERF_FLAG_FD_CLOEXEC: libc::c_ulong = 1 << 3;
const F_SETSIG: libc::c_int = 10;
const F_SETOWN_EX: libc::c_int = 15;
const F_OWNER_TID: libc::c_int = 0;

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

/// `struct f_owner_ex`, for one thread.
#[repr(C)]
struct ThreadOwner {
    kind: libc::c_int,
    tid: libc::pid_t,
}

pub struct Breakpoints {
    pid: u32,
    addresses: Vec<u64>,
    /// The events of the threads that there were at first. New threads inherit them.
    inherited: Vec<File>,
    /// Those that later threads have been given as well.
    later: BTreeMap<libc::pid_t, Vec<File>>,
}

impl Breakpoints {
    pub fn set(pid: u32, addresses: &[u64]) -> io::Result<Self> {
        let (mut inherited, mut later) = (Vec::new(), BTreeMap::new());
        for tid in procfs::threads(pid)? {
            later.insert(tid, Vec::new());
            for &address in addresses {
                match open(tid, address, INHERIT) {
                    // The thread has ended since it was listed.
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    event => inherited.push(event?),
                }
            }
        }
        Ok(Self { pid, addresses: addresses.to_vec(), inherited, later })
    }

    /// An inherited event signals the thread that it came from, and the one that hit it runs on until
    /// that has woken. So each new thread gets events of its own too, if the CPU has enough.
    pub fn follow_threads(&mut self) {
        let threads = procfs::threads(self.pid).unwrap_or_default();
        self.later.retain(|tid, _| threads.contains(tid));
        for tid in threads {
            let events = self.addresses.iter().filter_map(|&address| open(tid, address, 0).ok());
            self.later.entry(tid).or_insert_with(|| events.collect());
        }
    }

    pub fn were_hit(&self) -> bool {
        self.inherited.iter().any(|mut event| {
            let mut count = [0; 8];
            event.read_exact(&mut count).is_ok() && count != [0; 8]
        })
    }
}

fn open(tid: libc::pid_t, address: u64, flags: u64) -> io::Result<File> {
    let attr = BreakpointAttr {
        kind: PERF_TYPE_BREAKPOINT,
        size: size_of::<BreakpointAttr>() as u32,
        sample_period: 1,
        flags: flags | ONLY_USER_CODE,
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
    // Each hit makes the descriptor signal its owner. A thread that takes `SIGSTOP` stops all others.
    let (fd, owner) = (event.as_raw_fd(), ThreadOwner { kind: F_OWNER_TID, tid });
    // SAFETY: each argument has the type that its command takes.
    unsafe {
        checked(libc::fcntl(fd, F_SETOWN_EX, &owner).into())?;
        checked(libc::fcntl(fd, F_SETSIG, libc::SIGSTOP).into())?;
        checked(libc::fcntl(fd, libc::F_SETFL, libc::O_ASYNC).into())?;
    }
    Ok(event)
}

//! Ending the process from where no error can be returned, without leaving a partial output.
#![allow(unsafe_code)]

use std::ffi::{CString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

const SHRANK: &str =
    "hwtrace: an input shrank or failed while it was being read; run again once it is complete\n";
/// The lock is held for a moment, unless by the very thread that a signal interrupted.
const LOCK_TRIES: usize = 1 << 20;

static PARTIAL_FILES: Mutex<Vec<CString>> = Mutex::new(Vec::new());
static IS_ABORTING: AtomicBool = AtomicBool::new(false);

/// While this lives, its file is removed if the process ends early.
pub(super) struct RemovedOnAbort(CString);

impl RemovedOnAbort {
    pub fn new(path: &Path) -> Self {
        let path = CString::new(path.as_os_str().as_bytes()).unwrap_or_default();
        PARTIAL_FILES.lock().unwrap_or_else(PoisonError::into_inner).push(path.clone());
        Self(path)
    }
}

impl Drop for RemovedOnAbort {
    fn drop(&mut self) {
        PARTIAL_FILES.lock().unwrap_or_else(PoisonError::into_inner).retain(|path| *path != self.0);
    }
}

/// Handles Ctrl-C and its kin, and the `SIGBUS` of a mapped file that was cut short.
pub fn handle_signals() {
    let handler = on_signal as extern "C" fn(c_int) as libc::sighandler_t;
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGBUS] {
        // SAFETY: the handler has the right type, and makes only calls that a handler may.
        unsafe {
            // `nohup` and shells ignore signals on purpose.
            if libc::signal(signal, handler) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
    // SAFETY: the handler does nothing. A write past the size limit then fails as any other.
    unsafe { libc::signal(libc::SIGXFSZ, ignore as extern "C" fn(c_int) as libc::sighandler_t) };
}

/// `SIG_IGN` would pass on to the program that `record` runs.
extern "C" fn ignore(_signal: c_int) {}

extern "C" fn on_signal(signal: c_int) {
    if signal == libc::SIGBUS {
        abort(SHRANK);
    }
    remove_partial_files();
    // SAFETY: both calls are async-signal-safe. The shell must see that the signal ended us.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// Writes `message` to stderr and exits with 1. A signal handler may call it.
pub fn abort(message: &str) -> ! {
    // Each thread that reads a shrunken file gets here, and the first ends the process.
    while IS_ABORTING.swap(true, Ordering::Relaxed) {
        std::hint::spin_loop();
    }
    remove_partial_files();
    // SAFETY: both calls are async-signal-safe, and the length is the message's own.
    unsafe {
        libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
        libc::_exit(1)
    }
}

fn remove_partial_files() {
    let Some(paths) = (0..LOCK_TRIES).find_map(|_| PARTIAL_FILES.try_lock().ok()) else { return };
    for path in paths.iter() {
        // SAFETY: the path ends in a zero, and the call is async-signal-safe.
        unsafe { libc::unlink(path.as_ptr()) };
    }
}

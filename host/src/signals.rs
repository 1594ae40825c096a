//! Ending the process from where no error can be returned, without leaving a partial output.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

use hwtrace_api::remove_own_partial_files;

const SHRANK: &str =
    "hwtrace: an input shrank or failed while it was being read; run again once it is complete\n";

static IS_ABORTING: AtomicBool = AtomicBool::new(false);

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
    remove_own_partial_files();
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
    remove_own_partial_files();
    // SAFETY: both calls are async-signal-safe, and the length is the message's own.
    unsafe {
        libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
        libc::_exit(1)
    }
}

//! Ending the process from where no error can be returned, without leaving a partial output.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

use hwtrace_api::remove_own_partial_files;

const SHRANK: &str =
    "hwtrace: an input shrank or failed while it was being read; run again once it is complete\n";

const INTERRUPTS: &[c_int] = &[libc::SIGINT, libc::SIGTERM, libc::SIGHUP];

static IS_ABORTING: AtomicBool = AtomicBool::new(false);

/// Handles Ctrl-C and its kin, and the `SIGBUS` of a mapped file that was cut short.
pub fn handle_signals() {
    handle(INTERRUPTS, on_signal);
    handle(&[libc::SIGBUS], on_signal);
    // A write past the size limit then fails as any other.
    handle(&[libc::SIGXFSZ], ignore);
}

/// From now on, Ctrl-C and its kin only set the flag that this returns.
pub fn catch_interrupts() -> &'static AtomicBool {
    static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);
    extern "C" fn note(_signal: c_int) {
        IS_INTERRUPTED.store(true, Ordering::Relaxed);
    }
    handle(INTERRUPTS, note);
    &IS_INTERRUPTED
}

fn handle(signals: &[c_int], handler: extern "C" fn(c_int)) {
    for &signal in signals {
        // SAFETY: the handler has the right type, and makes only calls that a handler may.
        unsafe {
            // `nohup` and shells ignore signals on purpose.
            if libc::signal(signal, handler as libc::sighandler_t) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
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

//! Ending the process from where no error can be returned, without leaving a partial output or
//! a terminal that the shell cannot use.
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use hwtrace_api::{PluginTask, remove_own_partial_files};

use crate::screen;

const SHRANK: &str =
    "an input shrank or failed while it was being read; run again once it is complete";

const INTERRUPTS: &[c_int] = &[libc::SIGINT, libc::SIGTERM, libc::SIGHUP];

const CRASHES: [(c_int, &str); 5] = [
    (libc::SIGSEGV, "a segmentation fault"),
    (libc::SIGILL, "an illegal instruction"),
    (libc::SIGFPE, "an arithmetic fault"),
    (libc::SIGTRAP, "a trap"),
    (libc::SIGABRT, "an abort"),
];

static IS_ABORTING: AtomicBool = AtomicBool::new(false);
/// Where [`abort`] writes. In a child, that is a pipe to its parent.
pub(super) static LAST_WORDS: AtomicI32 = AtomicI32::new(libc::STDERR_FILENO);
/// The process of [`in_child`](super::in_child), or 0.
pub(super) static CHILD: AtomicI32 = AtomicI32::new(0);

/// Handles Ctrl-C and its kin, crashes, a plugin's `exit`, and the `SIGBUS` of a mapped file that was
/// cut short.
pub fn handle_signals() {
    handle(INTERRUPTS, on_signal);
    handle(&[libc::SIGBUS], on_signal);
    handle(&CRASHES.map(|(signal, _)| signal), on_signal);
    // A write past the size limit then fails as any other.
    handle(&[libc::SIGXFSZ], ignore);
    // A plugin's `exit(0)` would otherwise pass for a job that succeeded.
    PluginTask::on_exit(|task| abort(&[task.name(), ": it called `exit`"]));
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

pub(super) fn handle(signals: &[c_int], handler: extern "C" fn(c_int)) {
    for &signal in signals {
        // SAFETY: the handler has the right type, and makes only calls that a handler may.
        unsafe {
            let (mut new, mut old): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
            new.sa_sigaction = handler as libc::sighandler_t;
            // Rust gives each thread a second stack, so even a stack overflow can be handled.
            new.sa_flags = libc::SA_RESTART | libc::SA_ONSTACK;
            libc::sigaction(signal, &new, &mut old);
            // `nohup` and shells ignore signals on purpose.
            if old.sa_sigaction == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
}

/// `SIG_IGN` would pass on to the program that `record` runs.
extern "C" fn ignore(_signal: c_int) {}

pub(super) extern "C" fn on_signal(signal: c_int) {
    if signal == libc::SIGBUS {
        abort(&[SHRANK]);
    }
    if let Some((_, crash)) = CRASHES.iter().find(|(crash, _)| *crash == signal)
        && let Some(task) = PluginTask::of_this_thread()
    {
        abort(&[task.name(), ": it crashed with ", crash]);
    }
    screen::release();
    remove_own_partial_files();
    // SAFETY: these calls are async-signal-safe. The shell must see that the signal ended us.
    unsafe {
        // The child has partial files of its own to remove.
        if let child @ 1.. = CHILD.load(Ordering::Relaxed) {
            libc::kill(child, signal);
            libc::waitpid(child, std::ptr::null_mut(), 0);
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// Tells the parts of a `message` as one line and exits with 1. A signal handler may call it.
pub fn abort(message: &[&str]) -> ! {
    // Each thread that meets the same fault gets here, and the first ends the process.
    while IS_ABORTING.swap(true, Ordering::Relaxed) {
        std::hint::spin_loop();
    }
    screen::release();
    remove_own_partial_files();
    let file = LAST_WORDS.load(Ordering::Relaxed);
    let start = (file == libc::STDERR_FILENO).then_some(&"hwtrace: ");
    for part in start.into_iter().chain(message).chain(&["\n"]) {
        // SAFETY: the call is async-signal-safe, and the length is the part's own.
        unsafe { libc::write(file, part.as_ptr().cast(), part.len()) };
    }
    // SAFETY: the call is async-signal-safe.
    unsafe { libc::_exit(1) }
}

//! Ctrl-Z and `fg`, for a process that has taken over the terminal.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

use super::ending::{handle, on_signal};

/// What job control has done since each flag was last cleared.
pub struct JobControl {
    pub is_asked_to_stop: AtomicBool,
    pub was_continued: AtomicBool,
}

/// For a process that takes the terminal. From now on `SIGTSTP` only sets a flag, so that it can give
/// the terminal back before it calls [`stop`], and `SIGQUIT` gives that back too.
pub fn catch_job_control() -> &'static JobControl {
    static FLAGS: JobControl = JobControl {
        is_asked_to_stop: AtomicBool::new(false),
        was_continued: AtomicBool::new(false),
    };
    extern "C" fn note(signal: c_int) {
        let is_stop = signal == libc::SIGTSTP;
        if is_stop { &FLAGS.is_asked_to_stop } else { &FLAGS.was_continued }
            .store(true, Ordering::Relaxed);
    }
    handle(&[libc::SIGTSTP, libc::SIGCONT], note);
    handle(&[libc::SIGQUIT], on_signal);
    &FLAGS
}

pub enum Stop {
    Process,
    /// All the processes of the shell's pipeline, as Ctrl-Z does.
    Job,
}

/// Stops as `SIGTSTP` does by default, and returns once the process is continued. Unlike `SIGSTOP`,
/// that does nothing where there is no shell to continue it.
pub fn stop(who: Stop) {
    // SAFETY: these calls take only numbers, and the handler that is put back is the one that was there.
    unsafe {
        let handler = libc::signal(libc::SIGTSTP, libc::SIG_DFL);
        match who {
            _ if handler == libc::SIG_IGN => 0,
            Stop::Process => libc::raise(libc::SIGTSTP),
            Stop::Job => libc::kill(0, libc::SIGTSTP),
        };
        libc::signal(libc::SIGTSTP, handler);
    }
}

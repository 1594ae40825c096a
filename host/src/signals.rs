//! Ending the process from where no error can be returned, without leaving a partial output or
//! a terminal that the shell cannot use.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;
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
static LAST_WORDS: AtomicI32 = AtomicI32::new(libc::STDERR_FILENO);
/// The process of [`in_child`], or 0.
static CHILD: AtomicI32 = AtomicI32::new(0);

/// Handles Ctrl-C and its kin, crashes, and the `SIGBUS` of a mapped file that was cut short.
pub fn handle_signals() {
    handle(INTERRUPTS, on_signal);
    handle(&[libc::SIGBUS], on_signal);
    handle(&CRASHES.map(|(signal, _)| signal), on_signal);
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

fn handle(signals: &[c_int], handler: extern "C" fn(c_int)) {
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

extern "C" fn on_signal(signal: c_int) {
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

/// Runs `work` in a copy of this process, which must have only one thread, and meanwhile `listen`s
/// to what that writes. Returns what to say if the copy turns out to have ended early.
pub fn in_child(
    work: impl FnOnce(io::PipeWriter),
    listen: impl FnOnce(io::PipeReader),
) -> io::Result<String> {
    let ((reader, writer), (mut last_words, last_words_writer)) = (io::pipe()?, io::pipe()?);
    // SAFETY: with no other thread, no lock is held in the copy.
    let child = match unsafe { libc::fork() } {
        ..0 => return Err(io::Error::last_os_error()),
        0 => {
            drop((reader, last_words));
            // SAFETY: it takes only numbers. The child must not outlive a parent that is killed.
            unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
            LAST_WORDS.store(last_words_writer.as_raw_fd(), Ordering::Relaxed);
            match catch_unwind(AssertUnwindSafe(|| work(writer))) {
                Ok(()) => std::process::exit(0),
                Err(_) => abort(&["hwtrace panicked"]),
            }
        }
        child => child,
    };
    CHILD.store(child, Ordering::Relaxed);
    drop((writer, last_words_writer));
    listen(reader);
    let (mut words, mut status) = (String::new(), 0);
    last_words.read_to_string(&mut words)?;
    CHILD.store(0, Ordering::Relaxed);
    // SAFETY: `status` is a place for the one number that it writes.
    unsafe { libc::waitpid(child, &mut status, 0) };
    Ok(match words.trim_end() {
        "" => format!("its process ended early ({})", ExitStatus::from_raw(status)),
        words => words.to_owned(),
    })
}

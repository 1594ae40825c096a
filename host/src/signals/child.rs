//! Work in a child process, whose crash the parent survives and can explain.

use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;
use std::sync::atomic::Ordering;

use super::ending::{CHILD, LAST_WORDS, abort};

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

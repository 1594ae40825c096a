//! Ends the process with a message if a mapped file is cut short while it is being read.
#![allow(unsafe_code)]

const MESSAGE: &str =
    "hwtrace: an input shrank or failed while it was being read; run again once it is complete\n";

/// Reading a page that its file no longer has raises `SIGBUS`, and cannot be resumed.
pub fn exit_if_an_input_shrinks() {
    let handler: extern "C" fn(libc::c_int) = report_and_exit;
    // SAFETY: the handler has the right type, and makes only calls that a handler may.
    unsafe { libc::signal(libc::SIGBUS, handler as libc::sighandler_t) };
}

extern "C" fn report_and_exit(_signal: libc::c_int) {
    // SAFETY: both calls are async-signal-safe, and the length is the message's own.
    unsafe {
        libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
        libc::_exit(1);
    }
}

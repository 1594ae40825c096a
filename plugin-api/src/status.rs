//! How a failure, or a panic, crosses the ABI.

use std::ffi::c_void;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use abi_stable::StableAbi;

use crate::callbacks::State;
use crate::{Str, host_panic};

/// Why a plugin cannot go on. The user reads it, so it should name the cause and the fix.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A reason that starts with this blames the value of one of the user's options, and not the input
/// or the plugin. Since API 1.1.
pub const BAD_OPTION: &str = "bad option: ";

/// The reason to give for refusing the value of an option. See [`BAD_OPTION`].
pub fn bad_option(fault: impl Display) -> Error {
    format!("{BAD_OPTION}{fault}").into()
}

/// Whether a call succeeded.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct Status(pub i32);

impl Status {
    pub const OK: Status = Status(0);
    pub const FAILED: Status = Status(1);
}

/// Takes the reason for a [`Status::FAILED`].
#[repr(C)]
#[derive(StableAbi)]
pub struct Failure<'a> {
    state: State<'a>,
    explain: unsafe extern "C" fn(state: *mut c_void, reason: Str<'_>),
}

callbacks!(Failure<'a>: FailureTarget {
    /// Says why the call failed.
    fn explain(reason: Str<'_>);
});

impl FailureTarget<'_> for String {
    fn explain(&mut self, reason: Str<'_>) {
        self.push_str(&reason.text());
    }
}

/// The plugin's side of a fallible call: no error or panic of `work` gets past it.
pub(crate) fn guard(failure: &mut Failure<'_>, work: impl FnOnce() -> Result<()>) -> Status {
    let reason = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return Status::OK,
        Ok(Err(error)) => error.to_string(),
        Err(panic) => {
            let message = panic.downcast_ref::<String>().map(String::as_str);
            let message = message.or_else(|| panic.downcast_ref::<&str>().copied());
            format!("panicked: {}", message.unwrap_or("no message"))
        }
    };
    failure.explain(reason.as_str().into());
    Status::FAILED
}

/// The plugin's side of a call that frees a handle.
///
/// # Safety
/// `handle` is from a `Box<T>`, and is not used again.
#[allow(unsafe_code)]
pub(crate) unsafe extern "C" fn free<T>(handle: *mut c_void) {
    // SAFETY: the caller's promise.
    let object = unsafe { Box::from_raw(handle.cast::<T>()) };
    // The work is done, so a panicking destructor has no job left to fail.
    let _ = catch_unwind(AssertUnwindSafe(|| drop(object)));
}

/// The host's side of a fallible call. A panic in one of the host's callbacks resumes here.
pub(crate) fn attempt(call: impl FnOnce(&mut Failure<'_>) -> Status) -> Result<(), String> {
    let mut reason = String::new();
    let status = host_panic::collect(|| call(&mut Failure::new(&mut reason)));
    match status.unwrap_or_else(|panic| resume_unwind(panic)) {
        Status::OK => Ok(()),
        _ if reason.is_empty() => Err("failed, and gave no reason".to_owned()),
        _ => Err(reason),
    }
}

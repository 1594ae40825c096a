//! Runs a program's tests, and shows those that skip as ignored, with the reason.
//!
//! Rust's own runner cannot ignore a test once it has begun, and would show it as passed.

use std::panic::{self, UnwindSafe};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Completion, Trial};

/// A function with our `#[test]` attribute.
pub struct Test {
    pub path: &'static str,
    pub run: fn(),
}

inventory::collect!(Test);

/// What our `#[test]` attribute adds after its function.
#[doc(hidden)]
#[macro_export]
macro_rules! register_test {
    ($name:ident) => {
        $crate::inventory::submit!($crate::Test {
            path: concat!(module_path!(), "::", stringify!($name)),
            run: $name,
        });
    };
}

struct Skip(String);

/// Ends the running test as ignored. Call it on the test's own thread.
pub fn skip(reason: &str) -> ! {
    // Unlike `panic!`, this unwinds without printing.
    panic::resume_unwind(Box::new(Skip(reason.into())))
}

/// A test that may [`skip`]. `path` starts with the program's name, as `module_path!()` does.
pub fn trial(path: &str, run: impl FnOnce() + Send + UnwindSafe + 'static) -> Trial {
    let name = path.split_once("::").map_or(path, |(_, rest)| rest);
    Trial::ignorable_test(name, || match panic::catch_unwind(run) {
        Ok(()) => Ok(Completion::Completed),
        Err(cause) => match cause.downcast::<Skip>() {
            Ok(skip) => Ok(Completion::ignored_with(skip.0)),
            Err(failure) => panic::resume_unwind(failure),
        },
    })
}

/// The `main` of a test program: runs each `#[test]`, and `more` that were made from files.
///
/// The program has `harness = false` in its manifest, and takes the attribute from this crate.
///
/// ```no_run
/// #[macro_use(test)]
/// extern crate hwtrace_tests;
///
/// fn main() -> std::process::ExitCode {
///     hwtrace_tests::run_tests([])
/// }
/// ```
pub fn run_tests(more: impl IntoIterator<Item = Trial>) -> ExitCode {
    let functions = inventory::iter::<Test>().map(|test| trial(test.path, test.run));
    let mut trials = Vec::from_iter(functions.chain(more));
    trials.sort_by(|one, other| one.name().cmp(other.name()));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

//! One run of a program, and what to assert about it.

use std::ffi::{OsStr, OsString};
use std::process::Command;

use serde_json::Value;

use super::Case;

/// A command line: one string to split at spaces, or a list (see [`args!`](crate::args)).
pub trait Args {
    fn into_args(self) -> Vec<OsString>;
}

impl Args for &str {
    fn into_args(self) -> Vec<OsString> {
        self.split_whitespace().map(Into::into).collect()
    }
}

impl Args for String {
    fn into_args(self) -> Vec<OsString> {
        self.as_str().into_args()
    }
}

impl<T: AsRef<OsStr>> Args for &[T] {
    fn into_args(self) -> Vec<OsString> {
        self.iter().map(|arg| arg.as_ref().into()).collect()
    }
}

impl<T: AsRef<OsStr>, const N: usize> Args for [T; N] {
    fn into_args(self) -> Vec<OsString> {
        self.as_slice().into_args()
    }
}

impl<T: AsRef<OsStr>> Args for Vec<T> {
    fn into_args(self) -> Vec<OsString> {
        self.as_slice().into_args()
    }
}

/// A list of arguments of mixed types: `args!["report", "-i", path]`.
#[macro_export]
macro_rules! args {
    ($($arg:expr),* $(,)?) => { [$(::std::ffi::OsString::from(&$arg)),*] };
}

/// Runs `hwtrace` in an empty folder, which is also its home.
pub fn hwtrace(args: impl Args) -> Run {
    Case::new().run(args)
}

/// As [`Case::every_path`], in an empty folder.
#[track_caller]
pub fn every_path(args: impl Args) -> Run {
    Case::new().every_path(args)
}

/// What a program did.
#[derive(Clone, Debug)]
pub struct Run {
    pub command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// `stdout` as it was written.
    pub stdout_bytes: Vec<u8>,
}

impl Run {
    /// Runs `command` to its end.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        let output = command.output().unwrap_or_else(|error| panic!("cannot run {line}: {error}"));
        Self {
            command: line,
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
            stdout_bytes: output.stdout,
        }
    }

    /// Asserts exit status 0.
    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "exit status of {}\n{}", self.command, self.stderr);
        self
    }

    /// Asserts that stderr holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "{} lacks {text:?} in:\n{}", self.command, self.stderr);
        self
    }

    /// Asserts that stdout holds `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "{} lacks {text:?} in:\n{}", self.command, self.stdout);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.stdout_bytes).unwrap_or_else(|error| {
            panic!("{} printed no JSON: {error}\n{}", self.command, self.stderr)
        })
    }
}

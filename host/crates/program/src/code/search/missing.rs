//! Why there is no code for a mapping, and what to do about it.

use std::fmt;
use std::path::{Path, PathBuf};

use hwtrace_capture::BuildId;
use object::Architecture;

/// Why a binary has no image. It displays as one line with the cause and the fix, to be printed
/// after the binary's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missing {
    pub cause: MissingCause,
    /// The build ID that the capture gives.
    pub wanted: Option<BuildId>,
    pub fix: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MissingCause {
    NotFound,
    /// Memory that no file backs, such as a JIT compiler's.
    NoFile,
    OtherBuild {
        path: PathBuf,
        found: Option<BuildId>,
    },
    /// A vmlinux whose banner names another release than the capture does.
    OtherRelease {
        path: PathBuf,
        found: String,
    },
    OtherArchitecture {
        path: PathBuf,
        found: Architecture,
    },
    Unusable {
        path: PathBuf,
        reason: String,
    },
}

impl MissingCause {
    pub(crate) fn unusable(path: &Path, reason: impl ToString) -> Self {
        Self::Unusable { path: path.into(), reason: reason.to_string() }
    }
}

impl fmt::Display for MissingCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotFound => write!(f, "not found"),
            Self::NoFile => write!(f, "no file holds this code"),
            Self::OtherBuild { path, found: Some(found) } => {
                write!(f, "{path:?} has another build ID, {found}")
            }
            Self::OtherBuild { path, found: None } => write!(f, "{path:?} has no build ID"),
            Self::OtherRelease { path, found } => {
                write!(f, "{path:?} is another release, {found:?}")
            }
            Self::OtherArchitecture { path, found } => {
                write!(f, "{path:?} is for another architecture, {found:?}")
            }
            Self::Unusable { path, reason } => write!(f, "cannot use {path:?}: {reason}"),
        }
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.cause)?;
        if let Some(wanted) = self.wanted {
            write!(f, " (the capture has build ID {wanted})")?;
        }
        write!(f, "; {}", self.fix)
    }
}

impl std::error::Error for Missing {}

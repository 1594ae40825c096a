//! The error type that all of the host's crates share.

use std::fmt::Display;
use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message is one line that names the cause and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The options or the config are wrong.
    #[error("{0}")]
    Usage(String),
    /// The input cannot give what was asked.
    #[error("{0}")]
    Input(String),
    #[error("plugin {plugin}: {reason}")]
    Plugin { plugin: String, reason: String },
    #[error("{action}: {cause}")]
    Io { action: String, cause: io::Error },
    /// A caller's own error, with which its callback stopped a decode.
    #[error(transparent)]
    Caller(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// For `map_err`: an I/O error met while doing `action`, such as "cannot read perf.data".
    pub fn io(action: impl Display) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action: action.to_string(), cause }
    }

    /// Whether the program that read our output has closed it, as `head` does. That is not a
    /// failure.
    pub fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::BrokenPipe)
    }
}

/// A bare `?` on an I/O error blames the output. Code that reads names its file with [`Error::io`].
impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::io("cannot write the output")(cause)
    }
}

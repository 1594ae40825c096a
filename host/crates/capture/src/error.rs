//! The error type that all of the host's crates share.

use std::fmt::Display;
use std::io;
use std::path::Path;

use hwtrace_plugin_api::BAD_OPTION;

use crate::text::unknown_name;

/// The path that stands for standard input.
pub(crate) const STDIN: &str = "-";

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message is one line that names the cause and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The options or the config are wrong.
    #[error("{0}")]
    Usage(String),
    /// The options name something that the chosen table or trace lacks, though another may have it.
    #[error("{fault}")]
    Lacking { fault: String, lack: Lack },
    /// One of those two, in the condition of `--where`. It has its own origin, and takes no other.
    #[error(transparent)]
    Condition(Box<Self>),
    /// The input cannot give what was asked.
    #[error("{0}")]
    Input(String),
    /// The input is sound, but holds nothing that passes the filters or has the name that was asked.
    #[error("{0}")]
    Empty(String),
    #[error("plugin {plugin}: {reason}")]
    Plugin { plugin: String, reason: String },
    #[error("{action}: {cause}")]
    Io { action: String, cause: io::Error },
    /// A caller's own error, with which its callback stopped a decode.
    #[error(transparent)]
    Caller(Box<dyn std::error::Error + Send + Sync>),
}

/// What an [`Error::Lacking`] is about.
#[derive(Debug, PartialEq, Eq)]
pub enum Lack {
    /// The column or sort key of this name.
    Column(String),
    /// Records, for a condition to test.
    Records,
    /// Anything else that another trace may have, such as a table.
    Other,
}

impl Error {
    /// Whether the options or the config are at fault, and not the input or the machine.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Usage(_) | Self::Lacking { .. } | Self::Condition(_))
    }

    /// Starts an error of usage with the place that gave the options, such as a line of a config.
    #[must_use]
    pub fn with_origin(mut self, origin: Option<&str>) -> Self {
        if let (Self::Usage(fault) | Self::Lacking { fault, .. }, Some(origin)) =
            (&mut self, origin)
        {
            *fault = format!("{origin}: {fault}");
        }
        self
    }

    /// The `reason` for which `plugin` failed. It may have refused one of the user's options.
    pub fn plugin(plugin: &str, reason: String) -> Self {
        match reason.strip_prefix(BAD_OPTION) {
            Some(fault) => Self::Usage(format!("plugin {plugin}: {fault}")),
            None => Self::Plugin { plugin: plugin.to_owned(), reason },
        }
    }

    /// The chosen trace lacks something other than a column or records.
    pub fn lacking(fault: impl Into<String>) -> Self {
        Self::Lacking { fault: fault.into(), lack: Lack::Other }
    }

    /// There is no column called `name` among the `known` ones. `noun` is what the user calls it.
    pub fn unknown_column<'a>(
        noun: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        Self::Lacking {
            fault: unknown_name(noun, name, known),
            lack: Lack::Column(name.to_owned()),
        }
    }

    /// For `map_err`: an I/O error met while doing `action`, such as "cannot start perf".
    pub fn io(action: impl Display) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action: action.to_string(), cause }
    }

    /// For `map_err`: an I/O error met while reading `path`.
    pub fn reading(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::io(format_args!("cannot read {}", input_name(path)))(cause)
    }

    /// For `map_err`: an I/O error met while writing `path`.
    pub fn writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::io(format_args!("cannot write {}", path.display()))(cause)
    }

    /// What is wrong with the input at `path`. The `fault` continues a sentence that starts with it.
    pub(crate) fn in_input(path: &Path, fault: impl Display) -> Self {
        Self::Input(format!("{} {fault}", input_name(path)))
    }

    /// Whether the program that read our output has closed it, as `head` does. That is not a
    /// failure.
    pub fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::BrokenPipe)
    }
}

pub(crate) fn input_name(path: &Path) -> String {
    if path == STDIN { "standard input".into() } else { path.display().to_string() }
}

/// A bare `?` on an I/O error blames the output. Code that reads uses [`Error::reading`].
impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::io("cannot write the output")(cause)
    }
}

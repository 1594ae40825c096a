//! What a command that decodes is made of.

use std::path::PathBuf;

use clap::{Arg, arg};
use hwtrace_api::{
    AnnotateOptions, AutofdoBase, C2cOptions, CallsOptions, Content, DiffOptions, InfoOptions,
    MemOptions, ReportOptions, ScriptOptions, StackWeight, TableOptions,
};

use crate::flags::Flag;

/// A command that decodes a capture into one of its formats. It can be an `[[output]]` of a config.
pub struct OutputCommand {
    pub name: &'static str,
    pub about: &'static str,
    /// Command lines for `--help`, one to a line.
    pub examples: &'static str,
    /// Its flags besides `--format` and `--output`.
    pub own_flags: fn() -> Vec<Flag<OutputSettings>>,
    /// In order of name.
    pub formats: &'static [Format],
    /// `None` if the user must choose, by `--format` or by the output's extension.
    pub default_format: Option<&'static str>,
}

pub struct Format {
    pub name: &'static str,
    /// An output file with this extension, or with the format's name for one, chooses the format.
    pub extension: &'static str,
    pub about: &'static str,
    /// Those of the command's flags that it takes and some other formats do not.
    pub special_flags: &'static [&'static str],
    pub content: fn(OutputSettings) -> Content,
}

impl Format {
    pub const fn new(
        name: &'static str,
        about: &'static str,
        content: fn(OutputSettings) -> Content,
    ) -> Self {
        Self { name, extension: name, about, special_flags: &[], content }
    }

    /// Lines for a terminal, or a `.txt` file.
    pub const fn text(about: &'static str, content: fn(OutputSettings) -> Content) -> Self {
        Self::new("text", about, content).with_extension("txt")
    }

    #[must_use]
    pub const fn with_extension(self, extension: &'static str) -> Self {
        Self { extension, ..self }
    }

    #[must_use]
    pub const fn taking(self, special_flags: &'static [&'static str]) -> Self {
        Self { special_flags, ..self }
    }
}

/// All that the flags of an output can set. Its format picks the part that it needs.
#[derive(Clone, Default)]
pub struct OutputSettings {
    pub format: Option<String>,
    pub path: Option<PathBuf>,
    pub report: ReportOptions,
    pub diff: DiffOptions,
    pub calls: CallsOptions,
    pub info: InfoOptions,
    pub mem: MemOptions,
    pub c2c: C2cOptions,
    pub annotate: AnnotateOptions,
    pub table: TableOptions,
    pub script: ScriptOptions,
    pub strip: bool,
    pub min_duration: u64,
    pub binary: Option<String>,
    pub autofdo_base: AutofdoBase,
    pub context_sensitive: bool,
    pub gcc_version: Option<u32>,
    pub weight: StackWeight,
}

/// perf's `--force`, which several commands accept and ignore.
pub(super) fn force() -> Arg {
    arg!(-f --force "Accepted as in perf; a capture may belong to anyone")
}

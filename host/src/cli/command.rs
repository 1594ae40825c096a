//! A subcommand, as its own file registers it.

use std::path::PathBuf;

use clap::builder::PossibleValue;
use clap::{Arg, ArgAction, ArgMatches, Args, value_parser};

use super::{Globals, format};
use crate::Result;
use crate::config::Flags;
use crate::job::{Formatter, JobOptions, Outcome, OutputSpec};

/// Submit it to `inventory`, and it is on the command line.
pub struct Command {
    pub name: &'static str,
    /// Its place in `--help`.
    pub rank: u32,
    pub about: &'static str,
    /// Command lines for `--help`, one to a line.
    pub examples: &'static str,
    /// Adds its own flags: `Args::augment_args`.
    pub flags: fn(clap::Command) -> clap::Command,
    pub action: Action,
}

pub enum Action {
    /// Decodes a capture into one of the [`Formatter`]s that name this command.
    Decode {
        /// `None` if the user must choose, by `--format` or by the output's extension.
        default_format: Option<&'static str>,
    },
    Run(fn(&Globals, &ArgMatches) -> Result<Outcome>),
}

inventory::collect!(Command);

impl Command {
    pub fn all() -> Vec<&'static Self> {
        let mut commands: Vec<_> = inventory::iter::<Self>().collect();
        commands.sort_by_key(|command| (command.rank, command.name));
        commands
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        inventory::iter::<Self>().find(|command| command.name == name)
    }

    pub fn definition(&self) -> clap::Command {
        let command = clap::Command::new(self.name);
        let command = match self.action {
            Action::Run(_) => (self.flags)(command),
            Action::Decode { .. } => self.add_job_flags(self.add_output_flags(command)),
        };
        let examples: String = self.examples.lines().flat_map(|line| ["\n  ", line]).collect();
        command.about(self.about).long_about(None).after_help(format!("Examples:{examples}"))
    }

    /// The flags that belong to one output of a decoding command, rather than to its job.
    pub fn output_flags(&self) -> Flags {
        Flags::new(|command| self.add_output_flags(command))
    }

    /// Whether some of its formats can merge many inputs.
    pub(super) fn merges(&self) -> bool {
        Formatter::of(self.name).iter().any(|formatter| formatter.from_counts.is_some())
    }

    fn add_job_flags(&self, command: clap::Command) -> clap::Command {
        if !self.merges() {
            return JobOptions::augment_args(command);
        }
        let more = Arg::new("inputs")
            .value_name("INPUT")
            .help("Captures and counts files to merge, as with several -i")
            .action(ArgAction::Append)
            .conflicts_with("demo")
            .value_parser(value_parser!(PathBuf));
        JobOptions::augment_args(command.arg(more))
            .mut_arg("input", |arg| arg.action(ArgAction::Append))
    }

    fn add_output_flags(&self, command: clap::Command) -> clap::Command {
        let formatters = Formatter::of(self.name);
        let formats = formatters
            .iter()
            .map(|formatter| PossibleValue::new(formatter.format).help(formatter.about));
        let default =
            self.default_format().map(|format| format!(", or else {format}")).unwrap_or_default();
        let format = Arg::new("format")
            .long("format")
            .value_name("FORMAT")
            .help(format!("The output's format [default: that of the file's extension{default}]"))
            .hide(formatters.len() == 1)
            .value_parser(formats.collect::<Vec<_>>());
        let output = Arg::new("output")
            .short('o')
            .long("output")
            .value_name("PATH")
            .help("Write here instead of to stdout")
            .value_parser(value_parser!(PathBuf));
        let command = (self.flags)(command.args([format, output]));
        // Formats may share flags.
        let mut args: Vec<Arg> = formatters.iter().flat_map(|it| it.own_flags()).collect();
        args.sort_by(|a, b| a.get_id().cmp(b.get_id()));
        args.dedup();
        command.args(args)
    }

    pub(super) fn default_format(&self) -> Option<&'static str> {
        if let Action::Decode { default_format } = self.action { default_format } else { None }
    }

    /// The output that the flags of [`output_flags`](Self::output_flags) ask for. It goes to
    /// `path` unless they name another.
    pub fn output(&self, flags: ArgMatches, path: Option<PathBuf>) -> Result<OutputSpec> {
        let path = flags.get_one("output").cloned().or(path).filter(|path| *path != *"-");
        let named = flags.get_one::<String>("format").map(String::as_str);
        let formatter = format::choose(self, named, path.as_deref())?;
        format::check_flags(formatter, &flags)?;
        Ok(OutputSpec { formatter, settings: flags, path, origin: None })
    }
}

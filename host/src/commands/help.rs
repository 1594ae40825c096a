//! What all commands' definitions share.

use clap::{ArgMatches, Command, FromArgMatches};
use hwtrace_api::{Error, Result};

/// Gives `command` its help. `examples` are command lines, one to a line.
pub fn described(command: Command, about: &'static str, examples: &str) -> Command {
    let examples: String = examples.lines().flat_map(|line| ["\n  ", line]).collect();
    command.about(about).long_about(None).after_help(format!("Examples:{examples}"))
}

/// The flags of a command that no config can set.
pub fn parsed<Flags: FromArgMatches>(matches: &ArgMatches) -> Result<Flags> {
    Flags::from_arg_matches(matches).map_err(|error| Error::Usage(error.to_string()))
}

//! The command line: builds it from the registered commands, and resolves it to work.

mod command;
mod decode;
mod format;
mod globals;

use std::process::ExitCode;

use clap::{ArgMatches, Args, FromArgMatches};

pub use command::{Action, Command};
pub use globals::Globals;

use crate::job::Outcome;
use crate::text::printable;
use crate::{Error, Result};

const AFTER_HELP: &str = "Try it:\n  hwtrace report --demo";

/// The whole command line.
pub fn definition() -> clap::Command {
    let root = clap::Command::new("hwtrace")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(Command::all().into_iter().map(Command::definition));
    with_globals(root).about(env!("CARGO_PKG_DESCRIPTION")).after_help(AFTER_HELP)
}

/// Gives the global options to a command and all below it. clap's own globals would let a
/// `--plugin-dir` after the command hide one before it.
fn with_globals(command: clap::Command) -> clap::Command {
    let globals = Globals::augment_args(clap::Command::new(""));
    command.args(globals.get_arguments()).mut_subcommands(with_globals)
}

/// Runs the process's command line, and tells stderr how it went.
pub fn main() -> ExitCode {
    crate::job::handle_signals();
    match run(&definition().get_matches()) {
        Ok(Outcome { notes, incomplete, .. }) => {
            notes.iter().for_each(|note| tell(note));
            ExitCode::from(if incomplete { 3 } else { 0 })
        }
        Err(error) if error.is_closed_pipe() => ExitCode::SUCCESS,
        Err(error) => {
            tell(&error.to_string());
            ExitCode::from(if matches!(error, Error::Usage(_)) { 2 } else { 1 })
        }
    }
}

/// Writes one line to stderr.
pub fn tell(line: &str) {
    use std::io::Write;
    // With stderr gone there is nobody left to tell.
    let _ = writeln!(std::io::stderr(), "hwtrace: {}", printable(line));
}

fn run(matches: &ArgMatches) -> Result<Outcome> {
    let (name, flags) = matches.subcommand().expect("a subcommand is required");
    // perf spells `dump` as a flag of other commands.
    let dumps = matches!(flags.try_get_one("dump_raw_trace"), Ok(Some(true)));
    let name = if dumps { crate::commands::dump::NAME } else { name };
    let command = Command::named(name).expect("subcommands come from the registered commands");
    let globals = Globals::resolve(matches)?;
    match command.action {
        Action::Run(run) => run(&globals, flags),
        Action::Decode { .. } => decode::run(command, &globals, flags),
    }
}

/// A group of flags, out of the matches of a command that has them.
pub fn parsed<Flags: FromArgMatches>(matches: &ArgMatches) -> Result<Flags> {
    Flags::from_arg_matches(matches).map_err(|error| Error::Usage(error.to_string()))
}

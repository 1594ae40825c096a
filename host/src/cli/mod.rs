//! The command line: builds it from the registered commands, and resolves it to work.

mod command;
mod globals;
mod shrink;

use std::process::ExitCode;

use clap::{ArgMatches, Args, FromArgMatches};

pub use command::{Action, Command};
pub use globals::Globals;

use crate::job::{Job, JobOptions, Outcome};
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
    Globals::augment_args(root).about(env!("CARGO_PKG_DESCRIPTION")).after_help(AFTER_HELP)
}

/// Runs the process's command line, and tells stderr how it went.
pub fn main() -> ExitCode {
    shrink::exit_if_an_input_shrinks();
    match run(&definition().get_matches()) {
        Ok(Outcome { notes, incomplete }) => {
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
    let globals: Globals = parsed(flags)?;
    match command.action {
        Action::Run(run) => run(&globals, flags),
        Action::Decode { .. } => {
            let options: JobOptions = parsed(flags)?;
            let job =
                Job { options, outputs: vec![command.output(flags)?], tuning: globals.tuning() };
            job.run(&globals.registry()?, &Default::default())
        }
    }
}

/// A group of flags, out of the matches of a command that has them.
pub fn parsed<Flags: FromArgMatches>(matches: &ArgMatches) -> Result<Flags> {
    Flags::from_arg_matches(matches).map_err(|error| Error::Usage(error.to_string()))
}

//! The command line as a whole, and the process's exit status.

use std::process::ExitCode;

use clap::{ArgMatches, Command};
use hwtrace_api::{Error, Outcome, Result};

use crate::commands::{archive, batch, decode, manuals, plugins, record};
use crate::flags::global;
use crate::globals::Globals;
use crate::outputs::{DUMP, OUTPUT_COMMANDS, OutputCommand};
use crate::signals::handle_signals;
use crate::terminal::tell;

pub fn definition() -> Command {
    let root = Command::new("hwtrace")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help("Try it:\n  hwtrace report --demo")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(OUTPUT_COMMANDS.map(decode::definition))
        .subcommands([batch::definition(), record::definition(), archive::definition()])
        .subcommand(plugins::definition())
        .subcommands(manuals::definitions());
    with_globals(root)
}

/// Gives the global flags to a command and all below it. clap's own globals would let a
/// `--plugin-dir` after the command hide one before it.
fn with_globals(command: Command) -> Command {
    command.args(global::flags().into_iter().map(|flag| flag.arg)).mut_subcommands(with_globals)
}

/// Runs the process's command line, and tells stderr how it went.
pub fn main() -> ExitCode {
    handle_signals();
    match run(&definition().get_matches()) {
        Ok(Outcome { notes, incomplete, regression, .. }) => {
            notes.iter().chain(&regression).for_each(|note| tell(note));
            ExitCode::from(match regression {
                Some(_) => 4,
                None if incomplete => 3,
                None => 0,
            })
        }
        Err(error) if error.is_closed_pipe() => ExitCode::SUCCESS,
        Err(error) => {
            tell(&error.to_string());
            ExitCode::from(if matches!(error, Error::Usage(_)) { 2 } else { 1 })
        }
    }
}

fn run(root: &ArgMatches) -> Result<Outcome> {
    let (name, matches) = root.subcommand().expect("a subcommand is required");
    let globals = &Globals::new(root)?;
    match name {
        "archive" => archive::run(globals, matches),
        "batch" => batch::run(globals, matches),
        "completions" => manuals::completions(definition(), matches),
        "man" => manuals::man(definition(), matches),
        "plugins" => plugins::run(globals, matches),
        "record" => record::run(globals, matches),
        // perf spells `dump` as a flag of `report`.
        "report" if matches.get_flag("dump-raw-trace") => decode::run(&DUMP, globals, matches),
        _ => decode::run(OutputCommand::named(name).expect("the rest decode"), globals, matches),
    }
}

//! The command line as a whole, and the process's exit status.

use std::ffi::OsString;

use clap::{ArgMatches, Command};
use hwtrace_api::{Outcome, Result};

use crate::commands::{archive, batch, decode, manuals, plugins, record};
use crate::flags::global;
use crate::globals::Globals;
use crate::outputs::{DUMP, OUTPUT_COMMANDS, OutputCommand};
use crate::signals::handle_signals;
use crate::terminal::tell;

pub fn definition() -> Command {
    definition_with(|_| true)
}

/// Defining every flag takes a fifth of a small decode, so a command that decodes gets its flags
/// only if it `is_named`.
fn definition_with(is_named: impl Fn(&str) -> bool) -> Command {
    let decoding = |own: &OutputCommand| match is_named(own.name) {
        true => decode::definition(own),
        false => Command::new(own.name).about(own.about),
    };
    let root = Command::new("hwtrace")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help("Try it:\n  hwtrace report --demo")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(OUTPUT_COMMANDS.map(decoding))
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

/// Runs the process's command line, tells stderr how it went, and returns the exit status.
pub fn main(arguments: Vec<OsString>) -> u8 {
    keep_freed_memory();
    handle_signals();
    let definition = definition_with(|name| arguments.iter().any(|argument| argument == name));
    match run(&definition.get_matches_from(arguments)) {
        Ok(Outcome { notes, incomplete, regression, .. }) => {
            notes.iter().chain(&regression).for_each(|note| tell(note));
            match regression {
                Some(_) => 4,
                None if incomplete => 3,
                None => 0,
            }
        }
        Err(error) if error.is_closed_pipe() => 0,
        Err(error) => {
            tell(&error.to_string());
            if error.is_usage() { 2 } else { 1 }
        }
    }
}

/// Batches are freed and allocated by the megabyte. By default glibc returns each to the kernel
/// and faults it in again, which can cost as much as the decode.
#[allow(unsafe_code)]
fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: no other thread is allocating yet.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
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

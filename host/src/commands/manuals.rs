//! `hwtrace completions` and `hwtrace man`: the command line's definition, for shells and for man.

use std::io::Write;
use std::path::PathBuf;

use clap::{ArgMatches, Args};
use clap_complete::Shell;

use crate::cli::{Action, Command, Globals, definition, parsed};
use crate::job::Outcome;
use crate::{Error, Result};

inventory::submit!(Command {
    name: "completions",
    rank: 95,
    about: "Print a script that completes hwtrace's commands and flags in a shell",
    examples: "hwtrace completions bash > ~/.local/share/bash-completion/completions/hwtrace\n\
               hwtrace completions fish > ~/.config/fish/completions/hwtrace.fish",
    flags: Completions::augment_args,
    action: Action::Run(completions),
});

inventory::submit!(Command {
    name: "man",
    rank: 96,
    about: "Print the main man page, or write those of all commands into a folder",
    examples: "hwtrace man | man -l -\nhwtrace man ~/.local/share/man/man1",
    flags: Man::augment_args,
    action: Action::Run(man),
});

#[derive(Args)]
struct Completions {
    /// The shell that will read the script
    shell: Shell,
}

#[derive(Args)]
struct Man {
    /// Where the pages go; it is created if need be
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

fn completions(_: &Globals, matches: &ArgMatches) -> Result<Outcome> {
    let Completions { shell } = parsed(matches)?;
    // The generator panics if a write fails, as it does when a pipe is closed.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition(), "hwtrace", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(Outcome::default())
}

fn man(_: &Globals, matches: &ArgMatches) -> Result<Outcome> {
    match parsed::<Man>(matches)?.folder {
        None => clap_mangen::Man::new(definition().disable_help_subcommand(true))
            .render(&mut std::io::stdout().lock())?,
        Some(folder) => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(definition(), &folder))
            .map_err(Error::io(format_args!("cannot write into {}", folder.display())))?,
    }
    Ok(Outcome::default())
}

//! `hwtrace completions` and `hwtrace man`: the command line's definition, for shells and for man.

use std::io::Write;
use std::path::PathBuf;

use clap::{ArgMatches, Args, Command};
use clap_complete::Shell;
use hwtrace_api::{Error, Outcome, Result};

use super::help::{described, parsed};

pub fn definitions() -> [Command; 2] {
    [
        described(
            Completions::augment_args(Command::new("completions")),
            "Print a script that completes hwtrace's commands and flags in a shell",
            "hwtrace completions bash > ~/.local/share/bash-completion/completions/hwtrace\n\
             hwtrace completions fish > ~/.config/fish/completions/hwtrace.fish",
        ),
        described(
            Man::augment_args(Command::new("man")),
            "Print the main man page, or write those of all commands into a folder",
            "hwtrace man | man -l -\nhwtrace man ~/.local/share/man/man1",
        ),
    ]
}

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

pub fn completions(mut root: Command, matches: &ArgMatches) -> Result<Outcome> {
    let Completions { shell } = parsed(matches)?;
    // The generator panics if a write fails, as it does when a pipe is closed.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut root, "hwtrace", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(Outcome::default())
}

pub fn man(root: Command, matches: &ArgMatches) -> Result<Outcome> {
    match parsed::<Man>(matches)?.folder {
        None => clap_mangen::Man::new(root.disable_help_subcommand(true))
            .render(&mut std::io::stdout().lock())?,
        Some(folder) => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(root, &folder))
            .map_err(Error::io(format_args!("cannot write into {}", folder.display())))?,
    }
    Ok(Outcome::default())
}

//! Shows a long result in the user's pager.

use std::env::var_os;
use std::fs::File;
use std::io::{self, IsTerminal, Seek};
use std::os::fd::AsFd;
use std::process::Command;

use hwtrace_api::Result;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::stdio::dup2_stdout;

use crate::signals::catch_interrupts;
use crate::terminal::can_draw;

/// The first of these that is set names the pager.
const VARIABLES: [&str; 2] = ["HWTRACE_PAGER", "PAGER"];
/// As in perf, `less` quits if all fits the screen, does not fold lines, and leaves the text behind.
const LESS_FLAGS: &str = "FRSX";
/// The shell's exit codes for a command that it cannot run or cannot find.
const NOT_RUN: [Option<i32>; 2] = [Some(126), Some(127)];

/// Does `work`, and shows what that wrote to stdout in the pager, if stdout is a terminal.
///
/// The pager starts only when the work has succeeded, so it never hides progress or an error, and
/// the time spent reading does not count towards a time limit.
pub fn paged<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(mut pager) = pager() else { return work() };
    let mut text =
        File::from(memfd_create("report", MemfdFlags::CLOEXEC).map_err(io::Error::from)?);
    let terminal = io::stdout().as_fd().try_clone_to_owned()?;
    dup2_stdout(&text).map_err(io::Error::from)?;
    let result = work();
    dup2_stdout(terminal).map_err(io::Error::from)?;
    let value = result?;

    // Ctrl-C is the pager's key. If it ended us, the shell would take the terminal from the pager.
    catch_interrupts();
    text.rewind()?;
    if !pager.stdin(text.try_clone()?).status().is_ok_and(|it| !NOT_RUN.contains(&it.code())) {
        text.rewind()?;
        io::copy(&mut text, &mut io::stdout())?;
    }
    Ok(value)
}

fn pager() -> Option<Command> {
    let mut pager = match VARIABLES.into_iter().find_map(var_os) {
        _ if !io::stdout().is_terminal() => return None,
        Some(line) if line.is_empty() => return None,
        Some(line) => {
            let mut shell = Command::new("/bin/sh");
            shell.arg("-c").arg(line);
            shell
        }
        None if can_draw() && var_os("TERM").is_some() => Command::new("less"),
        None => return None,
    };
    pager.env("LESS", var_os("LESS").unwrap_or_else(|| LESS_FLAGS.into()));
    Some(pager)
}

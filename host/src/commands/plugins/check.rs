//! `hwtrace plugins check`: runs the library's trials on a plugin, and prints how each went.

use std::cell::Cell;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use clap::Args;
use hwtrace_api::text::printable;
use hwtrace_api::{Error, Finding, Options, Outcome, PluginCheck, Result};

use crate::flags::job::placed_elf;
use crate::signals::abort;
use crate::terminal::{self, Terminal};

/// How long one trial of a plugin may take.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct CheckFlags {
    /// The plugin's shared library
    file: PathBuf,
    /// A capture that the plugin decodes; without one, its decoder gets only nonsense
    #[arg(short, long, value_name = "CAPTURE")]
    input: Option<PathBuf>,
    /// Look for the traced binaries under this folder
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    /// The program that ran, for a capture that the plugin imports
    #[arg(long, value_name = "FILE[@ADDRESS]")]
    elf: Vec<PathBuf>,
}

pub fn run(CheckFlags { file, input, symfs, elf }: CheckFlags) -> Result<Outcome> {
    input.iter().try_for_each(|input| terminal::refuse_as_input(input))?;
    let mut options = Options::default();
    (options.code.symfs, options.elf) = (symfs, elf.into_iter().map(placed_elf).collect());
    let library = PluginCheck::new(&file, input.as_deref(), options)?;
    let (failures, mut decoded) = (Cell::new(0), false);
    for plugin in library.plugins() {
        writeln!(io::stdout(), "{} {}", printable(&plugin.name), plugin.version)?;
        decoded |= library.check(plugin, &Terminal::new(false), &|name, trial| {
            failures.set(failures.get() + usize::from(!passes(name, trial)?));
            Ok(())
        })?;
    }
    let unusable = |reason| Err(Error::Input(format!("{}: {reason}", file.display())));
    match input {
        _ if failures.get() > 0 => unusable(format!("{} of the checks failed", failures.get())),
        _ if library.plugins().iter().all(|plugin| plugin.decoder.is_none()) => {
            Ok(Outcome::default())
        }
        Some(input) if !decoded => unusable(format!("it claims no trace in {}", input.display())),
        Some(_) => Ok(Outcome::default()),
        None => Ok(Outcome {
            notes: vec!["give a capture with -i to check decoding too".to_owned()],
            ..Outcome::default()
        }),
    }
}

/// Names the trial first, so that a crash or a hang shows which it was.
fn passes(name: &str, trial: &dyn Fn() -> Finding) -> Result<bool> {
    let mut out = io::stdout();
    write!(out, "  {name:32}")?;
    out.flush()?;
    let (working, watchdog) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        if watchdog.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            let _ = writeln!(io::stdout());
            abort(&["the plugin has not answered for a minute"]);
        }
    });
    let finding = trial();
    drop(working);
    let line = match &finding {
        Ok(detail) => format!("ok      {detail}"),
        Err(fault) => format!("FAILED  {fault}"),
    };
    writeln!(out, "{}", printable(line.trim_end()))?;
    Ok(finding.is_ok())
}

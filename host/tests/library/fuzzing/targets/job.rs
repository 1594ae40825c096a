//! Runs command lines inside the process, where a fuzzer can see which code they reach.

use std::ffi::OsString;
use std::sync::{Arc, LazyLock, Mutex};

use hwtrace::cli::{self, Command};
use hwtrace::code::Library;
use hwtrace::engine::Tuning;
use hwtrace::job::Job;
use hwtrace::plugin::Registry;
use hwtrace::{Error, Result};
use hwtrace_tests::{Args, Case};

/// How the host's words start when a plugin has a bug, rather than a bad input.
const PLUGIN_FAULTS: [&str; 4] = ["panicked", "it returned", "it defined", "it planned"];

pub static REGISTRY: LazyLock<Registry> =
    LazyLock::new(|| Registry::load(&[], true).expect("the bundled plugins load"));
static DEFINITION: LazyLock<Mutex<clap::Command>> = LazyLock::new(|| cli::definition().into());

/// Runs `line` on the case's `input`, and throws the result away. Returns whether there was one.
pub fn run(case: &Case, input: &str, line: impl Args, tiny_units: bool) -> bool {
    case.write("symfs/.keep", "");
    let places = [("-i", input), ("--symfs", "symfs"), ("--buildid-dir", "symfs")];
    let places = places.into_iter().flat_map(|(flag, name)| [flag.into(), case.path(name).into()]);
    let line = line.into_args();
    match job(line.iter().cloned().chain(places), tiny_units)
        .and_then(|job| job.run(&REGISTRY, &Arc::new(Library::default())))
    {
        Err(Error::Plugin { reason, .. })
            if PLUGIN_FAULTS.iter().any(|fault| reason.starts_with(fault)) =>
        {
            panic!("{line:?}: {reason}")
        }
        result => result.is_ok(),
    }
}

fn job(line: impl Iterator<Item = OsString>, tiny_units: bool) -> Result<Job> {
    let words = ["hwtrace".into()].into_iter().chain(line);
    let matches =
        DEFINITION.lock().expect("parsing does not panic").try_get_matches_from_mut(words);
    let matches = matches.map_err(|error| Error::Usage(error.to_string()))?;
    let (name, flags) = matches.subcommand().expect("a subcommand is required");
    let command = Command::named(name).expect("the command is registered");
    let (unit_bytes, batch_len) = if tiny_units { (Some(64), 3) } else { (None, 2048) };
    Ok(Job {
        options: cli::parsed(flags)?,
        per_pmu: Vec::new(),
        outputs: vec![command.output(flags.clone(), Some("/dev/null".into()))?],
        tuning: Tuning { threads: 1, unit_bytes, batch_len, show_progress: false },
    })
}

//! Runs command lines inside the process, where a fuzzer can see which code they reach.

use std::ffi::OsString;
use std::sync::{LazyLock, Mutex};

use hwtrace::cli;
use hwtrace::flags::{self, Layer};
use hwtrace::job::Job;
use hwtrace::outputs::OutputCommand;
use hwtrace_api::{Error, Host, Result, Tuning};
use hwtrace_tests::{Args, Case};

/// How the host's words start when a plugin has a bug, rather than a bad input.
const PLUGIN_FAULTS: [&str; 4] = ["panicked", "it returned", "it defined", "it planned"];

pub static DEFINITION: LazyLock<Mutex<clap::Command>> = LazyLock::new(|| cli::definition().into());

/// Runs `line` on the case's `input`, and throws the result away. Returns whether there was one.
pub fn run(case: &Case, input: &str, line: impl Args, tiny_units: bool) -> bool {
    case.write("symfs/.keep", "");
    let places = [("-i", input), ("--symfs", "symfs"), ("--buildid-dir", "symfs")];
    let places = places.into_iter().flat_map(|(flag, name)| [flag.into(), case.path(name).into()]);
    // `diff` names the input as its old run too.
    let placed = |word: OsString| if word == "perf.data" { case.path(input).into() } else { word };
    let line = Vec::from_iter(line.into_args().into_iter().map(placed));
    let (unit_bytes, batch_len) = if tiny_units { (Some(64), 3) } else { (None, 2048) };
    let mut host = Host::new();
    host.tuning = Tuning { threads: 1, unit_bytes, batch_len };
    match job(line.iter().cloned().chain(places)).and_then(|job| job.run(&host)) {
        Err(Error::Plugin { reason, .. }) => {
            assert_is_no_bug(&reason);
            false
        }
        result => result.is_ok(),
    }
}

/// Panics if the `reason` for which a plugin failed is a bug of its own.
pub fn assert_is_no_bug(reason: &str) {
    assert!(!PLUGIN_FAULTS.iter().any(|fault| reason.starts_with(fault)), "{reason}");
}

fn job(line: impl Iterator<Item = OsString>) -> Result<Job> {
    let words = ["hwtrace".into()].into_iter().chain(line);
    let matches =
        DEFINITION.lock().expect("parsing does not panic").try_get_matches_from_mut(words);
    let matches = matches.map_err(|error| Error::Usage(error.to_string()))?;
    let (name, matches) = matches.subcommand().expect("a subcommand is required");
    let command = OutputCommand::named(name).expect("the command decodes");
    let output = command.output(
        &Layer::typed(&command.flags(), matches)?,
        Some("/dev/null".into()),
        &Default::default(),
    );
    Ok(Job {
        settings: Layer::typed(&flags::job::flags(), matches)?.resolve(),
        outputs: vec![output?],
    })
}

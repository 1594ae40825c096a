//! Whatever a file holds, and however a run is stopped, each decoding command ends cleanly.

mod damage;
mod endings;
mod hostile;

use std::process::Command;

use hwtrace_tests::{Args, Case, Run, binary};

/// A run that takes more than 20 s of CPU time, 512 MiB or 2 minutes is killed.
const BOUNDED: &str = r#"ulimit -t 20; ulimit -d 524288; exec timeout -s KILL 120 "$@""#;

/// `hwtrace` with `args`, from a `script` that ends by running `"$@"`.
fn from_shell(case: &Case, script: &str, args: impl Args) -> Command {
    let mut command = case.command("sh");
    command.args(["-c", script, "sh"]).arg(binary()).args(args.into_args()).args(["-j", "2"]);
    if case.symfs().exists() {
        command.args(["--symfs", "symfs"]);
    }
    command
}

/// Runs `hwtrace`, and asserts that it ended by itself and without a panic.
#[track_caller]
fn bounded(case: &Case, args: impl Args) -> Run {
    let run = Run::of(&mut from_shell(case, BOUNDED, args));
    let is_clean = matches!(run.code, Some(0..=3)) && !run.stderr.contains("panicked");
    assert!(is_clean, "{} ended with {:?}:\n{}", run.command, run.code, run.stderr);
    run
}

/// Asserts exit 1, and one line on stderr that holds `cause`.
#[track_caller]
fn assert_refused(run: Run, cause: &str) {
    assert_eq!(run.stderr.lines().count(), 1, "{}:\n{}", run.command, run.stderr);
    run.exits(1).says(cause);
}

/// What is in the case's folder besides its inputs.
fn outputs(case: &Case) -> Vec<String> {
    let entries = case.path("").read_dir().unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name != "perf.data" && name != "symfs").collect()
}

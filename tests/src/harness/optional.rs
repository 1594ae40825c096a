//! Tools and data that a machine may lack. A test that needs one returns early, and says so.

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::thread;

use super::workspace_root;

/// Tools that must be a particular build, and the variable that gives each one's path.
const NAMED_BY_VARIABLE: [(&str, &str); 2] =
    [("perf", "HWTRACE_PERF"), ("trc_pkt_lister", "HWTRACE_OPENCSD")];

/// Says that the running test is skipped, on the real stderr: the test runner hides `eprintln!`.
pub fn skipped(reason: &str) {
    let line = format!("skipped {}: {reason}\n", thread::current().name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).expect("stderr should be open");
}

/// The folder of real traces.
pub fn corpus() -> Option<PathBuf> {
    let folder = workspace_root().join("../shared/corpus").canonicalize().ok();
    if folder.is_none() {
        skipped("there is no ../shared/corpus");
    }
    folder
}

/// The folder of the standard captures, with their truth files and `symfs`.
pub fn captures() -> Option<PathBuf> {
    folder_from_env("HWTRACE_CAPTURES")
}

/// The folder that `variable` names. It is an error to name one that does not exist.
pub fn folder_from_env(variable: &str) -> Option<PathBuf> {
    let folder = path_from_env(variable);
    if folder.is_none() {
        skipped(&format!("{variable} is not set"));
    }
    folder
}

/// The path of a program: `perf` (7.3) from `HWTRACE_PERF`, `trc_pkt_lister` from
/// `HWTRACE_OPENCSD`, any other from `PATH`. With `HWTRACE_REQUIRE_TOOLS=1` a missing one fails.
pub fn tool(name: &str) -> Option<PathBuf> {
    let (path, reason) = match NAMED_BY_VARIABLE.iter().find(|(tool, _)| *tool == name) {
        Some((_, variable)) => {
            (path_from_env(variable), format!("{variable} does not give the path of {name}"))
        }
        None => (search_path(name), format!("{name} is not installed")),
    };
    if path.is_none() {
        assert!(env::var_os("HWTRACE_REQUIRE_TOOLS").is_none_or(|value| value != "1"), "{reason}");
        skipped(&reason);
    }
    path
}

fn path_from_env(variable: &str) -> Option<PathBuf> {
    let path = workspace_root().join(env::var_os(variable).filter(|value| !value.is_empty())?);
    assert!(path.exists(), "{variable} is {}, which does not exist", path.display());
    Some(path)
}

fn search_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|it| it.is_file())
}

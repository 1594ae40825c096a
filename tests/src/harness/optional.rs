//! Tools and data that a machine may lack. Asking for one that is missing skips the test.

use std::env;
use std::path::PathBuf;

use super::{Case, skip, workspace_root};

/// Tools that must be a particular build, and the variable that gives each one's path.
const NAMED_BY_VARIABLE: [(&str, &str); 2] =
    [("perf", "HWTRACE_PERF"), ("trc_pkt_lister", "HWTRACE_OPENCSD")];

/// Skips the running test because it needs `what`, or fails it under `HWTRACE_REQUIRE_TOOLS=1`.
pub fn missing(what: &str) -> ! {
    let is_required = env::var_os("HWTRACE_REQUIRE_TOOLS").is_some_and(|value| value == "1");
    assert!(!is_required, "HWTRACE_REQUIRE_TOOLS is 1, and this test needs {what}");
    skip(&format!("needs {what}"))
}

/// The folder of real traces.
pub fn corpus() -> PathBuf {
    const FOLDER: &str = "../shared/corpus";
    workspace_root().join(FOLDER).canonicalize().unwrap_or_else(|_| missing(FOLDER))
}

/// The folder of the standard captures, with their truth files and `symfs`.
pub fn captures() -> PathBuf {
    path_from_env("HWTRACE_CAPTURES")
        .unwrap_or_else(|| missing("the standard captures in HWTRACE_CAPTURES"))
}

/// The captures from the emulated board, with a folder for each boot.
pub fn board() -> PathBuf {
    path_from_env("HWTRACE_BOARD")
        .unwrap_or_else(|| missing("the board's captures in HWTRACE_BOARD"))
}

/// The flags that read the board's capture `BOOT/NAME` with that boot's files, and none of the user's.
pub fn board_input(capture: &str) -> String {
    let path = board().join(capture);
    let (boot, path) = (path.parent().expect("a boot").display(), path.display());
    format!("-i {path}.data --symfs {boot}/symfs --buildid-dir {boot}/.debug")
}

/// The board's kernels, as `VERSION/vmlinux`. They are a large download, so are never required.
pub fn board_kernels() -> PathBuf {
    path_from_env("HWTRACE_BOARD_KERNELS")
        .unwrap_or_else(|| skip("opt in with the board's kernels in HWTRACE_BOARD_KERNELS"))
}

/// The path of a program: `perf` (7.3) from `HWTRACE_PERF`, `trc_pkt_lister` from
/// `HWTRACE_OPENCSD`, and any other from `PATH`.
pub fn tool(name: &str) -> PathBuf {
    match NAMED_BY_VARIABLE.iter().find(|(tool, _)| *tool == name) {
        Some((_, variable)) => path_from_env(variable)
            .unwrap_or_else(|| missing(&format!("the path of {name} in {variable}"))),
        None => search_path(name).unwrap_or_else(|| missing(name)),
    }
}

/// The path of a Python that can import `modules`, a list with commas.
pub fn python_with(modules: &str) -> PathBuf {
    let python = tool("python3");
    if Case::new().run_tool(&python, ["-c", &format!("import {modules}")]).code != Some(0) {
        missing(&format!("the Python modules {modules}"));
    }
    python
}

/// The path in `variable`, if it is set. It is an error to give one that does not exist.
fn path_from_env(variable: &str) -> Option<PathBuf> {
    let path = workspace_root().join(env::var_os(variable).filter(|value| !value.is_empty())?);
    assert!(path.exists(), "{variable} is {}, which does not exist", path.display());
    Some(path)
}

fn search_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|it| it.is_file())
}

//! Makes a test of each packet script in `tests/scripts`. docs/testing.md describes their language.

mod capture;
mod expect;
mod packets;
mod script;

use std::fs;
use std::path::{Path, PathBuf};

use capture::Capture;
use hwtrace_tests::{Case, tool, trial, workspace_root};
use libtest_mimic::Trial;
use script::Script;

pub fn trials() -> impl Iterator<Item = Trial> {
    paths().map(|path| {
        let name = format!("{}::{}", module_path!(), path.file_stem().unwrap().display());
        trial(&name, move || decodes_as_it_expects(&path))
    })
}

fn paths() -> impl Iterator<Item = PathBuf> {
    fs::read_dir(workspace_root().join("tests/scripts")).unwrap().map(|entry| entry.unwrap().path())
}

fn load(path: &Path) -> (Script, Capture, Case) {
    let script = Script::parse(&fs::read_to_string(path).unwrap()).unwrap();
    let case = Case::new();
    let capture = Capture::write(&script, &case).unwrap();
    (script, capture, case)
}

fn decodes_as_it_expects(path: &Path) {
    let (script, _, case) = load(path);
    assert!(!script.expectations.is_empty(), "the script expects nothing");
    for section in &script.expectations {
        expect::check(section, &script, &case).unwrap();
    }
}

/// A second opinion on the expectations, wherever a snapshot can hold the case.
#[test]
fn opencsd_finds_the_expected_ranges() {
    let lister = tool("trc_pkt_lister");
    for path in paths() {
        let (script, capture, case) = load(&path);
        let ranges = script.expectations.iter().find(|section| section.name == "ranges");
        if let (Some(ranges), Some(sink)) = (ranges, &capture.for_opencsd) {
            script.setup.snapshot(&case, &script.programs[0].1, sink);
            let expected = expect::ranges(ranges, &script).unwrap();
            assert_eq!(case.opencsd_ranges(&lister), expected, "{}", path.display());
        }
    }
}

//! Runs every packet script in `tests/scripts`. docs/testing.md describes their language.

mod capture;
mod expect;
mod packets;
mod script;

use std::panic::{self, AssertUnwindSafe};
use std::{env, fs};

use capture::Capture;
use hwtrace_tests::{Case, tool, workspace_root};
use script::Script;

/// Runs `check` on each script, or on those whose name holds `$HWTRACE_SCRIPT`.
fn for_each_script(check: impl Fn(&Script, &Capture, &Case)) {
    let filter = env::var("HWTRACE_SCRIPT").unwrap_or_default();
    let folder = fs::read_dir(workspace_root().join("tests/scripts")).unwrap();
    let mut paths = Vec::from_iter(folder.map(|entry| entry.unwrap().path()));
    paths.retain(|path| path.file_name().unwrap().to_string_lossy().contains(&filter));
    paths.sort();
    assert!(!paths.is_empty(), "no script matches {filter:?}");

    paths.retain(|path| {
        let run = || {
            let script = Script::parse(&fs::read_to_string(path).unwrap()).unwrap();
            let case = Case::new();
            check(&script, &Capture::write(&script, &case).unwrap(), &case);
        };
        let failed = panic::catch_unwind(AssertUnwindSafe(run)).is_err();
        if failed {
            eprintln!("^ in {}", path.display());
        }
        failed
    });
    assert!(paths.is_empty(), "these scripts failed: {paths:#?}");
}

#[test]
fn scripts_decode_as_they_expect() {
    for_each_script(|script, _, case| {
        assert!(!script.expectations.is_empty(), "the script expects nothing");
        for section in &script.expectations {
            expect::check(section, script, case).unwrap();
        }
    });
}

/// A second opinion on the expectations, wherever a snapshot can hold the case.
#[test]
fn opencsd_finds_the_expected_ranges() {
    let Some(lister) = tool("trc_pkt_lister") else { return };
    for_each_script(|script, capture, case| {
        let ranges = script.expectations.iter().find(|section| section.name == "ranges");
        if let (Some(ranges), Some(sink)) = (ranges, &capture.for_opencsd) {
            script.setup.snapshot(case, &script.programs[0].1, sink);
            assert_eq!(case.opencsd_ranges(&lister), expect::ranges(ranges, script).unwrap());
        }
    });
}

//! The demo capture is a true trace of the demo program.

use std::fs;

use hwtrace_tests::{Case, every_path, hwtrace, tool, workspace_root};

#[test]
fn the_demo_reports_all_its_instructions() {
    let report = every_path("report --demo --format json").success().json();
    assert_eq!(report["totals"]["instructions"], 345_979);
    assert_eq!(report["totals"]["taken_branches"], 70_145);
    assert_eq!(report["rows"][0]["symbol"], "crc_byte");
}

#[test]
fn the_documented_command_makes_the_same_capture() {
    tool("qemu-aarch64");
    let (case, demo) = (Case::new(), workspace_root().join("host/demo"));
    fs::copy(demo.join("demo"), case.path("demo")).unwrap();
    let line = "ete --run demo --return-stack --timestamp-bytes 32";
    case.run_tool(env!("CARGO_BIN_EXE_hwtrace-synth"), line).success();
    assert!(fs::read(case.data()).unwrap() == fs::read(demo.join("demo.data")).unwrap());
    assert!(case.read("perf.data.truth.json").starts_with(r#"{"instructions":345979,"#));
}

#[test]
fn report_takes_what_perfs_users_type() {
    let report = |flags: &str| hwtrace(format!("report --demo {flags}")).success().stdout;
    assert_eq!(report("--stdio -n -f --no-children"), report(""));
    assert_eq!(report("--sort +pid,sym"), report("--sort comm,dso,symbol,pid"));
}

//! A kernel that has patched itself, decoded from its unpatched vmlinux.

use hwtrace_tests::Case;
use hwtrace_tests::coresight::patched_kernel::{WITH_TRACEPOINT, WITHOUT_TRACEPOINT, capture};
use serde_json::Value;

fn report_of(turns: &[&str]) -> Value {
    let case = Case::new();
    capture(&case, turns);
    case.every_path("report --format json --sort symbol").success().json()
}

fn instructions(report: &Value, symbol: &str) -> u64 {
    let row = report["rows"].as_array().unwrap().iter().find(|row| row["symbol"] == symbol);
    row.map_or(0, |row| row["instructions"].as_u64().unwrap())
}

#[test]
fn the_trace_shows_which_alternatives_and_static_keys_were_on() {
    for (turn, entry, tracepoint) in [(WITH_TRACEPOINT, 8, 3), (WITHOUT_TRACEPOINT, 8, 0)] {
        let report = report_of(&[turn; 50]);
        let found = ["_text", "entry", "tracepoint"].map(|name| instructions(&report, name));
        assert_eq!(found, [2, entry, tracepoint].map(|each| 50 * each), "{report}");
        assert_eq!(report["problems"].as_array().unwrap().len(), 0, "{report}");
    }
}

#[test]
fn a_key_that_changes_during_the_recording_costs_its_code_and_invents_none() {
    let report = report_of(&[[WITH_TRACEPOINT; 25], [WITHOUT_TRACEPOINT; 25]].concat());
    assert_eq!(
        ["_text", "entry", "tracepoint"].map(|name| instructions(&report, name)),
        [100, 0, 0]
    );
    assert!(report["problems"][0]["reason"].as_str().unwrap().ends_with("record with --kcore"));
}

//! Captures from elsewhere whose right answers are known.

use std::fs;

use hwtrace_tests::model::Truth;
use hwtrace_tests::{Case, args, captures, corpus, every_path};
use serde_json::Value;

/// The capture's truth, and its report with the plugins built in. Loaded ones must give the same.
fn truth_and_report(name: &str, sort: &str) -> (Value, Value) {
    let folder = captures();
    let (data, symfs) = (folder.join(format!("{name}.data")), folder.join("symfs"));
    let truth = fs::read(data.with_added_extension("truth.json")).unwrap();
    let line = args!["report", "--format", "json", "--sort", sort, "-i", data, "--symfs", symfs];
    let case = Case::new();
    let report = case.run(line.clone()).success().json();
    assert_eq!(case.run_loaded(line).success().json(), report);
    (serde_json::from_slice(&truth).unwrap(), report)
}

fn check_flow(name: &str) {
    let (truth, report) = truth_and_report(name, "dso");
    let mut expected = Truth::default();
    expected.instructions = truth["instructions"].as_u64().unwrap();
    expected.taken_branches = truth["taken_branches"].as_u64().unwrap();
    let blocks: Vec<(String, u64, u64, u64, u64)> =
        serde_json::from_value(truth["blocks"].clone()).unwrap();
    for (path, _offset, instructions, runs, taken) in blocks {
        let file = expected.files.entry(path.rsplit('/').next().unwrap().into()).or_default();
        file.instructions += instructions * runs;
        file.taken_branches += taken;
    }
    expected.assert_report(&report);
}

fn check_spe(name: &str) {
    let (truth, report) = truth_and_report(name, "dso");
    for key in ["records", "loads", "stores", "l1d_misses"] {
        assert_eq!(report["totals"][key], truth[key], "{key}");
    }
    assert_eq!(report["totals"]["branches"], truth["branch_records"]);
}

fn check_ptt(name: &str) {
    let (truth, report) = truth_and_report(name, "type");
    assert_eq!(report["totals"]["tlps"], truth["entries"]);
    assert_eq!(report["totals"]["payload_bytes"], truth["payload_bytes"]);
    for row in report["rows"].as_array().unwrap() {
        assert_eq!(row["tlps"], truth[row["type"].as_str().unwrap()], "{row}");
    }
}

macro_rules! equal_their_truth {
    ($($check:ident($name:ident)),*) => {$(
        #[test]
        fn $name() {
            $check(&stringify!($name).replace('_', "-"));
        }
    )*};
}

equal_their_truth! {
    check_flow(ete_small), check_flow(ete_thread), check_flow(ete_cpus), check_flow(etm4_etr),
    check_spe(spe_small), check_spe(spe_cpus), check_ptt(ptt_4dw), check_ptt(ptt_8dw)
}

#[test]
fn captures_from_a_phone_have_simpleperfs_counts() {
    let folder = corpus().join("simpleperf");
    let symfs = folder.join("symfs");
    for (name, instructions) in [("perf_etm.data", 944), ("perf_for_small_binary.data", 49_387)] {
        let data = folder.join(name);
        let run = every_path(args!["report", "--format", "json", "-i", data, "--symfs", symfs]);
        assert_eq!(run.success().json()["totals"]["instructions"], instructions, "{name}");
    }
}

#[test]
fn missing_binaries_are_charged_with_the_addresses_that_lead_into_them() {
    let folder = captures();
    let info = Case::new()
        .run(args!["info", "--format", "json", "-i", folder.join("ete-small.data")])
        .success();
    let problems = info.json()["problems"].as_array().unwrap().clone();
    let lost: f64 = problems.iter().map(|problem| problem["percent"].as_f64().unwrap()).sum();
    assert!(problems.len() == 4 && lost > 98.0, "{problems:?}");
}

//! Inputs that only a whole process can meet: standard input, and a file that changes.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use hwtrace_tests::Case;
use hwtrace_tests::perf::{Header, PMU_TYPE};
use hwtrace_tests::spe::{Record, Setup, encode};

const COMPLETION: u128 = 0x9420_8000;

/// A capture of `count` PCIe completions.
fn completions(count: usize, form: impl FnOnce(Header) -> Header) -> Case {
    let case = Case::new();
    let mut perf = form(Header::aux("hisi_ptt0_2", 0)).create(case.data()).unwrap();
    perf.auxtrace_info(6, &[PMU_TYPE.into()]).trace(&COMPLETION.to_le_bytes().repeat(count), 0);
    perf.finish().unwrap();
    case
}

#[test]
fn a_dash_reads_standard_input() {
    let case = completions(7, Header::pipe);
    let mut report = case.hwtrace(["report", "-i", "-", "--format", "json"]);
    let output = report.stdin(File::open(case.data()).unwrap()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["totals"]["tlps"], 7);
}

#[test]
fn a_file_that_shrinks_while_it_is_read_ends_with_a_message() {
    let case = completions(4 << 20, |header| header);
    let mut dump = case.hwtrace(["dump", "-j", "1"]);
    let mut dump = dump.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // The dump has begun, and the full pipe keeps it from finishing.
    dump.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    File::create(case.data()).unwrap();
    let output = dump.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("an input shrank"));
}

#[test]
fn a_capture_of_two_pmus_gives_both_or_the_one_that_is_named() {
    let (case, spe) = (Case::new(), Setup::default());
    let mut perf = spe.header().pmu("hisi_ptt0_2", 0).create(case.data()).unwrap();
    spe.preamble(&mut perf);
    perf.auxtrace_info(6, &[(PMU_TYPE + 1).into()]);
    perf.trace(&encode(&[Record::load(0x1000, 0x2000)]), 0);
    perf.aux_event(2).trace(&COMPLETION.to_le_bytes().repeat(3), 0);
    perf.finish().unwrap();
    let totals = |flags: &str| {
        let report = case.run(format!("report --format json {flags}")).success().json();
        ["records", "tlps"].map(|name| report["totals"][name].as_u64())
    };
    assert_eq!(totals(""), [Some(1), Some(3)]);
    for pmu in ["hisi_ptt0_2", "hisi_ptt", "hisi-ptt", "*ptt*"] {
        assert_eq!(totals(&format!("--pmu {pmu}")), [None, Some(3)]);
    }
    case.run("report --sort requester").exits(2).says("--pmu picks one of arm_spe_0, hisi_ptt0_2");
    assert_eq!(case.run("export --table ldst").success().stderr, "");
    case.run("export").exits(2).says("choose with --pmu");
    for command in ["report", "script"] {
        let chosen = |flags| case.run(format!("{command} --table ldst {flags}")).success().stdout;
        assert_eq!(chosen(""), chosen("--pmu arm_spe_0"));
    }
    let run = case.run("report --format text -o perf.data").exits(2);
    assert!(run.stderr.ends_with("is the input; choose another output\n"), "{}", run.stderr);
}

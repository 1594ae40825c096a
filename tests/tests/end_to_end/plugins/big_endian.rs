//! A capture from a big-endian machine reads as the same one from a little-endian machine does.

use hwtrace_tests::perf::EitherEndian;
use hwtrace_tests::{Case, tool};

use super::edited_example;

fn outputs(case: &Case, capture: Vec<u8>) -> String {
    case.write("perf.data", capture);
    let commands =
        ["info", "export", "script --no-itrace --show-mmap-events --show-task-events -F +brstack"];
    commands.map(|it| case.run(format!("--plugin-dir plugins {it}")).success().stdout).concat()
}

#[test]
fn both_byte_orders_give_the_same_results() {
    let case = edited_example(&[]);
    for form in [EitherEndian::file, EitherEndian::pipe] {
        let [little, big] = [false, true]
            .map(|is_big| outputs(&case, form(&EitherEndian { is_big, has_trace: true })));
        assert_eq!(big, little);
        for known in ["mainframe", "1000,0x80000000,64,1,write", "worker", "/a/prog", "/M/", "/321"]
        {
            assert!(big.contains(known), "{known} in {big}");
        }
    }
}

#[test]
fn perf_agrees_that_the_capture_is_big_endian() {
    let (perf, case) = (tool("perf"), Case::new());
    let [little, big] = [false, true].map(|is_big| {
        case.write("perf.data", EitherEndian { is_big, has_trace: false }.file());
        case.run_tool(&perf, "script --no-itrace -F comm,tid,period,ip,brstack").success().stdout
    });
    assert!(big == little && big.contains("worker") && big.contains("/321"), "{big}\n{little}");
}

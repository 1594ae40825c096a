//! Running perf, for which a script stands in, since the tests' machine has no trace hardware.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use hwtrace_tests::interruptible;

use super::machine::Machine;

const CAP_PERFMON: u64 = 1 << 38;
/// Refuses to count, and shows what it is asked to record.
const UNPRIVILEGED_PERF: &str = r#"[ "$1" = record ] && echo "$@""#;

fn machine(perf: &str) -> Machine {
    let machine = Machine::new().spe("arm_spe_0", "0");
    machine.case.write("script", format!("#!/bin/sh\n{perf}\n"));
    // A file that this process wrote could be open in another test's child, and so fail to run.
    machine.case.run_tool("install", "script perf").success();
    machine
}

#[test]
fn perf_gets_the_arguments_and_gives_the_exit_status() {
    let run = machine(r#"echo "$@"; exit 7"#).record("--perf ./perf -o out.data ls -l -o x");
    let line = "record -e arm_spe_0/ts_enable=1,jitter=1/u -m 4M,64M --no-buildid-mmap \
                -o out.data -- ls -l -o x\n";
    assert_eq!(run.exits(7).stdout, line);
}

#[test]
fn ctrl_c_lets_perf_finish_its_file() {
    let finish = "trap 'sleep 0.2; echo whole > perf.data; exit' INT";
    let machine =
        machine(&format!("{finish}; echo ready; for i in $(seq 300); do sleep 0.1; done"));
    let mut command = interruptible(&machine.command("--perf ./perf -a"));
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    machine.case.run_tool("sh", ["-c", &format!("kill -INT {}", child.id())]).success();
    child.wait().unwrap();
    assert_eq!(machine.case.read("perf.data"), "whole\n");
}

#[test]
fn a_missing_perf_is_named() {
    machine("").record("--perf ./absent true").exits(1).says("cannot run ./absent").says("--perf");
}

#[test]
fn the_permission_that_is_missing_is_named() {
    for (args, allowed) in
        [("-a", 0), ("-C 0", 0), ("--kernel", 1), ("--set physical=true", 1), ("", 2)]
    {
        let args = format!("--perf ./perf {args} true");
        let machine = machine(UNPRIVILEGED_PERF).user(allowed + 1, 0);
        machine.record(&*args).exits(1).says(&format!("perf_event_paranoid={allowed}"));
        let machine = machine.user(allowed, 0);
        machine.record(&*args).success().prints("record -e");
        machine.user(4, CAP_PERFMON).record(args).success().prints("record -e");
    }
}

#[test]
fn a_perf_with_capabilities_of_its_own_may_record() {
    machine(r#"echo "$@""#).user(2, 0).record("--perf ./perf -a").success().prints("record -e");
}

#[test]
fn a_perf_that_may_lock_memory_gets_large_buffers() {
    machine(r#"echo "$@""#).user(2, 0).record("--perf ./perf true").prints("-m 4M,64M ");
    let limited = r#"case "$*" in *dummy*) exit 1;; esac; echo "$@""#;
    machine(limited).user(2, 0).record("--perf ./perf true").prints("-m 512K,4M ");
}

#[test]
fn a_kernel_that_cannot_be_copied_is_an_error_before_perf_starts() {
    let machine = machine(UNPRIVILEGED_PERF);
    fs::remove_file(machine.case.path("proc/kcore")).unwrap();
    machine.record("--perf ./perf --kernel true").exits(1).says("--no-kcore");
    machine.record("--perf ./perf --kernel --no-kcore true").success();
}

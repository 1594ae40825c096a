//! `record --trigger`, with this machine's own breakpoints. A script stands in for perf.

use hwtrace_tests::{Run, skip, tool};

use super::machine::Machine;

/// It logs each turn, and calls `rare` or crashes in the turn that its argument names.
const PROGRAM: &str = r#"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
__attribute__((noinline)) void rare(void) { usleep(100000); }
void *run(void *turn) {
  for (int now = 1; now <= 5; now++) {
    dprintf(1, "%d", now);
    if (now == atoi(turn)) rare();
    if (now == -atoi(turn)) *(volatile int *)0 = 0;
  }
  return 0;
}
int main(int count, char **arguments) {
  pthread_t thread;
  freopen("log", "w", stdout);
  pthread_create(&thread, 0, run, arguments[1]);
  pthread_join(thread, 0);
}
"#;

/// Its capture is its arguments, and what the program had logged a while after it was told to stop.
const PERF: &str = r#"#!/bin/sh
[ "$1" = record ] || exit 0
while read -r command; do
  echo ack
  if [ "$command" = stop ]; then sleep 0.3; { echo "$@"; cat log; } > perf.data; exit; fi
done
"#;

fn record(symbol: &str, turn: i32) -> (Machine, Run) {
    let machine = Machine::new().spe("arm_spe_0", "0");
    machine.case.write("prog.c", PROGRAM);
    machine.case.run_tool(tool("cc"), "-O1 -w prog.c -o prog -pthread").success();
    machine.case.write("script", PERF);
    machine.case.run_tool("install", "script perf").success();
    let mut command = machine.command(format!("--perf ./perf --trigger {symbol} -- ./prog {turn}"));
    let run = Run::of(command.env_remove("PROCFS_PATH"));
    if run.stderr.contains("under a breakpoint") {
        skip(&run.stderr);
    }
    (machine, run)
}

#[test]
fn the_program_waits_at_its_trigger_while_perf_saves_the_trace() {
    let (machine, run) = record("rare", 3);
    run.success().says("`rare` was called");
    let capture = machine.case.read("perf.data");
    assert!(capture.contains(" -p ") && capture.contains("--snapshot=e"), "{capture}");
    assert!(capture.ends_with("\n123"), "{capture}");
    assert_eq!(machine.case.read("log"), "12345");
}

#[test]
fn a_function_of_a_library_and_a_crash_are_triggers_too() {
    record("usleep", 2).1.success().says("`usleep` was called");
    let (machine, run) = record("rare", -4);
    run.success().says("the program died").says("SIGSEGV");
    assert!(machine.case.read("perf.data").ends_with("\n1234"));
}

#[test]
fn a_trigger_that_does_not_fire_or_exist_is_an_error() {
    record("rare", 9).1.exits(1).says("`rare` was not called");
    let (machine, run) = record("raer", 1);
    run.exits(1).says("did you mean `rare`");
    assert!(!machine.case.path("log").exists());
}

#[test]
fn a_snapshot_leaves_the_size_of_its_buffers_to_perf() {
    let words = Machine::new().spe("arm_spe_0", "0").words("--snapshot true");
    assert!(words.contains(&"--snapshot=e".into()) && !words.contains(&"-m".into()), "{words:?}");
}

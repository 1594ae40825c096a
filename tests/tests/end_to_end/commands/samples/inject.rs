//! The files that `inject` writes, as perf reads them.

use hwtrace_tests::coresight::{Context, Packets, Setup};
use hwtrace_tests::{Case, Elf, board, spe, tool};

use super::{record, two_timed_cpus, words};

/// Checks that perf prints from a file, and from a pipe's format, what `script` prints directly.
fn assert_perf_reads(case: &Case, itrace: &str, fields: &str) {
    case.every_path(format!("inject --itrace={itrace} --strip -o file.data")).success();
    case.write("pipe.data", case.run(format!("inject --itrace={itrace}")).success().stdout_bytes);
    let perf = tool("perf");
    let ours = case.run(format!("script --itrace={itrace} --ns -F {fields}")).success().stdout;
    assert!(ours.lines().count() > 5);
    for file in ["file.data", "pipe.data"] {
        let theirs =
            case.run_tool(&perf, format!("script --symfs symfs -i {file} --ns -F {fields}"));
        assert_eq!(words(&theirs.success().stdout), words(&ours), "{itrace} in {file}");
    }
}

#[test]
fn perf_reads_samples_of_flow() {
    let (case, _) = record(two_timed_cpus(), 3, 2000, 1);
    assert_perf_reads(&case, "i1000il", "comm,tid,cpu,time,period,event,ip,sym,dso,brstack");
    assert_perf_reads(&case, "b", "tid,time,event,ip,sym,addr");
    assert_perf_reads(&case, "i1000ig", "tid,time,ip,sym");
}

#[test]
fn perf_reads_samples_of_records() {
    let (case, _) = record(spe::Setup::cpus(2), 2, 2000, 2);
    assert_perf_reads(&case, "i1ifM", "comm,cpu,time,event,ip,sym,addr,weight,data_src,phys_addr");
    assert_perf_reads(&case, "bl", "time,ip,sym,brstack");
}

#[test]
fn no_samples_leave_no_file() {
    let (case, _) = record(two_timed_cpus(), 1, 2000, 3);
    case.run("inject --itrace=b --tid 5 -o out.data").exits(1).says("passes the filters");
    case.run("inject --itrace=e -o out.data").exits(1).says("add i or b");
    assert!(!case.path("out.data").exists());
}

#[test]
fn trace_dated_after_its_thread_exits_keeps_its_symbols() {
    let (case, setup) = (Case::new(), Setup::ete());
    let mapping = case.install("/prog", &Elf::assemble(0x40_0000, "main: nop; b main"));
    let mut packets = Packets::new();
    packets.start(0x40_0000, Context::user(1000)).atoms("EEEEEE");
    let mut perf = setup.create(case.data()).unwrap();
    perf.time(1).exec("prog").mmap(&mapping).itrace_start().time(8).exit().time(9);
    perf.trace(&setup.sink_bytes(0, packets.bytes()), setup.aux_flags());
    perf.finish().unwrap();
    assert_perf_reads(&case, "i1i", "comm,ip,sym,dso");
}

/// Only with `i` among the letters does perf give its samples a period.
#[test]
fn samples_of_records_are_those_that_perf_injects() {
    let perf = tool("perf");
    let (case, _) = record(spe::Setup::cpus(1), 1, 0, 2);
    let fields = "hw:comm,tid,cpu,time,period,event,ip,sym,addr,weight,data_src";
    for (letters, more) in [("i1ifmtaMb", ""), ("i1il", ",brstack")] {
        let inject = format!("inject -i perf.data --itrace={letters} --strip -o");
        case.run(format!("{inject} ours.data")).success();
        case.run_tool(&perf, format!("{inject} theirs.data")).success();
        let [ours, theirs] = ["ours", "theirs"].map(|file| {
            let script = format!("script --symfs symfs -i {file}.data --ns -F {fields}{more}");
            case.run_tool(&perf, script).success().stdout
        });
        assert!(ours.lines().count() > 5);
        assert_eq!(words(&ours), words(&theirs), "{letters}");
    }
}

/// Counts the samples with the flag of a call: in `flags` of a trace, and in the raw data of a file.
const CALL_COUNTER: &str = r#"
#include <stdio.h>
struct sample { unsigned long before[12]; int cpu; unsigned flags; unsigned long more[5];
                unsigned char cpumode, correlates; unsigned short misc; unsigned raw_size; unsigned *raw; };
long calls;
int filter_event(void *data, struct sample *it, void *context) {
  calls += (it->raw_size ? *it->raw : it->flags) >> 1 & 1;
  return 1;
}
int stop(void *data, void *context) { printf("%ld calls", calls); return 0; }
"#;

#[test]
fn a_dlfilter_finds_the_flags_of_branches() {
    let (case, _) = record(two_timed_cpus(), 1, 2000, 1);
    case.write("count.c", CALL_COUNTER);
    case.run_tool(tool("cc"), "-shared -fPIC count.c -o count.so").success();
    case.run("inject --itrace=b --strip -o file.data").success();
    let lines = case.run("script --itrace=c -F flags,ip").success().stdout;
    let is_call = |line: &&str| ["call", " int", "async"].iter().any(|flag| line.contains(flag));
    let calls = lines.lines().filter(is_call).count();
    let counted = case.run_tool(tool("perf"), "script -i file.data --dlfilter ./count.so");
    assert!(calls > 10);
    assert_eq!(counted.success().stdout, format!("{calls} calls"));
}

#[test]
fn without_timestamps_perf_still_tells_the_programs_of_one_thread_apart() {
    let (case, boot) = (Case::new(), board().join("odd"));
    std::fs::copy(boot.join("exec-chain.data"), case.data()).unwrap();
    std::os::unix::fs::symlink(boot.join("symfs"), case.symfs()).unwrap();
    assert_perf_reads(&case, "i1000i", "comm,ip,dso");
}

//! Text that a program has moved onto anonymous huge pages.

use hwtrace_tests::perf::Mapping;
use hwtrace_tests::spe::{self, Record, encode};

use super::*;

const HUGE: u64 = 2 << 20;

#[test]
fn text_that_moves_during_the_recording_keeps_its_file() {
    for name in
        ["//anon", "/anon_hugepage (deleted)", "/mnt/huge/libhugetlbfs.tmp.a1B2c3 (deleted)"]
    {
        let case = ten_turns(START, |case, perf| {
            perf.mmap(&case.install("/prog", &looping(START, "spin")));
            perf.time(2).mmap(&Mapping::code(name, START, HUGE));
        });
        assert_eq!(report(&case, "dso,symbol"), ["prog spin 30"], "{name}");
    }
}

#[test]
fn text_that_moved_before_the_recording_is_known_by_what_is_left_of_its_file() {
    let (head, function) = (0x1000, looping(START + 0x100, "spin"));
    let mut code = vec![0; (head + HUGE + 0x1000) as usize];
    code[head as usize + 0x100..][..function.code.len()].copy_from_slice(&function.code);
    let program = Elf { symbols: function.symbols, ..Elf::new(START - head, code) };
    for (start, offset) in [(START - head, 0), (START + HUGE, head + HUGE)] {
        let case = ten_turns(START + 0x100, |case, perf| {
            let whole = case.install("/prog", &program);
            perf.mmap(&Mapping::code("//anon", START, HUGE));
            perf.mmap(&Mapping {
                start,
                size: 0x1000,
                file_offset: whole.file_offset + offset,
                ..whole
            });
        });
        assert_eq!(report(&case, "dso,symbol"), ["prog spin 30"]);
    }
}

#[test]
fn memory_that_is_not_whole_huge_pages_is_a_jits() {
    let case = ten_turns(START, |case, perf| {
        perf.mmap(&case.install("/unloaded.so", &looping(START, "spin")));
        perf.time(2).mmap(&Mapping::code("//anon", START, 0x10000));
    });
    case.run("report").exits(1).says("no file holds this code");
}

/// A JIT has huge pages where a library was, and another process still runs that library.
fn with_a_jit_over_a_library(case: &Case, perf: &mut PerfData) {
    let library = case.install("/lib.so", &Elf::assemble(START, "spin: nop 2; b spin"));
    perf.process(2000).exec("other").mmap(&library).process(1000).mmap(&library);
    perf.time(2).mmap(&Mapping::code("//anon", START, HUGE));
    case.write("symfs/tmp/perf-1000.map", format!("{START:x} 100 jitted\n"));
}

#[test]
fn flow_that_contradicts_the_file_is_not_counted_in_it() {
    let mut packets = Packets::new();
    packets
        .start(START, Context::user(1000))
        .atoms("EEN")
        .start(START, Context::user(2000))
        .atoms("E");
    let case = traced(&mut packets, with_a_jit_over_a_library);
    assert_eq!(report(&case, "tid,symbol"), ["2000 spin 3"]);
}

#[test]
fn records_that_contradict_the_file_go_to_the_jit() {
    let case = Case::new();
    let mut perf = spe::Setup::cpus(1).create(case.data()).unwrap();
    with_a_jit_over_a_library(&case, perf.time(1).exec("prog"));
    let records = [START, START + 4].map(|pc| Record::load(pc, 0x9000).at(500));
    perf.itrace_start().time(1000).trace(&encode(&records), 0);
    perf.finish().unwrap();
    assert_eq!(report(&case, "dso,symbol"), ["[JIT] tid 1000 jitted 2"]);
}

//! Code that a JIT compiler made.

use hwtrace_tests::coresight::exception;
use hwtrace_tests::jitdump::JitDump;
use hwtrace_tests::perf::Mapping;
use hwtrace_tests::spe::{self, Record, encode};
use hwtrace_tests::tool;

use super::*;

const DUMP: &str = "/work/jit-1000.dump";

fn map_dump(perf: &mut PerfData) -> &mut PerfData {
    perf.mmap(&Mapping::code(DUMP, 0x7000_0000, 0x1000))
}

fn map_code(perf: &mut PerfData) -> &mut PerfData {
    perf.mmap(&Mapping::code("//anon", START, 0x10000))
}

fn jitted_loop() -> Case {
    ten_turns(START, |_, perf| _ = map_code(map_dump(perf)))
}

#[test]
fn a_jitdump_gives_code_names_and_lines() {
    for (padding, shift) in [(0, 0), (JitDump::V8, 0x40)] {
        let (case, mut dump) = (jitted_loop(), JitDump::new(1, padding, 0));
        let lines = [(START + shift, "hot.js", 1), (START + shift + 4, "hot.js", 2)];
        dump.lines(2, START, &lines).record(4, 2, &[0; 24]).load(2, &looping(START, "JS:*hot"));
        case.write(format!("symfs{DUMP}"), &dump.0);
        case.write("hot.js", "while (on)\n  count++;\n");
        assert_eq!(report(&case, "dso,symbol"), ["[JIT] tid 1000 JS:*hot 30"]);
        assert_eq!(report(&case, "srcline"), ["hot.js:2 20", "hot.js:1 10"]);
        assert_eq!(case.run("annotate").success().prints("count++;").prints("b.ne").stderr, "");
        case.every_path("profile --format folded").success().prints(";JS:*hot 30");

        case.run("archive -o run.tar").success();
        std::fs::remove_dir_all(case.symfs()).unwrap();
        assert_eq!(report(&case, "symbol -i run.tar"), ["JS:*hot 30"]);
    }
}

#[test]
fn lines_that_lie_outside_their_function_are_dropped() {
    let (case, mut dump) = (jitted_loop(), JitDump::new(1, 0, 0));
    dump.lines(2, START, &[(START, "freed memory", 1), (0x6261_6a73, "", 7)]);
    case.write("jit-1000.dump", &dump.load(2, &looping(START, "hot")).0);
    assert_eq!(report(&case, "symbol,srcline"), ["hot [unknown] 30"]);
}

#[test]
fn a_missing_or_damaged_jitdump_is_named() {
    let case = jitted_loop();
    case.run("report").exits(1).says("/work/jit-1000.dump has a JIT's code, and was not found");
    case.write("jit-1000.dump", [7; 100]);
    case.run("report").exits(1).says("not a little-endian jitdump file");
    let mut dump = JitDump::new(1, 0, 0);
    dump.load(2, &looping(START, "hot")).load(3, &looping(START + 16, "cut")).0.pop();
    case.write("jit-1000.dump", &dump.0);
    case.run("report").success().prints("hot").says("is cut short or damaged at 0x70");
}

/// At perf's times 2,000, 4,000 and 6,000, a JIT logs a function, replaces it with a longer one,
/// and moves the first. The dump's clock has these times at `logged`.
fn replacing(mut dump: JitDump, logged: impl Fn(u64) -> u64) -> Vec<u8> {
    let (old, new) = (looping(START, "old"), Elf::assemble(START, "new: ldr; nop 3; b.ne new"));
    dump.load(logged(2000), &old).load(logged(4000), &new).relocate(
        logged(6000),
        0,
        &old,
        START + 0x100,
    );
    dump.0
}

/// Each of those versions turns ten times, 1,000 after it was logged.
fn traced_over_time(setup: &Setup, case: &Case) {
    let mut perf = setup.create(case.data()).unwrap();
    map_dump(perf.time(1).exec("prog").time(100));
    map_code(perf.time(1990)).itrace_start();
    // A JIT that never has memory both writable and executable maps it again for each function.
    map_code(perf.time(4010));
    let mut packets = Packets::new();
    packets.sync();
    for (time, address) in [(3000, START), (5000, START), (7000, START + 0x100)] {
        packets.trace_on().address_and_context(address, Context::user(1000));
        if setup.timestamps {
            packets.timestamp(time);
        }
        packets.atoms("EEEEEEEEEE").exception(exception::IRQ, address);
    }
    setup.write(perf.time(9000), packets.bytes(), 0);
    perf.finish().unwrap();
}

#[test]
fn reused_addresses_have_the_code_of_their_time_whatever_the_dumps_clock() {
    const WALL_CLOCK: u64 = 1_800_000_000_000_000;
    const TICKS: u64 = 1;
    let case = Case::new();
    traced_over_time(&Setup { timestamps: true, ..Setup::ete() }, &case);
    let dumps = [
        replacing(JitDump::new(50_100, 0, 0), |time| time + 50_000),
        replacing(JitDump::new(WALL_CLOCK, 0, 0), |time| time - 1900),
        replacing(JitDump::new(WALL_CLOCK, 0, TICKS), |time| time),
    ];
    for dump in dumps {
        case.write("jit-1000.dump", dump);
        assert_eq!(report(&case, "symbol"), ["old 60", "new 50"]);
    }
}

#[test]
fn trace_with_no_times_is_never_counted_in_the_wrong_function() {
    let case = Case::new();
    let mut perf =
        spe::Setup { per_thread: true, ..spe::Setup::cpus(1) }.create(case.data()).unwrap();
    let records = [START, START + 0x100].map(|pc| Record::load(pc, 0x9000));
    map_code(map_dump(perf.exec("prog"))).itrace_start().trace(&encode(&records), 0);
    perf.finish().unwrap();
    case.write("jit-1000.dump", replacing(JitDump::new(100, 0, 0), |time| time));
    assert_eq!(report(&case, "symbol"), ["[ambiguous] 1", "old 1"]);

    traced_over_time(&Setup::ete(), &case);
    let run = case.every_path("report --format csv --sort symbol").success();
    assert_eq!(rows(&run.says("nothing shows which")), ["old 30"]);
}

#[test]
fn a_file_from_perf_inject_needs_no_program_headers() {
    const PROGRAM_HEADER_COUNT: usize = 56;
    let mut file = Elf { build_id: Vec::new(), ..looping(0x40, "hot") }.to_bytes();
    file[PROGRAM_HEADER_COUNT] = 0;
    let case = ten_turns(START, |case, perf| {
        case.write("symfs/tmp/jitted-1000-0.so", file);
        let function = Mapping::code("/tmp/jitted-1000-0.so", START, 12);
        map_code(map_dump(perf)).mmap(&Mapping { file_offset: 0x1040, ..function });
    });
    assert_eq!(report(&case, "dso,symbol"), ["jitted-1000-0.so hot 30"]);
    assert_eq!(case.run("report").stderr, "");
}

#[test]
fn with_only_a_perf_map_the_traced_addresses_have_names() {
    let (caller, mut packets) = (Elf::assemble(0x1000, "main: blr; b main"), Packets::new());
    packets.start(0x1000, Context::user(1000));
    for _ in 0..3 {
        packets.atom(true).address(START).atoms("NE").address(START + 0x40).atoms("E");
        packets.address(START + 8).atoms("NNE").address(0x1004).atom(true);
    }
    let case =
        traced(&mut packets, |case, perf| _ = map_code(perf.mmap(&case.install("/prog", &caller))));
    let arrivals = || {
        let text = case.every_path("report").success().says("have a JIT write a jitdump").stdout;
        let rows = text.lines().filter(|line| line.contains("[JIT]"));
        Vec::from_iter(rows.map(|row| Vec::from_iter(row.split_whitespace().skip(1)).join(" ")))
    };
    assert_eq!(arrivals(), ["3 [JIT] tid 1000 [unknown] 0x400000"]);
    case.write("symfs/tmp/perf-1000.map", "400000 40 outer\n400040 40 inner\n");
    let named = ["inner 0x400040", "outer 0x400000", "outer 0x400008"];
    assert_eq!(arrivals(), named.map(|row| format!("3 [JIT] tid 1000 {row}")));
}

#[test]
fn a_perf_map_is_asked_for_and_is_found_beside_the_capture_even_in_a_tar_file() {
    let case = Case::new();
    let mut perf = spe::Setup::default().create(case.data()).unwrap();
    map_code(perf.time(1).exec("prog")).itrace_start().time(1000);
    perf.trace(&encode(&[Record::load(START, 0x9000)]), 0);
    perf.finish().unwrap();
    case.run("report --symfs .").success().says("/tmp/perf-1000.map was not found");
    let map = case.write("perf-1000.map", "400000 40 hot\n");
    assert_eq!(report(&case, "symbol"), ["hot 1"]);
    case.run_tool(tool("tar"), "cf run.tar perf.data perf-1000.map").success();
    std::fs::remove_file(map).unwrap();
    assert_eq!(report(&case, "symbol -i run.tar"), ["hot 1"]);
}

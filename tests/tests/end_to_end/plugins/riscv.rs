//! Flow in an instruction set that the host does not know, through the N-Trace example.

use std::sync::LazyLock;

use hwtrace_tests::perf::Header;
use hwtrace_tests::{Case, tool};

use super::examples::{PACKAGED_API, build_example, case_with};

/// The offset of each instruction is in its comment.
const PROGRAM: &str = "\
.globl _start; .type _start, @function; _start:
    c.li a0, 1          # 0
    lui a1, 0x12345     # 2
    c.nop               # 6
    jal leaf            # 8
1:  lui a1, 0x12345     # c
    c.nop               # 10
    c.bnez a0, 1b       # 12
    c.jr a2             # 14
.size _start, . - _start
.type leaf, @function; leaf:
    c.nop               # 16
    c.jr ra             # 18
.size leaf, . - leaf
";
const BASE: u64 = 0x10000;
const START: [u64; 6] = [0, 2, 6, 8, 0x16, 0x18];
const LOOP: [u64; 3] = [0xc, 0x10, 0x12];

fn library(name: &str, old: &str, new: &str) -> Vec<u8> {
    let case = case_with(&PACKAGED_API);
    build_example(&case, "riscv", name, |source| source.replace(old, new));
    std::fs::read(case.path("plugins/plugin.so")).unwrap()
}

static EXAMPLE: LazyLock<Vec<u8>> = LazyLock::new(|| library("riscv", "", ""));

fn message(code: u8, fields: &[u64]) -> Vec<u8> {
    let mut bytes = vec![code << 2];
    for field in fields {
        let len = field.checked_ilog2().unwrap_or(0) / 6 + 1;
        bytes.extend((0..len).map(|part| ((field >> (6 * part)) as u8) << 2));
        *bytes.last_mut().unwrap() |= 1;
    }
    *bytes.last_mut().unwrap() |= 3;
    bytes
}

/// The program's run with `turns` repeated turns of its loop and two more. Then it jumps to `leaf`,
/// and tracing stops after one instruction.
fn run_of(turns: u64) -> Vec<u8> {
    let count = 8 + 4 * (turns + 2) + 1;
    [
        message(9, &[0, BASE / 2]),
        message(27, &[0b11 << 4 | 2, turns]),
        message(28, &[count << 2, 0x16 / 2, 0b110]),
        message(33, &[1 << 6]),
    ]
    .concat()
}

fn addresses_of(turns: usize) -> Vec<u64> {
    let offsets = [&START[..], &LOOP.repeat(turns + 2), &[0x14, 0x16]].concat();
    offsets.iter().map(|offset| BASE + offset).collect()
}

fn case_of(plugin: &[u8], trace: &[u8]) -> Case {
    let (case, _) = (Case::new(), tool("ld.lld-22"));
    case.write("program.s", PROGRAM);
    let build = "--target=riscv64 -march=rv64ic -mno-relax -g -nostdlib -fuse-ld=lld -Wl,-Ttext=0x10000,--image-base=0";
    case.run_tool(tool("clang-22"), format!("{build} program.s -o program")).success();
    case.write("plugins/plugin.so", plugin);
    case.write("run.ntrace", trace);
    case
}

fn on_raw(command: &str) -> String {
    format!("--plugin-dir plugins {command} -i run.ntrace --elf program")
}

fn addresses(script: &str) -> Vec<u64> {
    script.lines().map(|line| u64::from_str_radix(line.trim(), 16).unwrap()).collect()
}

#[test]
fn every_output_is_right_to_the_instruction() {
    let case = case_of(&EXAMPLE, &run_of(3).repeat(20));
    let run = |command| case.every_path(on_raw(command)).success();
    assert_eq!(addresses(&run("script --itrace=i1i -F ip").stdout), addresses_of(3).repeat(20));
    run("script --itrace=i1i -F ip,insnlen,disasm").prints("10008 ilen: 4\t\tjal 0x10016");
    let lines = run("report --sort srcline --format csv");
    lines.prints("program.s:3,20,").prints("program.s:6,100,").prints("program.s:7,100,");
    run("annotate _start").prints("0x1000c <_start+0xc>").prints("0x01, 0x00");
    run("profile --format folded").prints("_start;leaf 40");
    run("dump").prints("History { history: 3, times: 3 }");
    case.run("plugins check plugins/plugin.so -i run.ntrace --elf program")
        .success()
        .prints("100.00%");

    // Only Arm's trace calls an indirect jump a return, and hides where the trace ended.
    let branches = run("script --itrace=b -F flags,ip,addr").stdout;
    let branches = Vec::from_iter(branches.split_whitespace()).join(" ");
    assert!(branches.contains("jmp 10014 => 10016 tr end jmp 10016 => 10018"), "{branches}");
}

#[test]
fn without_sizes_no_address_is_invented() {
    let plugin = library("sizeless", "InstructionSetTable::of::<RiscV<64>>(),", "");
    let case = case_of(&plugin, &run_of(3));
    for command in [
        "script --itrace=i1i",
        "report --sort srcline",
        "annotate",
        "report --inline",
        "export --columns +srcline",
    ] {
        let run = case.run(on_raw(command)).exits(1).says("does not give the sizes");
        assert_eq!(run.stdout, "", "{command}");
    }
    assert_eq!(
        case.run(on_raw("report --format json")).success().json()["totals"]["instructions"],
        23
    );
    for command in ["script", "profile --format folded", "report -o report.html", "export"] {
        case.run(on_raw(command)).success();
    }
}

#[test]
fn sizes_that_contradict_a_block_are_refused() {
    let plugin = library(
        "contradicted",
        "Some(Instruction::read(code, XLEN)?.size)",
        "code.first().map(|_| 2)",
    );
    case_of(&plugin, &run_of(3)).run(on_raw("report")).exits(1).says("impossible block at 0x10000");
}

#[test]
fn an_announced_repeat_is_not_taken_for_a_stuck_decoder() {
    // These few bytes stand for 31 million turns.
    let repeat = message(27, &[0xffff_ffff << 4 | 2, 1_000_000]);
    let case = case_of(&EXAMPLE, &[message(9, &[0, (BASE + 0xc) / 2]), repeat].concat());
    let report = case.run(on_raw("report --format json")).success().json();
    assert_eq!(report["totals"]["instructions"], 93_000_000);
}

#[test]
fn a_chunk_continues_the_last_unless_trace_was_lost() {
    // The idle byte puts the end of the first word within a message.
    let (case, trace) = (case_of(&EXAMPLE, &[]), [vec![0xff], run_of(3)].concat());
    let capture = |flags| {
        let mut perf = Header::aux("ntrace0", 0).cpus(1).create(case.data()).unwrap();
        perf.auxtrace_info(1000, &[64]);
        perf.cpu(0).time(1000).trace(&trace[..8], flags);
        perf.cpu(0).time(2000).trace(&trace[8..], 0);
        perf.finish().unwrap();
        case.every_path("--plugin-dir plugins dump").success().stdout.matches("Bad").count()
    };
    assert_eq!((capture(0), capture(1)), (0, 2));
}

#[test]
fn wrapped_flow_runs_in_its_mapped_file() {
    let case = case_of(&EXAMPLE, &run_of(3));
    case.run("plugins wrap --pmu ntrace0 --info 64 --map program@0xf000 run.ntrace").success();
    let script = case.run("--plugin-dir plugins script --itrace=i1i -F ip").success();
    assert_eq!(addresses(&script.stdout), addresses_of(3));
}

#[test]
fn errors_are_listed_when_nothing_decodes() {
    let case = case_of(&EXAMPLE, &[message(9, &[0, 0x4000]), message(3, &[5])].concat());
    case.run(on_raw("script --itrace=e"))
        .exits(1)
        .prints("ip 0x8000 code 0: no_code")
        .says("could be decoded");
}

#[test]
fn instrumentation_reaches_script() {
    let gap = "self.walker.event(Event::new(EventKind::GAP";
    let write = "self.walker.event(Event::new(EventKind::INSTRUMENTATION, 0xbeef), sink);";
    let case =
        case_of(&library("instrumented", gap, &format!("{write}{gap}")), &run_of(3).repeat(9));
    let script = case.every_path(on_raw("script --itrace=w -F event,addr,ip")).success().stdout;
    assert_eq!(
        Vec::from_iter(script.split_whitespace()),
        ["instrumentation:", "beef", "10016"].repeat(9)
    );
}

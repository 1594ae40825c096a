//! lcov tracefiles of real programs.

use std::collections::BTreeSet;
use std::fs;

use hwtrace_tests::coresight::{Context, Packets, Setup};
use hwtrace_tests::model::Recorder;
use hwtrace_tests::perf::Mapping;
use hwtrace_tests::programs::cross_compile;
use hwtrace_tests::{Case, Elf, board_input, tool};
use object::{Object, ObjectSegment, ObjectSymbol};

const PROGRAM: &str = "\
volatile int sink;
static inline __attribute__((always_inline)) void note(int x) {
    sink = x;
}
__attribute__((noinline)) void never(int x) {
    if (x > 3)
        sink = 9;
}
void discarded(void) { sink = 1; }
__attribute__((noinline)) void spin(void) {
    do sink--;
    while (sink > 0);
}
int main(int count, char **words) {
    for (int i = 0; i < 10; i++) {
        note(i);
        if (sink % 5 == 0)
            note(4);
    }
    if (count > 7)
        never(count);
    spin();
    return 0;
}
";

fn traced(flags: &str) -> Case {
    let case = Case::new();
    let flags = format!("{flags} -ffunction-sections -Wl,--gc-sections");
    Recorder::new(Setup::ete()).capture(&case, &[&cross_compile(&case, "prog.c", PROGRAM, &flags)]);
    case
}

#[track_caller]
fn assert_has(tracefile: &str, lines: &str) {
    for line in lines.split_whitespace() {
        assert!(tracefile.lines().any(|found| found == line), "no {line} in\n{tracefile}");
    }
}

#[test]
fn lines_functions_and_branches_have_their_true_counts() {
    let case = traced("-g -O0");
    let run = case.every_path("profile --format lcov --binary prog").success();
    assert_has(
        &run.stdout,
        "DA:3,12 DA:6,0 DA:7,0 DA:11,9 DA:15,11 DA:16,10 DA:18,2 DA:21,0 DA:22,1",
    );
    assert_has(
        &run.stdout,
        "FN:2,note FNDA:12,note FN:5,never FNDA:0,never FNDA:1,spin FNF:4 FNH:3",
    );
    assert_has(&run.stdout, "BRDA:6,0,0,- BRDA:12,0,0,8 BRDA:12,0,1,1 BRDA:20,0,0,1 BRDA:20,0,1,0");
    assert!(!run.stdout.contains("discarded") && !run.stdout.contains("DA:9,"));
    assert!(!run.stdout.contains("lower bound") && run.stderr.is_empty(), "{}", run.stderr);
}

#[test]
fn optimised_code_keeps_its_calls_in_either_dwarf_version() {
    for flags in ["-O2 -gdwarf-4 -no-pie", "-O2 -gdwarf-5 -flto -fno-ipa-cp"] {
        let case = traced(flags);
        let run = case.run("profile --format lcov").success().says("libc.so.6 has no coverage");
        assert_has(
            &run.stdout,
            "DA:3,12 DA:7,0 DA:11,9 FN:2,note FNDA:0,never FNDA:1,spin FNDA:1,main",
        );
        assert_has(
            &run.stdout,
            &format!("SF:{}", case.path("prog.c").canonicalize().unwrap().display()),
        );
    }
}

#[test]
fn each_instance_of_a_template_is_a_function_and_adds_to_its_lines() {
    const SOURCE: &str = "\
        volatile int sink;
        struct Box { template <class T> static void put(T x); };
        template <class T> void Box::put(T x) {
            sink = x;
        }
        int main() { Box::put(1); Box::put(2); Box::put('3'); }
        ";
    let case = Case::new();
    let program = cross_compile(&case, "prog.cpp", SOURCE, "-g");
    Recorder::new(Setup::ete()).capture(&case, &[&program]);
    let run = case.run("profile --format lcov --binary prog").success();
    assert_has(
        &run.stdout,
        "DA:4,3 FN:3,_ZN3Box3putIiEEvT_ FNDA:2,_ZN3Box3putIiEEvT_ FNDA:1,_ZN3Box3putIcEEvT_",
    );
}

#[test]
fn stored_counts_need_the_traced_build_and_remember_gaps() {
    let case = traced("-g -O0");
    fs::remove_file(case.path("symfs/lib/libc.so.6")).unwrap();
    let direct = case.run("profile --format lcov --binary prog").success().says("lower bound");
    case.run("profile -o all.counts").success();
    let stored =
        case.run("profile all.counts --format lcov --binary prog").success().says("lower bound");
    assert_eq!(stored.prints("# some of what ran is not in the trace").stdout, direct.stdout);

    let other = cross_compile(&case, "prog.c", PROGRAM, "-g -O1");
    fs::copy(other.path, case.path("symfs/prog")).unwrap();
    case.run("profile all.counts --format lcov --binary prog").exits(1).says("another build ID");
}

#[test]
fn a_binary_without_dwarf_is_an_error() {
    let case = traced("-O0");
    case.run("profile --binary prog -o prog.info").exits(1).says("build with -g");
    assert!(!case.path("prog.info").exists());
}

#[test]
fn genhtml_renders_it() {
    let (genhtml, case) = (tool("genhtml"), traced("-g -O0"));
    case.run("profile -o prog.info").success();
    let run = case.run_tool(genhtml, "--branch-coverage prog.info -o html").success();
    run.prints("3 of 4 functions").prints("7 of 10 branches");
    assert!(case.read("html/index.html").contains("Branches"));
}

/// Only the first instruction runs. Each line that must have a branch says so.
#[test]
fn conditional_branches_that_never_ran_are_found_in_a32_and_t32() {
    const SOURCE: &str = "\
        .syntax unified; .global _start; .arm
        _start: b _start
        bne _start @ conditional
        bxeq lr @ conditional
        popgt {r4, pc} @ conditional
        addeq r0, r0, r1
        bx lr
        .word 0x1afffffe
        .thumb
        1: beq 1b @ conditional
        bne.w 1b @ conditional
        movw r0, #0xd000
        cbz r0, 2f @ conditional
        itt eq
        moveq r0, r1
        popeq {r4, pc} @ conditional
        2: pop {r4, pc}
        dmb ish
        svc 1
        b.w 1b
        ";
    let (clang, _linker) = (tool("clang-22"), tool("ld.lld-22"));
    let case = Case::new();
    case.write("symfs/prog.s", SOURCE);
    let flags = "--target=armv7a-linux-gnueabi -g -nostdlib -static -fuse-ld=lld";
    case.run_tool(clang, format!("{flags} symfs/prog.s -o symfs/prog")).success();
    let bytes = fs::read(case.path("symfs/prog")).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let start = file.symbol_by_name("_start").unwrap().address();
    let code = file.segments().find(|segment| segment.address() == start).unwrap();

    let setup = Setup::etm4();
    let mut perf = setup.create(case.data()).unwrap();
    let mapping =
        Mapping { file_offset: code.file_range().0, ..Mapping::code("/prog", start, code.size()) };
    perf.time(1).exec("prog").mmap(&mapping).itrace_start().time(1000);
    let mut packets = Packets::new();
    packets.start(start, Context { aarch64: false, ..Context::user(1000) }).atoms("E");
    setup.write(&mut perf, packets.bytes(), 0);
    perf.finish().unwrap();

    let tracefile = case.run("profile --format lcov").success().stdout;
    let found = tracefile.lines().filter_map(|line| line.strip_prefix("BRDA:")?.split(',').next());
    let marked = (1..).zip(SOURCE.lines()).filter(|(_, line)| line.ends_with("conditional"));
    assert_eq!(
        BTreeSet::from_iter(found.map(|line| line.parse().unwrap())),
        BTreeSet::<u32>::from_iter(marked.map(|(number, _)| number))
    );
}

#[test]
fn a_header_is_one_file_whichever_folder_includes_it() {
    let case = Case::new();
    let includes = |path| format!("#include \"{path}\"\n");
    case.write("half.h", "static int half(int x) { return x / 2; }");
    case.write("lib/lib.c", includes("../half.h") + "int lib(void) { return half(1); }");
    let main = includes("half.h") + "int lib(void); int main(void) { return half(lib()); }";
    let program = cross_compile(&case, "prog.c", &main, "-g lib/lib.c");
    Recorder::new(Setup::ete()).capture(&case, &[&program]);
    let tracefile = case.run("profile --format lcov --binary prog").success().stdout;
    assert_eq!(tracefile.matches("half.h").count(), 1, "{tracefile}");
    assert_has(&tracefile, "FNDA:2,half");
    let files = case.run("report --sort srcfile --format csv").success().stdout;
    assert_eq!(files.matches("half.h").count(), 1, "{files}");
}

#[test]
fn a_function_of_which_the_linker_kept_one_copy_counts_once() {
    const HEADER: &str = "\
        __attribute__((always_inline)) inline int leaf(int x) { return x + 1; }
        inline int shared(int x) {
            if (x & 1) x++;
            return leaf(x);
        }
        struct Common { int a, b, c, d, e, f, g, h; };
        inline Common common;
        __attribute__((used)) inline int first() { return common.a; }
        ";
    for (flags, runs_dwz) in [("", false), ("-fdebug-types-section", false), ("", true)] {
        let case = Case::new();
        case.write("shared.h", HEADER);
        case.write("lib.cpp", "#include \"shared.h\"\nint lib() { return shared(1); }");
        let main = "#include \"shared.h\"\nint lib(); int main() { return shared(lib()) - 5; }";
        let program = cross_compile(&case, "prog.cpp", main, &format!("-g lib.cpp {flags}"));
        if runs_dwz {
            case.run_tool(tool("dwz"), "prog").success();
        }
        Recorder::new(Setup::ete()).capture(&case, &[&program]);
        let tracefile = case.run("profile --format lcov --binary prog").success().stdout;
        assert_has(&tracefile, "FNDA:2,_Z6sharedi FNDA:2,_Z4leafi DA:3,2 DA:4,2 BRF:2");
        assert_eq!(tracefile.matches("SF:").count(), 3, "{tracefile}");
    }
}

#[test]
fn functions_that_gcc_gives_no_linkage_name_stay_apart() {
    const SOURCE: &str = "\
        #define INLINE __attribute__((always_inline))
        volatile int sink;
        namespace { struct A { INLINE void run() { sink = 1; } }; }
        namespace b { INLINE inline static void run() { sink = 2; } }
        static void put(int) { sink = 3; }
        static void put(double) { sink = 4; }
        int main(int count, char **) {
            auto once = []() INLINE { sink = 5; };
            auto never = []() INLINE { sink = 6; };
            A().run(), b::run(), b::run(), put(1.0), once();
            if (count > 7) put(1), never();
        }
        ";
    let case = Case::new();
    Recorder::new(Setup::ete()).capture(&case, &[&cross_compile(&case, "prog.cpp", SOURCE, "-g")]);
    let tracefile = case.run("profile --format lcov --binary prog").success();
    assert_has(&tracefile.stdout, "FNDA:2,b::run FNDA:0,put:5 FNDA:1,put:6 FNF:7 FNH:5");
    tracefile.prints("FN:9,main::{lambda#2}::operator()\n");
    let report = case.run("report --inline --sort symbol --dsos prog --format csv").success();
    report
        .prints("\n(anonymous namespace)::A::run,")
        .prints("\nb::run,")
        .prints("main::{lambda#1}");
}

#[test]
fn a_trace_that_was_paused_or_filtered_gives_a_lower_bound() {
    let captures = [
        ("odd/pause-resume", true),
        ("ete-vhe/filter", true),
        ("ete-vhe/start-stop", true),
        ("ete-vhe/timestamp", false),
    ];
    for (name, is_partial) in captures {
        let input = board_input(name);
        let run = Case::new().run(format!("profile {input} --binary work --format lcov")).success();
        assert_eq!(run.stdout.contains("lower bound"), is_partial, "{name}");
    }
}

#[test]
fn a_trace_that_goes_on_from_where_it_stopped_is_whole() {
    let program = Elf::assemble(0x40_0000, "main: bl work; b main\nwork: b main");
    for (resumed, is_partial) in [(0x40_0008, false), (0x40_0004, true)] {
        let (case, mut packets) = (Case::new(), Packets::new());
        for address in [0x40_0000, resumed] {
            packets.start(address, Context::user(1000)).atoms("E");
        }
        Setup::ete().capture(&case, &program, packets.bytes());
        case.run("profile -o own.counts").success();
        let run = case.run("diff own.counts own.counts").success();
        assert_eq!(run.stderr.contains("is not in its trace"), is_partial, "{}", run.stderr);
    }
}

#[test]
fn each_lambda_is_a_function() {
    const SOURCE: &str = "\
        int main(int count, char **) {
            auto twice = [&] { return count; };
            auto never = [&] { return -count; };
            return count > 7 ? never() : twice() - twice();
        }
        ";
    let case = Case::new();
    Recorder::new(Setup::ete()).capture(&case, &[&cross_compile(&case, "prog.cpp", SOURCE, "-g")]);
    let run = case.run("profile --format lcov --binary prog").success();
    assert_has(&run.stdout, "FN:2,_ZZ4mainENKUlvE_clEv FNDA:2,_ZZ4mainENKUlvE_clEv FNF:3 FNH:2");
}

//! The profiles that compilers read with no tool between, and the manual's recipe for each.

use std::path::Path;
use std::process::Command;

use hwtrace_tests::coresight::Setup;
use hwtrace_tests::model::{Recorder, Truth};
use hwtrace_tests::programs::Emulated;
use hwtrace_tests::{Case, Run, args, board, board_kernels, missing, spe, tool};

/// It is both C and C++. Its hot paths are those that a compiler would guess to be cold.
const PROGRAM: &str = r#"
#include <stdio.h>
#define APART __attribute__((noinline))

volatile unsigned sink;
static inline unsigned mix(unsigned x) {
    if (x % 64 != 0)
        return x * 31 + sink;
    for (unsigned i = 0; i < x % 5; i++) sink += i;
    return x;
}
APART unsigned work(unsigned x, int is_odd) {
    if (is_odd)
        sink = mix(x);
    else
        sink += x;
    return x + 1;
}
APART unsigned even(unsigned x) { return work(x, 0) * 3; }
APART unsigned odd(unsigned x) { return work(x + 1, 1); }
APART unsigned once(unsigned x) { return work(x, 0) * 5; }
APART unsigned down(unsigned x) { return x ? down(x - 1) ^ sink : 1; }
static unsigned common(unsigned x) { return x * 5 + 1; }
static unsigned rare(unsigned x) { return x / 3 + 11; }
unsigned (*volatile chosen[2])(unsigned) = {common, rare};

int main(void) {
    unsigned sum = once(1);
    for (unsigned i = 0; i < 20000; i++) {
        sum += even(i);
        if (i % 4 == 0)
            sum += odd(i);
        if (sink == 0x12345678)
            puts("never");
        sum += chosen[i % 100 == 0](i);
        if (i % 1000 == 0)
            sum += down(100);
        sum += mix(i);
    }
    printf("%u\n", sum);
}"#;

const RUST_PROGRAM: &str = r#"
use std::collections::BTreeMap;
use std::hint::black_box;

#[inline(never)]
fn classify(number: u32) -> u32 {
    match number % 97 {
        0 => black_box(number) / 7,
        1 => black_box(number) ^ 0x55,
        _ if black_box(number) % 128 != 5 => black_box(number) + 1,
        _ => black_box(3),
    }
}

fn main() {
    let mut counts = BTreeMap::new();
    for number in 0..200 {
        *counts.entry(number * 7919 % 31).or_insert(0) += 1;
    }
    let sum = (0..20_000).map(classify).filter(|it| black_box(*it) > 2).fold(0, u32::wrapping_add);
    println!("{sum} {counts:?}");
}"#;

const CLANG: &str = "clang-22 --target=aarch64-linux-gnu -O2 -g -fdebug-info-for-profiling prog.c";
const GCC: &str = "aarch64-linux-gnu-gcc -O2 -g prog.c";
const RUST_TARGET: &str = "aarch64-unknown-linux-gnu";
const PROBES: &str = "-fpseudo-probe-for-profiling -fuse-ld=lld";
/// These keep llvm-profgen from merging contexts, and from making its own choice of what to inline.
const KEEP_CONTEXTS: &str =
    "--gen-cs-nested-profile=0 --csspgo-preinliner=0 --csprof-merge-cold-context=0";

/// A program, and a trace of it.
struct Traced {
    case: Case,
    compiler: String,
    truth: Truth,
}

impl Traced {
    fn new(compiler: impl Into<String>) -> Self {
        Self::of(PROGRAM, compiler)
    }

    fn of(source: &str, compiler: impl Into<String>) -> Self {
        ["qemu-aarch64", "aarch64-linux-gnu-g++", "ld.lld-22"]
            .into_iter()
            .for_each(|it| _ = tool(it));
        let mut traced =
            Self { case: Case::new(), compiler: compiler.into(), truth: Truth::default() };
        traced.case.write("prog.c", source);
        traced.case.write("prog.rs", RUST_PROGRAM);
        traced.compile("-o prog");
        traced.truth =
            Recorder::new(Setup::ete()).capture(&traced.case, &[&traced.program("prog")]);
        traced
    }

    fn program(&self, name: &str) -> Emulated {
        Emulated::new(self.case.path(name))
    }

    fn compile(&self, flags: &str) -> Run {
        let mut words = self.compiler.split(' ').chain(flags.split(' '));
        // rustup needs this process's environment to find rustc.
        let mut command = Command::new(tool(words.next().unwrap()));
        Run::of(command.args(words).current_dir(self.case.path("")).env("RUSTC_BOOTSTRAP", "1"))
            .success()
    }

    fn profile(&self, arguments: &str) -> String {
        self.case.run(format!("profile --binary prog --format clang {arguments}")).success().stdout
    }

    /// The instructions and the taken branches of the program when it is rebuilt with `flags`.
    fn rebuilt(&self, flags: &str) -> [u64; 2] {
        self.compile(&format!("{flags} -o fast"));
        let qemu = tool("qemu-aarch64");
        let output =
            |name| self.case.run_tool(&qemu, ["-L", Emulated::SYSROOT, name]).success().stdout;
        assert_eq!(output("fast"), output("prog"));
        let own = Recorder::new(Setup::ete()).capture(&Case::new(), &[&self.program("fast")]).files
            ["fast"];
        [own.instructions, own.taken_branches]
    }

    /// Writes `ours.prof`, and `theirs.prof` through llvm-profgen, and asserts that they agree.
    fn assert_matches_profgen(&self, flags: &str, profgen_flags: &str) {
        for name in ["ours.prof", "prog.llvm"] {
            self.case.run(format!("profile --binary prog -o {name} {flags}")).success();
        }
        let overlap = overlap_with_profgen(&self.case, Path::new("prog"), profgen_flags);
        assert!(overlap >= 99.0, "{overlap}% for {}", self.compiler);
    }

    /// `flag` gives the compiler the profile whose name follows it.
    fn assert_rebuilds_as_well_as_with_profgen(&self, flag: &str) {
        let [ours, theirs] =
            ["ours", "theirs"].map(|it| self.rebuilt(&format!("{flag}={it}.prof")));
        assert!(ours[0] <= theirs[0] && ours[1] <= theirs[1], "{ours:?} and {theirs:?}");
        assert!(ours[1] < self.truth.files["prog"].taken_branches, "{ours:?}");
    }
}

/// How alike, in percent, `ours.prof` is to what llvm-profgen makes of `prog.llvm`.
fn overlap_with_profgen(case: &Case, binary: &Path, flags: &str) -> f64 {
    let mut profgen = case.command(tool("llvm-profgen-22"));
    profgen.args(["--unsymbolized-profile=prog.llvm", "--format=text", "--output=theirs.prof"]);
    Run::of(profgen.args(flags.split_whitespace()).arg("--binary").arg(binary)).success();
    let compared =
        case.run_tool(tool("llvm-profdata-22"), "overlap --sample theirs.prof ours.prof");
    let report = compared.success().stdout;
    let (_, rest) = report.split_once("Whole program profile similarity: ").expect(&report);
    rest.split('%').next().unwrap().parse().unwrap()
}

/// A function's or a context's first line, and all that is indented below it.
fn section<'p>(profile: &'p str, name: &str) -> Vec<&'p str> {
    let mut lines = profile.lines().skip_while(|line| !line.starts_with(&format!("{name}:")));
    let head = lines.next().unwrap_or_else(|| panic!("no {name} in\n{profile}"));
    [head].into_iter().chain(lines.take_while(|line| line.starts_with(' '))).collect()
}

fn head_count(profile: &str, name: &str) -> u64 {
    section(profile, name)[0].rsplit(':').next().unwrap().parse().unwrap()
}

#[test]
fn clang_profiles_match_llvm_profgens_for_c_and_cpp_from_both_linkers() {
    for (language, link) in [
        ("c", "bfd -pie"),
        ("c", "lld -no-pie"),
        ("c++", "bfd -no-pie"),
        ("c++", "lld -pie -gsplit-dwarf"),
    ] {
        let traced =
            Traced::new(CLANG.replace("prog.c", &format!("-x {language} prog.c -fuse-ld={link}")));
        traced.assert_matches_profgen("", "");
        traced.assert_rebuilds_as_well_as_with_profgen("-fprofile-sample-use");
    }
}

#[test]
fn rustc_rebuilds_from_a_clang_profile() {
    let libraries = Run::of(Command::new(tool("rustc")).args([
        "--print",
        "target-libdir",
        "--target",
        RUST_TARGET,
    ]));
    if !Path::new(libraries.stdout.trim()).exists() {
        missing(&format!("Rust's target {RUST_TARGET}"));
    }
    for linker in [
        "aarch64-linux-gnu-gcc",
        "clang-22 -Clink-arg=--target=aarch64-linux-gnu -Clink-arg=-fuse-ld=lld",
    ] {
        tool(linker.split(' ').next().unwrap());
        let flags = "-O -Cdebuginfo=1 -Zdebug-info-for-profiling";
        let traced =
            Traced::new(format!("rustc --target={RUST_TARGET} -Clinker={linker} {flags} prog.rs"));
        traced.assert_matches_profgen("", "");
        traced.assert_rebuilds_as_well_as_with_profgen("-Zprofile-sample-use");
    }
}

#[test]
fn a_clang_profile_has_the_true_calls_lines_and_inlined_calls() {
    let traced = Traced::new(CLANG);
    let profile = traced.case.every_path("profile --binary prog --format clang").success().stdout;
    assert_eq!(
        ["work", "odd", "down", "main"].map(|it| head_count(&profile, it)),
        [25_001, 5000, 2020, 1]
    );
    let main = section(&profile, "main").join("\n");
    assert!(main.contains(": 20000 common:19800 rare:200\n"), "{main}");
    assert!(main.contains("\n 7: 0\n") && main.contains("\n 11: mix:"), "{main}");
}

#[test]
fn a_profile_comes_from_a_counts_file_and_a_separate_debug_file() {
    let (traced, objcopy) = (Traced::new(GCC), tool("aarch64-linux-gnu-objcopy"));
    let case = &traced.case;
    let both = |input: &str| {
        let run = |format| case.run(format!("profile {input} --binary prog --format {format}"));
        ["clang", "gcc"].map(|format| run(format).success().stdout_bytes)
    };
    let whole = both("perf.data");
    case.run("profile -o prog.counts").success();
    case.run_tool(&objcopy, "--only-keep-debug prog prog.debug").success();
    case.run_tool(&objcopy, "--strip-all --add-gnu-debuglink=prog.debug prog symfs/prog").success();
    case.run("profile prog.counts --binary prog -o prog.prof")
        .exits(1)
        .says("prog has no profile: it has no DWARF");
    std::fs::rename(case.path("prog.debug"), case.path("symfs/prog.debug")).unwrap();
    assert!(both("prog.counts") == whole);
    // The C library has no DWARF, which leaves one build for the file.
    case.run("profile -o prog.afdo").success().says("libc.so.6 has no profile");
}

#[test]
fn gcc_rebuilds_a_faster_program() {
    let traced = Traced::new(GCC);
    traced.case.run("profile --binary prog -o prog.afdo").success();
    let (before, after) = (traced.truth.files["prog"], traced.rebuilt("-fauto-profile=prog.afdo"));
    assert!(
        after[0] <= before.instructions && after[1] < before.taken_branches,
        "{before:?} to {after:?}"
    );
}

#[test]
fn a_gcc_profile_is_in_the_version_that_its_gcc_reads() {
    let traced = Traced::new(CLANG);
    let run = |flags| traced.case.run(format!("profile --binary prog --format gcc {flags}"));
    run("").exits(1).says("another compiler built it").says("--gcc-version");
    run("--gcc-version 11").exits(2);
    assert!(
        run("--gcc-version 15")
            .success()
            .stdout_bytes
            .starts_with(b"adcg\x02\0\0\0\0\0\0\0\0\0\0\xaa")
    );
    assert!(
        run("--gcc-version 16")
            .success()
            .stdout_bytes
            .starts_with(b"adcg\x03\0\0\0\0\0\0\0\0\0\0\xa8")
    );
}

#[test]
fn contexts_are_exact_and_the_cold_ones_are_trimmed() {
    let traced = Traced::new(CLANG);
    let line = "profile --binary prog --format clang --context-sensitive";
    let profile = traced.case.every_path(line).success().stdout;
    // `odd` makes a tail call, and `once` is cold.
    let [even, odd, cold] = ["[main:3 @ even:0 @ work]", "[main:5 @ odd:0 @ work]", "[work]"];
    assert_eq!([even, odd, cold].map(|it| head_count(&profile, it)), [20_000, 5000, 1]);
    assert!(section(&profile, even).contains(&" 2: 0"), "{profile}");
    assert!(section(&profile, odd).contains(&" 2: 5000 mix:5000"), "{profile}");
    assert!(profile.contains("[main:5 @ odd:0 @ work:2 @ mix]:") && !profile.contains("@ once"));
    let recursive = profile.lines().filter(|line| line.contains("@ down]:"));
    let heads = recursive.map(|line| line.rsplit(':').next().unwrap());
    assert_eq!(Vec::from_iter(heads), ["20", "2000"]);

    let twice = traced.profile("--context-sensitive perf.data perf.data");
    assert_eq!(head_count(&twice, even), 40_000);
    traced.assert_matches_profgen("--context-sensitive", KEEP_CONTEXTS);
    let taken = traced.rebuilt("-fprofile-sample-use=ours.prof")[1];
    assert!(taken < traced.truth.files["prog"].taken_branches);
}

#[test]
fn a_long_chain_of_calls_starts_anew() {
    let links =
        (1..=20).map(|at| format!("APART int f{at}(int x) {{ return f{}(x) * x; }}\n", at - 1));
    let source = format!(
        "#define APART __attribute__((noinline))\nvolatile int sink;\n\
         APART int f0(int x) {{ return sink += x; }}\n{}\
         int main(void) {{ for (int i = 0; i < 100; i++) sink = f20(i); }}",
        String::from_iter(links)
    );
    let profile = Traced::of(&source, CLANG).profile("--context-sensitive");
    assert_eq!(head_count(&profile, "[f5:0 @ f4:0 @ f3:0 @ f2:0 @ f1:0 @ f0]"), 100);
}

#[test]
fn counts_files_and_samples_have_no_contexts() {
    let traced = Traced::new(CLANG);
    let (case, line) = (&traced.case, "profile --binary prog --format clang --context-sensitive");
    case.run("profile -o prog.counts").success();
    case.run(format!("{line} prog.counts"))
        .exits(1)
        .says("needs a capture with an instruction trace");
    case.run("profile --format gcc --context-sensitive").exits(2).says("it is for clang, llvm");

    let setup = spe::Setup { period: 7, ..spe::Setup::default() };
    Recorder { previous_targets: true, ..Recorder::new(setup) }
        .capture(case, &[&traced.program("prog")]);
    case.run(line).exits(1).says("needs a capture with an instruction trace");
    traced.assert_matches_profgen("", "");
}

#[test]
fn pseudo_probes_give_profiles_with_and_without_contexts() {
    let traced = Traced::new(format!("{CLANG} {PROBES}"));
    traced.assert_matches_profgen("", "");
    traced.assert_rebuilds_as_well_as_with_profgen("-fprofile-sample-use");

    let profile = traced.profile("--context-sensitive");
    let is_work = |line: &&str| line.starts_with("[main:") && line.contains("@ work]:");
    let heads = profile.lines().filter(is_work).map(|line| line.rsplit(':').next().unwrap());
    assert_eq!(Vec::from_iter(heads), ["20000", "5000"], "{profile}");
    traced.case.write("ours.prof", profile);
    let flags = "-fprofile-sample-use=ours.prof -Rpass-analysis=sample-profile -o fast";
    traced.compile(flags).says("Applied 20000 samples from profile (ProbeId=");
    let line = "profile --binary prog --format llvm --context-sensitive";
    traced.case.run(line).exits(1).says("use --format clang");
}

#[test]
fn the_boards_kernel_has_the_profile_that_llvm_profgen_gives_it() {
    let (case, boot) = (Case::new(), board().join("ete-vhe"));
    let vmlinux = board_kernels().join("7.3/vmlinux");
    for name in ["ours.prof", "prog.llvm"] {
        let (data, symfs) = (boot.join("kernel-all.data"), boot.join("symfs"));
        case.run(args![
            "profile", data, "--symfs", symfs, "-k", &vmlinux, "--binary", "vmlinux", "-o", name
        ])
        .success();
    }
    let overlap = overlap_with_profgen(&case, &vmlinux, "");
    assert!(overlap >= 99.0, "{overlap}%");
}

//! The whole loop: compile, trace, profile, convert with the real tool, rebuild, and run.

use std::path::PathBuf;

use hwtrace_tests::coresight::Setup;
use hwtrace_tests::model::{Recorder, Truth};
use hwtrace_tests::programs::Emulated;
use hwtrace_tests::{Case, Run, spe, tool};

const PROGRAM: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#define APART __attribute__((noinline))

int scramble(int x);
APART int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
APART int rare(int x) { return x / 3 + 11; }
APART int common(int x) { return x * 5 + 1; }
int (*volatile chosen[2])(int) = {common, rare};

int main(void) {
    static int numbers[700];
    #pragma clang loop unroll(disable)
    for (int i = 0; i < 700; i++) {
        int x = chosen[i % 7 == 0](i);
        if (i % 10 == 0) x = rare(x);
        numbers[i] = scramble(x);
    }
    qsort(numbers, 40, sizeof *numbers, compare);
    printf("%d %d\n", numbers[0], numbers[699]);
}"#;
const LIBRARY: &str = "int scramble(int x) { return x * 7919 % 1009; }";
const FUNCTIONS: [&str; 3] = ["compare", "rare", "common"];

/// Each linker's layout, with and without PIE.
const LINKS: [&str; 4] =
    ["-fuse-ld=bfd -pie", "-fuse-ld=bfd -no-pie", "-fuse-ld=lld -pie", "-fuse-ld=lld -no-pie"];

struct Build {
    case: Case,
    clang: PathBuf,
    qemu: PathBuf,
    link: &'static str,
}

impl Build {
    /// `prog`, and the `libscramble.so` that it needs.
    fn new(link: &'static str) -> Self {
        let (clang, qemu) = (tool("clang-22"), tool("qemu-aarch64"));
        // clang runs these itself.
        tool("aarch64-linux-gnu-gcc");
        tool("ld.lld-22");
        let build = Self { case: Case::new(), clang, qemu, link };
        build.case.write("prog.c", PROGRAM);
        build.case.write("scramble.c", LIBRARY);
        build.clang("scramble.c -shared -fPIC -o libscramble.so");
        build.program("-o prog");
        build
    }

    fn clang(&self, arguments: &str) -> Run {
        let usual =
            "--target=aarch64-linux-gnu -O2 -gdwarf-4 -fdebug-info-for-profiling -Wl,--build-id,-q";
        self.case.run_tool(&self.clang, format!("{usual} {} {arguments}", self.link)).success()
    }

    fn program(&self, arguments: &str) -> Run {
        self.clang(&format!("prog.c -L. -lscramble -Wl,-rpath,$ORIGIN {arguments}"))
    }

    fn trace(&self, recorder: &Recorder) -> Truth {
        recorder.capture(&self.case, &[&Emulated::new(self.case.path("prog"))])
    }

    fn assert_runs_the_same(&self, program: &str) {
        let output =
            |name| self.case.run_tool(&self.qemu, ["-L", Emulated::SYSROOT, name]).success().stdout;
        assert_eq!(output(program), output("prog"));
    }

    fn assert_rebuilds_with(&self, profile: &str) {
        let flags = format!("-fprofile-sample-use={profile} -Rpass-analysis=sample-profile");
        self.program(&format!("{flags} -o fast")).says("samples from profile");
        self.assert_runs_the_same("fast");
    }

    /// LLVM's text profile of a binary, from the `llvm` file in `out`.
    fn llvm_profile(&self, profgen: &PathBuf, binary: &str) -> String {
        let files = format!("--binary {binary} --unsymbolized-profile out/{binary}.llvm");
        self.case.run_tool(profgen, format!("{files} --format text -o {binary}.prof")).success();
        self.case.read(format!("{binary}.prof"))
    }
}

/// How often a function was entered, from its line `NAME:TOTAL:HEAD`.
fn head_count(profile: &str, function: &str) -> u64 {
    let line = profile.lines().find(|line| line.starts_with(&format!("{function}:")));
    let line = line.unwrap_or_else(|| panic!("no {function} in\n{profile}"));
    line.rsplit(':').next().unwrap().parse().unwrap()
}

#[test]
fn llvm_profgen_finds_the_true_calls_and_clang_rebuilds() {
    let profgen = tool("llvm-profgen-22");
    for link in LINKS {
        let build = Build::new(link);
        let truth = build.trace(&Recorder::new(Setup::ete()));
        build.case.run("profile --format llvm -o out").success();
        let profile = build.llvm_profile(&profgen, "prog");
        assert_eq!((truth.calls["rare"], truth.calls["common"]), (170, 600));
        for function in FUNCTIONS {
            assert_eq!(head_count(&profile, function), truth.calls[function], "{function}, {link}");
        }
        assert_eq!(head_count(&profile, "main"), 1);
        assert!(profile.contains("common:600 rare:100"), "{profile}");
        assert_eq!(head_count(&build.llvm_profile(&profgen, "libscramble.so"), "scramble"), 700);

        build.assert_rebuilds_with("prog.prof");
    }
}

#[test]
fn perf2bolt_finds_the_true_calls_and_bolt_rewrites() {
    let (perf2bolt, bolt) = (tool("perf2bolt-22"), tool("llvm-bolt-22"));
    for link in LINKS {
        let build = Build::new(link);
        let truth = build.trace(&Recorder::new(Setup { return_stack: true, ..Setup::etm4() }));
        let case = &build.case;
        case.run("profile --binary prog -o prog.bolt").success();
        let converted = case.run_tool(&perf2bolt, "prog --pa -p prog.bolt -o prog.fdata").success();
        converted.prints("traces mismatching disassembled function contents: 0 ");
        // A line has a symbol flag, a function and an offset for each end, then two counts.
        let data = case.read("prog.fdata");
        let lines = Vec::from_iter(data.lines().map(|line| Vec::from_iter(line.split(' '))));
        for function in FUNCTIONS {
            let entries = lines.iter().filter(|words| words.get(4..6) == Some(&[function, "0"]));
            let calls: u64 = entries.map(|words| words[7].parse::<u64>().unwrap()).sum();
            assert_eq!(calls, truth.calls[function], "{function}, {link}");
        }
        let options = "-reorder-blocks=ext-tsp -reorder-functions=cdsort -split-functions";
        let rewritten = case.run_tool(&bolt, format!("prog -data prog.fdata {options} -o fast"));
        rewritten.success().prints("CFG flow conservation gap 0.00%");
        build.assert_runs_the_same("fast");
    }
}

/// Debian's is version 0.19, and counts only the calls from inside the binary.
#[test]
fn create_llvm_prof_finds_the_true_calls_and_clang_rebuilds() {
    let converter = tool("create_llvm_prof");
    for link in LINKS {
        let build = Build::new(link);
        let truth = build.trace(&Recorder::new(Setup::ete()));
        let base = if link.contains("lld") { "--autofdo-base segment" } else { "" };
        let plain = build.case.run("profile --binary prog -o prog.autofdo").success();
        assert_eq!(
            plain.stderr.contains("needs --autofdo-base segment"),
            !base.is_empty(),
            "{link}"
        );
        let right =
            build.case.run(format!("profile --binary prog -o prog.autofdo {base}")).success();
        assert!(!right.stderr.contains("--autofdo-base"));
        let files = "--binary=prog --profile=prog.autofdo --out=prog.prof";
        build.case.run_tool(&converter, format!("--profiler=text --format=text {files}")).success();
        let profile = build.case.read("prog.prof");
        for function in ["rare", "common"] {
            assert_eq!(head_count(&profile, function), truth.calls[function], "{function}, {link}");
        }
        // The converter's default format is binary.
        build.case.run_tool(&converter, format!("--profiler=text {files}")).success();
        build.assert_rebuilds_with("prog.prof");
    }
}

#[test]
fn llvm_profgen_finds_the_proportions_in_sampled_branches() {
    let profgen = tool("llvm-profgen-22");
    let build = Build::new(LINKS[2]);
    let setup = spe::Setup { period: 5, ..spe::Setup::default() };
    let truth = build.trace(&Recorder { previous_targets: true, ..Recorder::new(setup) });
    build.case.run("profile --format llvm -o out").success();
    let profile = build.llvm_profile(&profgen, "prog");
    for function in ["rare", "common"] {
        let (sampled, calls) = (5 * head_count(&profile, function), truth.calls[function]);
        assert!((calls / 2..calls * 3 / 2).contains(&sampled), "{function}: {sampled} of {calls}");
    }
}

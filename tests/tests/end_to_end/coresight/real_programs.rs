//! Cross-compiled programs under qemu-user: the tracer's truth, perf's count and ours all agree.

use hwtrace_tests::coresight::{PidField, Setup};
use hwtrace_tests::model::{Recorder, Truth};
use hwtrace_tests::programs::{Emulated, Program, cross_compile};
use hwtrace_tests::{Case, spe, tool};

const SIGNALS_AND_A_CHILD: &str = r#"
    #include <signal.h>
    #include <stdio.h>
    #include <sys/wait.h>
    #include <unistd.h>

    static volatile int caught;
    int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
    void count(void) { caught++; }
    void handler(int number) { count(); }

    int main(void) {
        signal(SIGUSR1, handler);
        for (int i = 0; i < 3; i++) raise(SIGUSR1);
        if (fork() == 0) _exit(fibonacci(5));
        wait(NULL);
        printf("%d\n", fibonacci(10));
        return caught != 3;
    }"#;

fn program(case: &Case, flags: &str) -> Emulated {
    cross_compile(case, "prog.c", SIGNALS_AND_A_CHILD, flags)
}

/// Three processes of a dynamic program share two CPUs.
fn record(case: &Case, setup: Setup) -> Truth {
    let setup = Setup { cpus: vec![0, 1], timestamps: true, pid_field: PidField::Vmid, ..setup };
    let recorder = Recorder { chunk_bytes: 4000, ..Recorder::new(setup) };
    recorder.capture(case, &[&program(case, "") as &dyn Program; 3])
}

fn record_spe(case: &Case) -> Truth {
    let setup = spe::Setup { period: 16, ..spe::Setup::cpus(2) };
    let recorder =
        Recorder { chunk_bytes: 1 << 16, previous_targets: true, ..Recorder::new(setup) };
    recorder.capture(case, &[&program(case, "") as &dyn Program; 2])
}

#[test]
fn the_truth_counts_calls_in_handlers_but_not_in_children() {
    for (flags, in_libc) in [("-static", false), ("", true)] {
        let case = Case::new();
        let program = program(&case, flags);
        let truth = Recorder::new(Setup::ete()).capture(&case, &[&program]);
        assert_eq!((truth.calls["fibonacci"], truth.calls["count"]), (177, 3));
        assert_eq!(truth.files["sigreturn.so"].instructions, 2 * 3);
        assert_eq!(truth.files.contains_key("libc.so.6"), in_libc);
    }
}

#[test]
fn a_program_that_fails_is_an_error() {
    let case = Case::new();
    let source = "int main(void) { return 3; }";
    let program = cross_compile(&case, "prog.c", source, "-static");
    let result = Recorder::new(Setup::ete()).record(&[&program], &case.data(), &case.symfs());
    assert!(result.unwrap_err().to_string().contains("exit status: 3"));
}

#[test]
fn the_report_equals_the_truth() {
    for setup in [Setup::ete(), Setup { return_stack: true, ..Setup::etm4() }] {
        let case = Case::new();
        let truth = record(&case, setup);
        truth.assert_report(&case.every_path("report --format json --sort dso").success().json());
    }
}

#[test]
fn each_thread_of_a_program_has_its_own_counts() {
    let source = r#"#include <pthread.h>
        __asm__(".type spin,%function\nspin: subs x0, x0, 1\nb.ne spin\nret\n.size spin,12");
        void *spin(void *turns);
        int main(void) {
            pthread_t threads[2];
            for (long i = 0; i < 2; i++) pthread_create(&threads[i], 0, spin, (void *)(5000 << i));
            for (long i = 0; i < 2; i++) pthread_join(threads[i], 0);
        }"#;
    let case = Case::new();
    let program = cross_compile(&case, "prog.c", source, "-static -w");
    let setup = Setup { cpus: vec![0, 1], timestamps: true, ..Setup::ete() };
    let truth = Recorder { chunk_bytes: 100, ..Recorder::new(setup) }.capture(&case, &[&program]);
    truth.assert_report(&case.run("report --format json --sort dso").success().json());
    let rows = case.run("report --format csv --sort pid,tid -S spin").success();
    rows.prints("1000,1001,10001,").prints("1000,1002,20001,");
}

#[test]
fn the_spe_report_equals_the_truth() {
    let case = Case::new();
    let truth = record_spe(&case);
    let report = case.every_path("report --format json").success().json();
    for (name, count) in serde_json::to_value(truth.spe).unwrap().as_object().unwrap() {
        assert_eq!(&report["totals"][name], count, "{name}");
    }
}

/// Only for raw trace: perf drops the last few instructions of a formatted buffer.
#[test]
fn perf_counts_the_same_instructions_in_each_file() {
    let perf = tool("perf");
    let case = Case::new();
    let truth = record(&case, Setup::ete());
    let run = case.run_tool(perf, "script --symfs symfs --itrace=i1i -F ip,dso").success();
    for (file, counts) in &truth.files {
        let found = run.stdout.matches(&format!("/{file})")).count() as u64;
        assert_eq!(found, counts.instructions, "{file}");
    }
}

#[test]
fn perf_finds_the_same_spe_records() {
    let perf = tool("perf");
    let case = Case::new();
    let Truth { spe: truth, .. } = record_spe(&case);
    let dump = case.run_tool(perf, "report -D").success().stdout;
    let found = [" PC 0x", " LD ", " ST ", " TGT 0x", "L1D-REFILL"]
        .map(|it| dump.matches(it).count() as u64);
    assert_eq!(found, [truth.records, truth.loads, truth.stores, truth.branches, truth.l1d_misses]);
    assert!(dump.contains(" PBT 0x") && !dump.contains("Bad packet"));
}

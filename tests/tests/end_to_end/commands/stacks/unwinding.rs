//! Real programs under qemu-user. Wherever one calls `probe`, its own unwinder gives the truth.

use std::collections::BTreeMap;
use std::fs;

use hwtrace_tests::coresight::{PidField, Setup};
use hwtrace_tests::model::Recorder;
use hwtrace_tests::programs::{Emulated, Program, cross_compile};
use hwtrace_tests::{Case, args, tool};
use object::{Object, ObjectSymbol};

use super::folded;

/// `t_mark` is one instruction, so its weight under a stack is how often it ran there.
const PROBE: &str = r#"
    #include <setjmp.h>
    #include <signal.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <unwind.h>
    #define F __attribute__((noipa))
    #ifdef __cplusplus
    extern "C" {
    #endif
    static volatile int sink;
    static unsigned long frames[256], depth;

    static _Unwind_Reason_Code note(struct _Unwind_Context *context, void *) {
        int interrupted;
        unsigned long address = _Unwind_GetIPInfo(context, &interrupted);
        depth -= interrupted; /* The signal trampoline has not run yet. */
        frames[depth++] = address - 1;
        return _URC_NO_REASON;
    }
    F void t_mark(void) {}
    F void t_probe(void) {
        t_mark();
        depth = 0;
        _Unwind_Backtrace(note, 0);
        while (depth) printf("%lu ", frames[--depth]);
        puts("");
    }
    #ifdef __cplusplus
    }
    #endif
"#;

const CALLS: &str = r#"
    F int t_recurse(int n) { t_probe(); if (n) sink += t_recurse(n - 1); t_probe(); return sink; }
    F int t_odd(int n);
    F int t_even(int n) { t_probe(); return n ? t_odd(n - 1) : 1; }
    int (*volatile next)(int) = t_even;
    F int t_odd(int n) { t_probe(); return n ? next(n - 1) : 0; }
    F int t_compare(const void *a, const void *b) { t_probe(); return *(int *)a - *(int *)b; }
    F void t_sort(int *numbers) { qsort(numbers, 5, sizeof(int), t_compare); }
    F void t_handler(int) { t_recurse(1); sink++; }
    F void t_raise(void) { raise(SIGUSR1); t_probe(); sink++; }

    int main(void) {
        int numbers[] = {4, 1, 5, 2, 3};
        t_recurse(4);
        t_even(7);
        t_sort(numbers);
        signal(SIGUSR1, t_handler);
        t_raise();
        t_raise();
        t_probe();
        return 0;
    }
"#;

const LONGJMP: &str = r#"
    static jmp_buf place;
    static sigjmp_buf before_signal;

    /* Six frames of this function are open at the jump, and the third is its target. */
    F void t_dive(int n) {
        if (n == 3 && setjmp(place)) { t_probe(); sink++; return; }
        if (n == 0) longjmp(place, 1);
        t_dive(n - 1);
        t_probe();
        sink++;
    }
    F void t_escape(int) { t_probe(); siglongjmp(before_signal, 1); }
    F void t_raise(void) { raise(SIGUSR1); sink++; }

    int main(void) {
        signal(SIGUSR1, t_escape);
        for (volatile int i = 0; i < 3; i++) {
            t_dive(5);
            if (!sigsetjmp(before_signal, 1)) t_raise();
            t_probe();
        }
        return 0;
    }
"#;

const EXCEPTIONS: &str = r#"
    struct Guard { ~Guard() { t_probe(); } };
    extern "C" {
    F void t_throw(int n) { if (n >= 0) throw n; }
    F void t_clean_up(int n) { Guard guard; if (n) t_clean_up(n - 1); else t_throw(1); sink++; }

    /* Only one of the frames is inside the try block. */
    F void t_catch_midway(int n) {
        if (n == 3) {
            try { t_catch_midway(n - 1); } catch (int) { t_probe(); }
        } else if (n) t_catch_midway(n - 1);
        else t_throw(2);
        t_probe();
        sink++;
    }
    F void t_rethrow(int n) {
        try { if (n) t_rethrow(n - 1); else throw 3; } catch (int) { t_probe(); throw; }
    }
    }

    int main() {
        for (int i = 0; i < 2; i++) {
            try { t_clean_up(3); } catch (int) { t_probe(); }
            t_catch_midway(5);
            try { t_rethrow(2); } catch (...) { t_probe(); }
        }
    }
"#;

/// Coroutines that run the same functions under different callers, and so are all suspended at one
/// address. It needs `start` and `SWITCH`. Each coroutine's outermost function starts with `main`.
const COROUTINES: &str = r#"
    static int current, rounds;
    F void t_yield(void) { SWITCH(current, 0); sink++; }
    F void t_resume(int next) { current = next; SWITCH(0, next); t_probe(); sink++; }
    F void t_step(int n) { t_probe(); if (n) t_step(n - 1); else t_yield(); t_probe(); sink++; }

    /* These return to their own callers in every round, so they may run in any order. */
    F void main_a(void) { for (;;) { t_step(0); t_probe(); } }
    F void main_b(void) { for (;;) { t_step(0); t_probe(); t_probe(); } }
    F void main_c(void) { for (;;) t_step(2); }

    /* These never do, so only their turns tell them apart. */
    F void t_loop(int n) { for (;;) { for (int i = 0; i < n; i++) t_probe(); t_yield(); } }
    F void main_d(void) { t_loop(1); sink++; }
    F void main_e(void) { t_loop(3); sink++; }

    /* These hand over to each other, from the same place. */
    F void t_pass(void) { int last = current; current = 15 - last; SWITCH(last, current); sink++; }
    F void main_f(void) { for (;;) { t_pass(); t_probe(); if (++rounds == 3) t_yield(); } }
    F void main_g(void) { for (;;) { t_probe(); t_pass(); } }

    int main(void) {
        void (*all[])(void) = {main_a, main_b, main_c, main_a, main_d, main_e, main_f, main_g};
        for (int i = 0; i < 8; i++) start(i + 1, all[i]);
        for (const char *next = "1234221314433211"; *next; next++) t_resume(*next - '0');
        for (int i = 0; i < 6; i++) t_resume(5 + i % 2);
        t_resume(7);
        t_probe();
        return 0;
    }
"#;

const SWAPCONTEXT: &str = r#"
    #include <ucontext.h>
    static ucontext_t contexts[9];
    static char stacks[9][65536];
    #define SWITCH(from, to) swapcontext(&contexts[from], &contexts[to])
    static void start(int i, void (*function)(void)) {
        getcontext(&contexts[i]);
        contexts[i].uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = sizeof stacks[i]};
        makecontext(&contexts[i], function, 0);
    }
"#;

/// `leave` ends as fiber libraries do. `park` calls a scheduler on another stack, as Go does.
const OWN_SWITCH: &str = r#"
    struct context { void *sp, *pc, *registers[11]; };
    static struct context contexts[9];
    static _Alignas(16) char stacks[10][65536];
    void leave(struct context *from, struct context *to);
    void park(struct context *from, struct context *to, void **stack);
    void go_to(struct context *unused, struct context *to);
    F void schedule(struct context *from, struct context *to) { go_to(from, to); sink++; }
    static void *scheduler_stack = stacks[9] + 65536;
    asm(".macro registers op, base\n"
        "\\op x19, x20, [\\base, 16]; \\op x21, x22, [\\base, 32]; \\op x23, x24, [\\base, 48]\n"
        "\\op x25, x26, [\\base, 64]; \\op x27, x28, [\\base, 80]\n.endm\n"
        ".macro save; mov x3, sp; stp x3, x30, [x0]; registers stp, x0; str x29, [x0, 96]; .endm\n"
        ".macro load; ldp x3, x4, [x1]; mov sp, x3; registers ldp, x1; ldr x29, [x1, 96]\n"
        "mov x30, 0; .endm\n"
        ".macro function name; .type \\name, %function; \\name:; .endm\n"
        ".text; function leave; save; load; ret x4; .size leave, . - leave\n"
        "function park; save; ldr x3, [x2]; mov sp, x3; bl schedule; brk 0; .size park, . - park\n"
        "function go_to; load; br x4; .size go_to, . - go_to");
    static void start(int i, void (*function)(void)) {
        contexts[i] = (struct context){stacks[i] + 65536, function};
    }
"#;

/// A stack from `main` on. Frames of the libraries keep their place but lose their name.
fn from_main<'n>(names: impl Iterator<Item = &'n str>) -> String {
    let names = names.skip_while(|name| !name.starts_with("main"));
    let is_own = |name: &str| name.starts_with("t_") || name.starts_with("main");
    Vec::from_iter(names.map(|name| if is_own(name) { name } else { "?" })).join(";")
}

fn true_stacks(case: &Case, program: &Emulated) -> BTreeMap<String, u64> {
    let bytes = fs::read(&program.path).unwrap();
    let elf = object::File::parse(&*bytes).unwrap();
    let name = |address: &str| {
        let address: u64 = address.parse().unwrap();
        let symbol = elf.symbols().find(|it| address.wrapping_sub(it.address()) < it.size());
        symbol.map_or("?", |symbol| symbol.name().unwrap())
    };
    let qemu = tool("qemu-aarch64");
    let mut stacks = BTreeMap::new();
    let run = case.run_tool(qemu, args!["-L", program.sysroot, program.path]).success();
    for line in run.stdout.lines() {
        *stacks.entry(from_main(line.split_whitespace().map(name))).or_default() += 1;
    }
    stacks
}

/// Two copies of the program take turns on two CPUs.
fn check(file: &str, source: &str, deepest: &str) {
    for flags in ["-O2 -static", "-O2 -no-pie", "-O0 -no-pie"] {
        let case = Case::new();
        // Unoptimised, the marker has a `nop` too.
        let weight = 2 * if flags.contains("-O0") { 2 } else { 1 };
        let source = [PROBE, source].concat();
        let program = cross_compile(&case, file, &source, flags);
        let mut truth = true_stacks(&case, &program);
        assert!(truth.keys().any(|stack| stack.contains(deepest)), "{flags}: {truth:#?}");
        truth.values_mut().for_each(|count| *count *= weight);

        let cpus = vec![0, 1];
        let setup = Setup { cpus, timestamps: true, pid_field: PidField::Vmid, ..Setup::ete() };
        Recorder { chunk_bytes: 3000, ..Recorder::new(setup) }
            .capture(&case, &[&program as &dyn Program; 2]);
        let command = "profile --format folded --symbols t_mark";
        let run =
            if flags.contains("static") { case.every_path(command) } else { case.run(command) };
        let mut found = BTreeMap::new();
        for (stack, weight) in folded(run) {
            *found.entry(from_main(stack.trim_end_matches(";t_mark").split(';'))).or_default() +=
                weight;
        }
        assert_eq!(found, truth, "{flags}");
    }
}

#[test]
fn recursion_tail_calls_callbacks_and_signals() {
    check("prog.c", CALLS, "t_handler;t_recurse;t_recurse;t_probe");
}

#[test]
fn longjmp_into_a_recursive_function_and_out_of_a_handler() {
    check("prog.c", LONGJMP, "main;t_dive;t_dive;t_dive;t_probe");
}

#[test]
fn exceptions_through_recursive_functions() {
    check("prog.cpp", EXCEPTIONS, "main;t_catch_midway;t_catch_midway;t_catch_midway");
}

#[test]
fn coroutines_of_swapcontext() {
    check("prog.c", &[SWAPCONTEXT, COROUTINES].concat(), "main_c;t_step;t_step;t_step;t_probe");
}

#[test]
fn coroutines_of_a_switch_written_by_hand() {
    for switch in
        ["leave(contexts + a, contexts + b)", "park(contexts + a, contexts + b, &scheduler_stack)"]
    {
        let source = format!("{OWN_SWITCH}\n#define SWITCH(a, b) {switch}\n{COROUTINES}");
        check("prog.c", &source, "main_e;t_loop;t_probe");
    }
}

#[test]
fn calls_are_counted_as_the_tracer_counts_them() {
    let case = Case::new();
    let program = cross_compile(&case, "prog.c", &[PROBE, CALLS].concat(), "-O0");
    let truth = Recorder::new(Setup::ete()).capture(&case, &[&program]);
    let report = case.run("report --children --sort symbol --format json").success().json();
    for name in ["t_recurse", "t_even", "t_odd", "t_compare", "t_probe", "main"] {
        let row = report["rows"].as_array().unwrap().iter().find(|row| row["symbol"] == name);
        assert_eq!(row.unwrap()["calls"], truth.calls[name], "{name}");
    }
}

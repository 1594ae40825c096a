//! Who is running.

use hwtrace_plugin_api::NO_TIME;

use super::*;

fn who(machine: &Machine, whereabouts: Whereabouts) -> (u32, u32, &str) {
    let context = machine.context(machine.locate(&whereabouts).context).unwrap();
    (context.pid, context.tid, &context.comm)
}

#[test]
fn context_zero_is_unknown() {
    let machine = bare_machine([(1, Change::Map(map(PID, 0x1000, 0x1000, "/a")))]);
    let context = machine.context(ContextId(0)).unwrap();
    assert_eq!((context.pid, context.tid, context.cpu), (NO_ID, NO_ID, NO_ID));
    for context in [ContextId(0), ContextId(99)] {
        let region = machine.region(context, 0x1000);
        assert_eq!((region.start, region.last, region.code.len()), (0, u64::MAX, 0));
    }
}

#[test]
fn unnamed_threads_are_named_as_in_perf() {
    let machine = bare_machine([]);
    assert_eq!(who(&machine, at(1234, 1, Mode::USER)), (NO_ID, 1234, ":1234"));
    assert_eq!(who(&machine, at(0, 1, Mode::KERNEL)), (0, 0, "swapper"));
    assert_eq!(who(&machine, at(NO_ID, 1, Mode::USER)), (NO_ID, NO_ID, ":-1"));
}

#[test]
fn a_new_name_makes_a_new_context_in_the_same_space() {
    let machine =
        bare_machine([(10, comm(task(PID), "old", true)), (20, comm(task(PID), "new", false))]);
    let [before, after] = [5, 20].map(|time| machine.locate(&at(PID, time, Mode::USER)));
    assert_eq!((before.until, after.from), (20, 20));
    assert_eq!(before.space, after.space);
    assert_eq!(who(&machine, at(PID, 5, Mode::USER)).2, "old");
    assert_eq!(who(&machine, at(PID, 20, Mode::USER)).2, "new");
    assert_eq!(who(&machine, at(PID, NO_TIME, Mode::USER)).2, "new");
}

#[test]
fn a_first_name_that_comes_late_holds_from_the_start() {
    let machine =
        bare_machine([(1, Change::Runs { task: task(PID) }), (9, comm(task(PID), "late", false))]);
    assert_eq!(who(&machine, at(PID, 2, Mode::USER)).2, "late");
}

#[test]
fn threads_inherit_the_name_and_share_the_maps() {
    let thread = Task { pid: PID, tid: 8 };
    let machine = bare_machine([
        (1, comm(task(PID), "main", true)),
        (2, fork(thread, task(PID))),
        (3, Change::Map(Map { task: thread, ..map(PID, 0x1000, 0x1000, "/a") })),
    ]);
    assert_eq!(who(&machine, at(8, 5, Mode::USER)), (PID, 8, "main"));
    assert_eq!(dso(&machine, user(&machine, PID, 5), 0x1000), Some("a"));
}

#[test]
fn a_reused_pid_is_another_process() {
    let machine = bare_machine([
        (1, comm(task(1), "init", true)),
        (2, comm(task(PID), "first", true)),
        (3, Change::Map(map(PID, 0x1000, 0x1000, "/first"))),
        (4, Change::Exit { task: task(PID) }),
        (10, fork(task(PID), task(1))),
    ]);
    assert_eq!(who(&machine, at(PID, 9, Mode::USER)).2, "first");
    assert_eq!(who(&machine, at(PID, 10, Mode::USER)).2, "init");
    assert_eq!(dso(&machine, user(&machine, PID, 9), 0x1000), Some("first"));
    assert_eq!(dso(&machine, user(&machine, PID, 10), 0x1000), None);
}

#[test]
fn without_a_tid_the_thread_is_the_one_on_the_cpu() {
    let machine = bare_machine([1, 2].map(|pid| (pid.into(), Change::Runs { task: task(pid) })));
    let on = |cpu, time| who(&machine, Whereabouts { cpu, ..at(NO_ID, time, Mode::USER) }).1;
    assert_eq!([on(0, 1), on(0, 2), on(1, 2)], [1, 2, NO_ID]);
}

#[test]
fn without_a_tid_or_switches_the_thread_is_the_only_one() {
    let machine = bare_machine([(1, comm(task(PID), "only", true))]);
    assert_eq!(who(&machine, at(NO_ID, 5, Mode::USER)), (PID, PID, "only"));
}

#[test]
fn a_guest_sees_nothing_of_the_host() {
    let kernel = Map { mode: Mode::KERNEL, ..map(NO_ID, 0x8000, 0x1000, "[kernel.kallsyms]_text") };
    let machine = bare_machine([
        (1, Change::Map(kernel)),
        (1, comm(task(PID), "qemu", true)),
        (2, Change::Map(map(PID, 0x1000, 0x1000, "/qemu"))),
    ]);
    for mode in [Mode::GUEST_KERNEL, Mode::GUEST_USER] {
        let context = machine.locate(&at(PID, 5, mode)).context;
        assert_eq!(who(&machine, at(PID, 5, mode)).2, "[guest/7]");
        assert_eq!([0x1000, 0x8000].map(|address| dso(&machine, context, address)), [None; 2]);
    }
}

//! Samples of emulated programs, against what ran.

use hwtrace_tests::coresight::{Context, Packets, Setup, exception};
use hwtrace_tests::{Case, Elf, hwtrace, spe};

use super::{record, two_timed_cpus, words};

#[test]
fn every_instruction_comes_once_and_in_time_order() {
    let (case, truth) = record(two_timed_cpus(), 3, 200, 1);
    let run = case.every_path("script --itrace=i1i --ns -F cpu,time,ip").success();
    let lines = words(&run.stdout);
    assert_eq!(lines.len() as u64, truth.instructions);
    assert!(lines.is_sorted_by_key(|line| line[1]));
    assert!(lines.windows(2).filter(|pair| pair[0][0] != pair[1][0]).count() > 10);
}

/// A long period passes over steps unread, and `b` beside it makes the sampler read them all.
#[test]
fn skipping_between_samples_changes_none() {
    for (seed, period, filter) in [(1, 512, ""), (2, 777, "--tid 1001"), (3, 3001, "")] {
        let (case, _) = record(two_timed_cpus(), 3, 3000, seed);
        for letters in ["", "l4", "l", "l1024g"] {
            let fields = format!("-F cpu,period,event,flags,ip,brstack {filter}");
            let skipping = case.every_path(format!("script --itrace=i{period}i{letters} {fields}"));
            let reading =
                case.run(format!("script --itrace=i{period}i{letters}b {fields}")).success();
            let mut expected = words(&reading.stdout);
            expected.retain(|line| !line.iter().any(|word| word.starts_with("branches")));
            assert!(expected.len() > 5);
            assert_eq!(words(&skipping.stdout), expected, "{}", skipping.command);
        }
    }
}

/// With `s`, one thread makes all the samples. Without it, each starts anywhere in the flow.
#[test]
fn threads_that_render_give_what_one_thread_would() {
    for (seed, letters) in [(1, "i7il3b"), (2, "i100il"), (3, "Zi30il8c")] {
        let (case, _) = record(two_timed_cpus(), 3, 100, seed);
        let script = format!("script --ns -F +flags,+brstack --itrace={letters}");
        let in_order = case.run(format!("{script}s1")).success().stdout;
        assert!(in_order.lines().count() > 100);
        assert!(case.every_path(script).stdout.lines().skip(1).eq(in_order.lines()), "{letters}");
    }
}

#[test]
fn a_period_takes_every_nth_instruction_and_s_drops_the_first() {
    let (case, _) = record(Setup::ete(), 1, 200, 4);
    let all = case.run("script --itrace=i1i -F ip").success().stdout;
    for period in [3, 1000] {
        let some = case.run(format!("script --itrace=i{period}is2 -F ip")).success().stdout;
        assert!(some.lines().eq(all.lines().skip(3 * period - 1).step_by(period)));
    }
}

#[test]
fn filters_keep_exactly_their_lines() {
    let (case, _) = record(two_timed_cpus(), 3, 200, 5);
    let script = "script --itrace=b --ns -F tid,cpu,time,ip,sym";
    let all = case.run(script).success().stdout;
    let all = words(&all);
    let [from, until] = [3, 2].map(|part| all[all.len() / part][2].trim_end_matches(':'));
    let symbol = all[1][4];
    let check = |filter: String, keeps: &dyn Fn(&Vec<&str>) -> bool| {
        let expected = Vec::from_iter(all.iter().filter(|line| keeps(line)).cloned());
        assert!((1..all.len()).contains(&expected.len()));
        assert_eq!(
            words(&case.every_path(format!("{script} {filter}")).stdout),
            expected,
            "{filter}"
        );
    };
    check("--tid 1001".into(), &|line| line[0] == "1001");
    check("--cpu 1".into(), &|line| line[1] == "[001]");
    check(format!("--symbols {symbol}"), &|line| line[4] == symbol);
    check(format!("--time {from},{until}"), &|line| {
        (from..=until).contains(&line[2].trim_end_matches(':'))
    });
}

/// Where few steps can give a sample, the sampler reads only those.
#[test]
fn picking_steps_changes_no_sample() {
    let (case, _) = record(two_timed_cpus(), 3, 200, 6);
    let script = |options: &str| {
        case.every_path(format!("script -F sym,ip,flags,addr --itrace={options}")).success().stdout
    };
    let check = |all: &str, options: &str, keeps: &dyn Fn(&str) -> bool| {
        let expected = Vec::from_iter(all.lines().filter(|line| keeps(line)));
        assert!((10..all.lines().count()).contains(&expected.len()), "{options}");
        assert_eq!(Vec::from_iter(script(options).lines()), expected, "{options}");
    };
    for letters in ["i1i", "i1ib", "c"] {
        let is_in_f1 = |line: &str| line.split("=>").next().unwrap().trim_end().ends_with(" f1");
        check(&script(letters), &format!("{letters} --symbols f1"), &is_in_f1);
    }
    let is_jump = |line: &str| ["jmp", "jcc"].iter().any(|it| line.trim_start().starts_with(it));
    check(&script("b"), "cr", &|line| !is_jump(line));
}

#[test]
fn report_counts_the_samples_that_script_prints() {
    let (case, truth) = record(two_timed_cpus(), 2, 200, 6);
    let report = case.every_path("report --itrace=i1ib --format json").success().json();
    let branches = case.run("script --itrace=b").success().stdout.lines().count() as u64;
    assert_eq!(report["totals"]["instructions"], truth.instructions);
    assert_eq!(report["totals"]["branches"], branches);
    assert_eq!(report["totals"]["samples"], truth.instructions + branches);
}

#[test]
fn t_trusts_timestamps_that_the_capture_does_not_vouch_for() {
    let times = |kernel_clock, letters| {
        let (case, _) = record(Setup { kernel_clock, ..two_timed_cpus() }, 2, 200, 7);
        case.run(format!("script --itrace={letters} --ns -F time,ip")).success().stdout
    };
    assert_eq!(times(false, "bT"), times(true, "b"));
    assert_ne!(times(false, "b"), times(true, "b"));
}

#[test]
fn z_prints_one_cpu_after_the_other_without_times() {
    let (case, _) = record(two_timed_cpus(), 2, 200, 8);
    let run = case.run("script --itrace=Zb").success();
    assert!(words(&run.stdout).is_sorted_by_key(|line| line[2]));
    assert_eq!(words(&run.stdout)[0][3], "1");
}

#[test]
fn letters_that_give_nothing_are_named() {
    let (case, _) = record(Setup::ete(), 1, 200, 9);
    case.run("script --itrace=M").exits(1).says("--itrace=M gives nothing from the cs_etm trace");
    case.run("script --itrace=bl").success().says("--itrace=l adds to instruction samples");
    case.run("script --itrace=L").exits(1).says("needs timestamps");
    case.run("script --itrace=i1000000i").exits(1).says("gives no samples");
    case.run("script --itrace=i5x").exits(2).says("needs a unit");
    let (case, _) = record(spe::Setup::cpus(1), 1, 200, 9);
    case.run("script --itrace=ig").success().says("--itrace=g gives nothing");
    case.run("script --itrace=i10us").exits(2).says("counts its records");
}

#[test]
fn e_prints_what_did_not_decode() {
    let (case, _) = record(Setup::ete(), 1, 200, 10);
    assert_eq!(case.run("script --itrace=e").success().stdout, "");
    let program = Elf::assemble(0x40_0000, "main: nop; b main");
    let mut packets = Packets::new();
    let user = Context::user(1000);
    packets.start(0x40_0000, user).atoms("E").overflow().start(0x40_0000, user).atoms("E");
    Setup::ete().capture(&case, &program, packets.bytes());
    case.run("script --itrace=e")
        .success()
        .prints(" instruction trace error type 1")
        .prints("overflow");
    assert_eq!(case.run("script --itrace=e-o").success().stdout, "");
}

#[test]
fn names_from_the_capture_stay_text() {
    let case = Case::new();
    let branch_to_itself = 0x1400_0000_u32.to_le_bytes().to_vec();
    let program = Elf::new(0x40_0000, branch_to_itself).symbol("evil\x1b[2J\rname", 0x40_0000, 4);
    let mut packets = Packets::new();
    packets.start(0x40_0000, Context::user(1000)).atoms("E");
    let (setup, mapping) = (Setup::ete(), case.install("/a\x07b", &program));
    let mut perf = setup.create(case.data()).unwrap();
    perf.time(1).exec("x\x1b[1m").mmap(&mapping).itrace_start().time(9);
    perf.trace(&setup.sink_bytes(0, packets.bytes()), setup.aux_flags());
    perf.finish().unwrap();
    let run = case.run("script --itrace=i1i --show-mmap-events --show-task-events").success();
    assert_eq!(run.stdout.lines().count(), 3);
    assert!(!run.prints("evil\\u{1b}[2J\\rname").stdout.contains(['\x1b', '\x07']));
}

#[test]
fn the_demo_shows_its_instructions_with_their_source_lines() {
    let run =
        hwtrace("script --demo --insn-trace=disasm -F ip,sym,srcline,disasm -S main").success();
    let lines = words(&run.stdout);
    assert!(lines.chunks(2).all(|pair| pair[0][1] == "main" && pair[1][0].starts_with("demo.c:")));
    assert!(lines.iter().any(|line| line.get(1) == Some(&"bl")));
}

#[test]
fn call_trace_indents_by_depth() {
    let case = Case::new();
    let program = Elf::assemble(0x40_0000, "main: bl outer\nouter: bl inner; bl inner\ninner: ret");
    let mut packets = Packets::new();
    packets.start(0x40_0000, Context::user(1000)).atoms("EEE").address(0x40_0008).atoms("EE");
    Setup::ete().capture(&case, &program, packets.bytes());
    let run = case.every_path("script --call-trace -F callindent").success();
    let lines = Vec::from_iter(run.stdout.lines().map(str::trim_end));
    assert_eq!(lines, ["main", "    outer", "        inner", "        inner"]);
}

#[test]
fn call_trace_has_no_line_for_an_untraced_system_call() {
    let case = Case::new();
    let program = Elf::assemble(0x40_0000, "main: bl write\nwrite: svc; bl done\ndone: b done");
    let mut packets = Packets::new();
    packets.start(0x40_0000, Context::user(1000)).atoms("E").exception(exception::CALL, 0x40_0008);
    packets.trace_on().address_and_context(0x40_0008, Context::user(1000)).atoms("EE");
    Setup::ete().capture(&case, &program, packets.bytes());
    let run = case.every_path("script --call-trace -F callindent").success();
    let lines = Vec::from_iter(run.stdout.lines().map(str::trim_end));
    assert_eq!(lines, ["main", "    write", "        done"]);
}

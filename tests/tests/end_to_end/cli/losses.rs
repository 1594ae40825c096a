//! What hwtrace says and does when it cannot give all that ran.

use hwtrace_tests::coresight::{Packets, Setup};
use hwtrace_tests::perf::{Mapping, PerfData, aux_flag};
use hwtrace_tests::spe::{self, Record};
use hwtrace_tests::{Case, Elf};
use serde_json::json;

const MAIN: u64 = 0x40_0000;
const LIBRARY: u64 = 0x50_0000;

fn looping(address: u64) -> Elf {
    Elf::assemble(address, "spin: nop; b.ne spin; ret")
}

/// Runs `atoms` from each address in turn.
fn trace(setup: &Setup, runs: &[(u64, &str)]) -> Vec<u8> {
    let mut out = Packets::new();
    out.alignment_sync().trace_info(0, None);
    for &(address, atoms) in runs {
        out.trace_on().address_and_context(address, setup.context(0, 1000)).atoms(atoms);
    }
    out.take()
}

/// A capture of `/prog` and `/library`, whose trace `write` adds.
fn capture(setup: &Setup, write: impl FnOnce(&mut PerfData)) -> Case {
    let case = Case::new();
    let mut perf = setup.create(case.data()).unwrap();
    perf.time(1).exec("prog");
    for (path, address) in [("/prog", MAIN), ("/library", LIBRARY)] {
        perf.mmap(&case.install(path, &looping(address)));
    }
    write(perf.itrace_start().time(1000));
    perf.finish().unwrap();
    case
}

fn capture_with_flags(flags: u64) -> Case {
    let setup = Setup::ete();
    let bytes = setup.sink_bytes(0, &trace(&setup, &[(MAIN, "EEE"), (LIBRARY, "EE")]));
    capture(&setup, |perf| _ = perf.trace(&bytes, aux_flag::RAW | flags))
}

#[test]
fn each_flag_of_lost_trace_is_a_gap_that_no_output_hides() {
    for (flag, cause) in [
        (aux_flag::TRUNCATED, "the AUX buffer was full"),
        (aux_flag::COLLISION, "the AUX buffer wrapped"),
        (aux_flag::PARTIAL, "only part of its trace"),
    ] {
        let case = capture_with_flags(flag);
        let info = case.run("info --format json").success().says("has a gap").json();
        assert_eq!(
            (&info["totals"]["decoded"], &info["totals"]["gaps"]),
            (&json!(null), &json!(1))
        );
        assert_eq!(info["problems"][0]["percent"], json!(null));
        case.every_path("report").success().says(cause).says("record with a larger");
        case.run("report --max-loss 100 -o out.json").exits(1).says("--max-loss 100 refuses");
        assert!(!case.path("out.json").exists());
    }
    let info = capture_with_flags(0).run("info --format json --max-loss 0").success().json();
    assert_eq!(info["totals"]["decoded"], 100.0);
}

#[test]
fn a_capture_that_is_cut_short_has_a_gap() {
    let case = capture_with_flags(0);
    let bytes = std::fs::read(case.data()).unwrap();
    case.write("perf.data", &bytes[..bytes.len() - 8]);
    let info = case.run("info --format json").exits(3).json();
    assert_eq!(
        (&info["totals"]["decoded"], &info["problems"][0]["kind"]),
        (&json!(null), &json!("damaged"))
    );
    case.run("report --max-loss 50").exits(1);
}

#[test]
fn max_loss_judges_every_command_that_decodes() {
    let case = capture_with_flags(0);
    std::fs::remove_file(case.symfs().join("library")).unwrap();
    let lost = case.run("report --format json").json()["problems"][0]["percent"].as_f64().unwrap();
    for command in
        ["report", "info", "export", "script --itrace=b", "profile --format bolt", "annotate"]
    {
        case.run(format!("{command} --max-loss {}", lost + 0.01)).success();
        let run = case.every_path(format!("{command} --max-loss {}%", lost - 0.01));
        run.exits(1).says("/library: not found");
    }
    case.write("job.toml", "max_loss = 0.5");
    case.run("--config job.toml report").exits(1).says("--max-loss 0.5");
    case.run("report --max-loss 101").exits(2);

    case.run("profile -o lossy.counts").success();
    let convert =
        |limit| case.run(format!("profile -i lossy.counts --format bolt --max-loss {limit}"));
    convert(lost + 0.01).success();
    convert(lost - 0.01).exits(1).says("a trace that lost 28.1");

    let case = capture_with_flags(aux_flag::TRUNCATED);
    case.run("profile -o gap.counts").success();
    case.run("profile -i gap.counts --format bolt --max-loss 100").exits(1).says("unknown size");
}

#[test]
fn a_reports_problems_do_not_depend_on_the_other_outputs() {
    let setup = Setup { cpus: vec![0, 1], ..Setup::ete() };
    let case = capture(&setup, |perf| {
        for (cpu, visits) in [(0, 5), (1, 2)] {
            let runs = [(LIBRARY, "EE"), (MAIN, "E")].repeat(visits);
            perf.cpu(cpu).trace(&setup.sink_bytes(cpu, &trace(&setup, &runs)), aux_flag::RAW);
        }
    });
    std::fs::remove_file(case.symfs().join("library")).unwrap();
    let alone = case.run("report --format json --cpu 1").success().json();
    assert_eq!(alone["problems"][0]["count"], 2);
    let config = "input = 'perf.data'\nsymfs = 'symfs'\ncpu = '1'\n\
        output = [{ command = 'report', path = 'r.json' }, { command = 'profile', path = 's.folded' }]";
    case.write("job.toml", config);
    hwtrace_tests::Run::of(&mut case.hwtrace("batch job.toml")).success();
    assert_eq!(serde_json::from_str::<serde_json::Value>(&case.read("r.json")).unwrap(), alone);
}

#[test]
fn nothing_counts_from_a_file_that_the_trace_later_shows_to_be_another_build() {
    let (case, setup) = (Case::new(), Setup::ete());
    let mut perf = setup.create(case.data()).unwrap();
    let rebuilt = Elf::assemble(LIBRARY, "same: nop; b.ne same; changed: nop; b changed");
    perf.time(1).exec("prog").mmap(&case.install("/prog", &looping(MAIN)));
    perf.mmap(&Mapping { build_id: Vec::new(), ..case.install("/library", &rebuilt) });
    let runs = [(LIBRARY, "EEEE"), (MAIN, "EE"), (LIBRARY + 8, "EN")];
    perf.itrace_start()
        .time(1000)
        .trace(&setup.sink_bytes(0, &trace(&setup, &runs)), aux_flag::RAW);
    perf.finish().unwrap();

    let report = case.every_path("report --format json").success().says("does not fit").json();
    assert_eq!(report["totals"]["instructions"], 4);
    assert_eq!(report["problems"][0]["file"], "/library");
    assert_eq!(case.every_path("export").success().stdout.lines().count(), 1 + 2);
    case.run("profile --format bolt --binary library").exits(1);
}

/// SPE of two threads that take turns on one CPU, with IDs that the sideband does not use.
fn samples_in_a_namespace(timestamps: bool) -> Case {
    let (case, setup) = (Case::new(), spe::Setup { timestamps, ..spe::Setup::default() });
    let mut perf = setup.create(case.data()).unwrap();
    perf.time(1).process(1).exec("prog").mmap(&case.install("/prog", &looping(MAIN)));
    perf.fork(1, 2).itrace_start().switch_in();
    perf.time(500).switch_out().thread(1, 2).switch_in();
    let record = |(tid, time): (u32, u64)| Record {
        context: Some(tid),
        timestamp: timestamps.then_some(time),
        ..Record::other(MAIN)
    };
    let records = [(4001, 100), (4002, 600), (4002, 700)].map(record);
    perf.time(1000).trace(&spe::encode(&records), 0);
    perf.finish().unwrap();
    case
}

#[test]
fn samples_from_a_pid_namespace_go_to_the_threads_that_were_on_the_cpu() {
    let rows = |case: Case| {
        let report = case.every_path("report --format json --sort tid,symbol").success().json();
        let row = |row: &serde_json::Value| json!([row["tid"], row["symbol"], row["records"]]);
        json!([
            Vec::from_iter(report["rows"].as_array().unwrap().iter().map(row)),
            report["problems"][0]["kind"]
        ])
    };
    assert_eq!(rows(samples_in_a_namespace(true)), json!([[[2, "spin", 2], [1, "spin", 1]], null]));
    assert_eq!(rows(samples_in_a_namespace(false)), json!([[[null, "spin", 3]], "ambiguous"]));
}

#[test]
fn a_cpu_that_goes_offline_leaves_a_gap() {
    let setup = Setup { cpus: vec![0, 1], ..Setup::ete() };
    let case = capture(&setup, |perf| {
        perf.trace(&setup.sink_bytes(0, &trace(&setup, &[(MAIN, "E")])), aux_flag::RAW);
        perf.cpu(1).process(20).comm("cpuhp/1").process(0).switch_to(20, 20);
    });
    case.run("report").success().says("CPU 1 went offline");
    assert_eq!(case.run("report --cpu 0 --max-loss 0").success().stderr, "");
}

#[test]
fn a_pid_namespace_is_noticed_although_the_first_cpus_have_no_records() {
    let case = Case::new();
    let mut perf = spe::Setup::cpus(6).create(case.data()).unwrap();
    perf.time(1).process(1).exec("prog").mmap(&case.install("/prog", &looping(MAIN)));
    for cpu in 0..5 {
        perf.cpu(cpu).time(2).itrace_start().time(10).trace(&[0; 64], 0);
    }
    let record = Record { context: Some(4001), ..Record::other(MAIN).at(100) };
    perf.cpu(5).time(20).itrace_start().switch_in().time(1000).trace(&spe::encode(&[record]), 0);
    perf.finish().unwrap();
    let report = case.every_path("report --format json --sort tid,symbol").success().json();
    let row = &report["rows"][0];
    assert_eq!((&row["tid"], &row["symbol"]), (&json!(1), &json!("spin")));
}

/// The trace fits only the first two of the libraries that replace each other, and those two differ.
#[test]
fn untimed_trace_counts_no_code_that_is_in_doubt_however_many_libraries_shared_its_address() {
    for misfits in [2, 40] {
        let (case, setup) = (Case::new(), Setup::ete());
        let mut perf = setup.create(case.data()).unwrap();
        perf.time(1).exec("prog").mmap(&case.install("/prog", &looping(MAIN))).itrace_start();
        for index in 0..2 + misfits {
            let code = match index {
                0 => "spin: nop; nop; b.ne spin; ret".to_owned(),
                1 => "spin: nop; b.ne spin; ret".to_owned(),
                _ => format!("spin: nop {index}; b spin; ret"),
            };
            let library = case.install(&format!("/lib{index}"), &Elf::assemble(LIBRARY, &code));
            perf.time(10 + index).mmap(&library);
        }
        let runs = [(MAIN, "E"), (LIBRARY, "EEN"), (MAIN, "E"), (MAIN, "E")];
        perf.time(1000).trace(&setup.sink_bytes(0, &trace(&setup, &runs)), aux_flag::RAW);
        perf.finish().unwrap();
        let report = case.every_path("report --format json").success().json();
        assert_eq!(report["totals"]["instructions"], 3 * 2, "{misfits} misfits");
        assert_eq!(report["problems"][0]["kind"], "ambiguous");
    }
}

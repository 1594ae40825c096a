//! What stderr tells the user.

use hwtrace_tests::spe::{Record, Setup, encode};
use hwtrace_tests::{Case, Elf, hwtrace, workspace_root};

/// An SPE capture of one sample in `/prog`, which is then deleted.
fn samples_without_their_program() -> Case {
    let (case, program) = (Case::new(), Elf::assemble(0x40_0000, "main: ldr; ret"));
    Setup::default().capture(&case, &program, &encode(&[Record::other(0x40_0000)]));
    assert_eq!(case.run("report").success().stderr, "");
    std::fs::remove_file(case.symfs().join("prog")).unwrap();
    case
}

fn demo_without_its_program() -> Case {
    let case = Case::new();
    std::fs::copy(workspace_root().join("host/demo/demo.data"), case.data()).unwrap();
    case
}

#[test]
fn a_binary_that_records_lack_is_named_if_symbols_were_wanted() {
    let case = samples_without_their_program();
    case.every_path("report").success().says("/prog has no symbols: not found");
    assert_eq!(case.run("report --sort dso").success().stderr, "");
}

#[test]
fn a_filter_that_finds_nothing_names_the_missing_code() {
    let run = samples_without_their_program().run("report --symbols main");
    run.exits(1).says("passes the filters; note that /prog has no symbols");
}

#[test]
fn a_plugins_notes_go_to_stderr_unless_the_output_has_them() {
    let case = Case::new();
    case.write("raw", 0x9420_8000_u128.to_le_bytes());
    let run = |command: &str| case.run(format!("{command} -i raw --input-format ptt")).success();
    let report = run("report --format json");
    assert_eq!(report.stderr, "");
    for command in ["export", "report --format csv"] {
        run(command).says(report.json()["notes"][1].as_str().unwrap());
    }
}

#[test]
fn info_calls_a_trace_with_no_result_wholly_lost_and_lists_the_causes_once() {
    let run = demo_without_its_program().run("info").success().prints("not found");
    assert_eq!(run.stderr, "hwtrace: 100.00% of the cs_etm trace did not decode\n");
}

#[test]
fn the_demo_is_not_named_by_its_temporary_path() {
    hwtrace("report --demo --pid 1").exits(1).says("nothing in demo.data passes");
}

#[test]
fn an_input_that_is_no_capture_gets_the_fix_for_what_it_is() {
    let case = demo_without_its_program();
    case.write("notes/text", "no capture");
    for (input, fix) in [
        ("notes/text", "--input-format"),
        ("notes", "no plugin imports it"),
        (".", "add /perf.data"),
    ] {
        case.run(format!("report -i {input}")).exits(1).says(fix);
    }
    hwtrace("report").exits(1).says("name a capture with -i");
}

#[test]
fn a_command_that_makes_no_samples_says_that_it_ignores_itrace() {
    hwtrace("export --demo --symbols main --itrace=b").success().says("--itrace is ignored");
    for line in ["export --itrace=T", "script --itrace=b", "report --itrace=b"] {
        assert_eq!(hwtrace(format!("{line} --demo --symbols main")).success().stderr, "");
    }
}

#[test]
fn a_file_without_a_build_id_gives_no_names_if_the_records_contradict_it() {
    let (load, store, ret, nop) = (0xf940_0020_u32, 0xf900_0020, 0xd65f_03c0, 0xd503_201f);
    let builds = [
        ([load, store, ret, nop], true),
        ([load, store, nop, nop], true),
        ([nop, load, store, ret], false),
    ];
    for (words, fits) in builds {
        let case = Case::new();
        let code = words.map(u32::to_le_bytes).concat();
        let elf = Elf { build_id: Vec::new(), ..Elf::new(0x1000, code).symbol("work", 0x1000, 16) };
        let mut perf = Setup::cpus(1).create(case.data()).unwrap();
        perf.time(1).exec("prog").mmap(&case.install("/prog", &elf)).itrace_start();
        let records =
            [Record::load(0x1000, 8), Record::store(0x1004, 8), Record::branch(0x1008, 0x1000, 0)];
        perf.time(1_000_000).trace(&encode(&records), 0);
        perf.finish().unwrap();
        let run = case.every_path("report --sort symbol").success();
        assert_eq!(run.stdout.contains("work"), fits, "{}", run.stdout);
        let why = "do not fit the sampled records; give the traced build with --symfs";
        assert_eq!(run.stderr.contains(why), !fits, "{}", run.stderr);
    }
}

#[test]
fn a_key_of_records_is_not_called_unknown_under_itrace() {
    let case = samples_without_their_program();
    case.run("report --itrace=M --sort level").exits(2).says("--sort level, leave out --itrace");
    case.run("report --itrace=M --sort nosuch").exits(2).says("unknown sort key");
}

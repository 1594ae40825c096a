//! `annotate`, on programs whose counts are known.

use std::fs;
use std::time::{Duration, SystemTime};

use hwtrace_tests::coresight::{self, Context, Packets};
use hwtrace_tests::model::Recorder;
use hwtrace_tests::perf::Mapping;
use hwtrace_tests::programs::cross_compile;
use hwtrace_tests::ptt::{Format, Tlp};
use hwtrace_tests::spe::{self, Record, encode, event};
use hwtrace_tests::{Case, Elf, every_path, hwtrace, tool};
use serde_json::{Value, json};

const MAIN: u64 = 0x40_0000;

/// Some fields of each row.
fn fields(annotation: &Value, names: &[&str]) -> Value {
    let row = |row: &Value| Value::from_iter(names.iter().map(|name| row[name].clone()));
    annotation["rows"].as_array().unwrap().iter().map(row).collect()
}

/// `main` goes round its loop four times.
fn looping() -> Case {
    let source = "main: bl leaf; b.ne main; b .out; nop 30; .out: ret; leaf: ret; idle: ret";
    let program = Elf::assemble(MAIN, source);
    let leaf = program.address_of("leaf");
    let mut trace = Packets::new();
    trace.start(MAIN, Context::user(1000));
    for again in ["E", "E", "E", "NEE"] {
        trace.atoms("EE").address(MAIN + 4).atoms(again);
    }
    let case = Case::new();
    coresight::Setup::ete().capture(&case, &program.symbol("__leaf", leaf, 4), trace.bytes());
    case
}

#[test]
fn instructions_have_counts_taken_rates_and_named_targets() {
    let annotation = looping().every_path("annotate main --format json").success().json();
    assert_eq!(annotation["totals"]["executions"], 10);
    let rows = fields(&annotation, &["instruction", "target", "executions", "taken", "taken_rate"]);
    let expected = json!([
        ["bl #0x400088", "leaf", 4, 4, null],
        ["b.ne #0x400000", "main", 4, 3, 75.0],
        ["b #0x400084", "main+0x84", 1, 1, null],
        ["nop", null, 0, null, null],
    ]);
    assert_eq!(Value::from(&rows.as_array().unwrap()[..4]), expected);
    assert_eq!(rows.as_array().unwrap().len(), 34);
}

#[test]
fn text_folds_a_long_stretch_that_did_not_run() {
    let case = looping();
    let folded = case.run("annotate").success().prints("# main in /prog: 10 executions, 71.43%");
    assert_eq!(folded.prints("... 26 instructions").stdout.matches("nop").count(), 4);
    assert_eq!(case.run("annotate --all").success().stdout.matches("nop").count(), 30);
}

#[test]
fn an_alias_finds_its_function() {
    looping().run("annotate __leaf --format csv").success().prints("prog,/prog,leaf,0x400088,0x0");
}

#[test]
fn a_name_that_did_not_run_gets_a_reason() {
    let case = looping();
    case.run("annotate idle").exits(1).says("`idle` is in prog, but perf.data has no instruction");
    case.run("annotate mian").exits(1).says("did you mean `main`?");
    case.run("annotate zzz").exits(1).says("try `main` or `leaf`, which ran most");
    case.run("annotate main --symbols leaf").exits(1).says("passes the filters");
    case.run("annotate main --source-dir nowhere").exits(1).says("cannot read --source-dir");
    Format::Dw8.capture(&case, &[Tlp::write(0x100, 0x1000, 1)]);
    case.run("annotate main").exits(1).says("needs code addresses");
}

#[test]
fn records_add_up_across_processes_but_not_across_binaries() {
    let (case, setup) = (Case::new(), spe::Setup::default());
    let ours = case.install("/prog", &Elf::assemble(MAIN, "work: ldr; ret"));
    let moved = Mapping { start: 0x70_0000, ..ours.clone() };
    let theirs = case.install("/other/prog", &Elf::assemble(MAIN, "work: nop; ldr"));
    let mut perf = setup.create(case.data()).unwrap();
    let runs = [(1, ours, MAIN, 10, 0), (2, moved, 0x70_0000, 90, event::L1D_REFILL)];
    for (pid, mapping, pc, latency, events) in runs.into_iter().chain([(3, theirs, MAIN + 4, 7, 0)])
    {
        let load =
            Record { total_latency: Some(latency), context: Some(pid), ..Record::load(pc, 8) };
        perf.time(u64::from(pid) * 1000).process(pid).exec("prog").mmap(&mapping).itrace_start();
        perf.time(u64::from(pid) * 1000 + 500).trace(&encode(&[load.with(events)]), 0);
    }
    perf.finish().unwrap();
    let annotation = case.every_path("annotate work --format json").success().json();
    assert_eq!(
        fields(&annotation, &["dso_path", "instruction", "records", "mean_latency", "l1d_misses"]),
        json!([
            ["/prog", "ldr x0, [x1]", 2, 50.0, 1],
            ["/prog", "ret", 0, null, null],
            ["/other/prog", "nop", 0, null, null],
            ["/other/prog", "ldr x0, [x1]", 1, 7.0, 0],
        ])
    );
    case.run("annotate work --pid 2").success().prints("# work in /prog: 1 records");
}

#[test]
fn the_demo_adds_up_to_its_report_and_has_its_source() {
    let report = hwtrace("report --demo --format json").success().json();
    let annotation = every_path("annotate --demo --format json").success().json();
    assert_eq!(annotation["totals"]["executions"], report["rows"][0]["instructions"]);
    assert!(annotation["rows"][0]["source"].as_str().unwrap().contains("crc"), "{annotation}");
}

const INLINING: &str = "volatile int sink;
static inline __attribute__((always_inline)) void put(int n) {
    sink = n; /* \x1b[2J */
}
int main(void) {
    for (int i = 0; i < 99; i++) put(i);
}";

#[test]
fn inlined_code_has_its_frames_and_its_source_is_never_a_fifo() {
    let case = Case::new();
    let program = cross_compile(&case, "prog.c", INLINING, "-g -O1 -static");
    Recorder::new(coresight::Setup::ete()).capture(&case, &[&program]);
    let annotation = case.run("annotate main --format json").success().json();
    let rows = fields(&annotation, &["line", "inlined", "executions"]);
    assert!(
        rows.as_array().unwrap().contains(&json!([3, "put inlined at prog.c:6", 99])),
        "{rows}"
    );
    let source = r"prog.c:3  sink = n; /* \u{1b}[2J */";
    case.run("annotate main").success().prints("[put inlined at prog.c:6]").prints(source);

    let script = |fields| case.run(format!("script --itrace=i1i -S main -F {fields}")).success();
    script("+disasm,+srcline").prints("prog.c:3 [put inlined at prog.c:6]\t\tstr");
    script("+srcline").prints("prog.c:3\n");

    case.write("moved/prog.c", INLINING.replace('\n', "\r\n"));
    fs::remove_file(case.path("prog.c")).unwrap();
    case.run_tool("mkfifo", "prog.c").success();
    case.run("annotate main").success().prints("prog.c was not found").prints("prog.c:3\n");
    case.run("annotate main --source-dir moved").success().prints(&format!("{source}\n"));
}

const SUMMING: &str = "volatile int sink;
int main(void) {
    for (int i = 0; i < 9; i++)
        sink = sink + i;
    return 0;
}
";

/// Rewrites `name` as if `seconds` after `prog` was built.
fn edit(case: &Case, name: &str, text: &str, seconds: i64) {
    let (now, by) = (SystemTime::now(), Duration::from_secs(seconds.unsigned_abs()));
    let file = fs::File::options().write(true).open(case.write(name, text)).unwrap();
    file.set_modified(if seconds < 0 { now - by } else { now + by }).unwrap();
}

#[track_caller]
fn shows_source(case: &Case, flags: &str, note: &str) -> bool {
    let annotation = case.run(format!("annotate main --format json {flags}")).success().json();
    let notes = annotation["notes"].as_array().cloned().unwrap_or_default();
    let has_note = notes.iter().any(|it| it.as_str().unwrap().contains(note));
    assert!(if note.is_empty() { notes.is_empty() } else { has_note }, "{notes:?}");
    annotation["rows"].as_array().unwrap().iter().any(|row| row["source"].is_string())
}

#[test]
fn an_edited_source_is_known_by_its_time_or_its_tokens() {
    const OTHER: &str = "is not the version that was compiled";
    let case = Case::new();
    let program = cross_compile(&case, "prog.c", SUMMING, "-g -static");
    Recorder::new(coresight::Setup::ete()).capture(&case, &[&program]);
    assert!(shows_source(&case, "", ""));
    for text in [format!("// new\n{SUMMING}"), "int x;\n".into(), "x\n".repeat(50)] {
        edit(&case, "prog.c", &text, -3600);
        assert!(!shows_source(&case, "", OTHER), "{text}");
    }
    edit(&case, "prog.c", &SUMMING.replace("+ i", "- i"), 60);
    assert!(!shows_source(&case, "", "changed after the binary was built"));
    case.run("annotate main --format csv").success().says("changed after");

    edit(&case, "wrong/prog.c", &SUMMING.replace("< 9", "< 100"), 60);
    edit(&case, "right/prog.c", SUMMING, 60);
    assert!(!shows_source(&case, "--source-dir wrong", OTHER));
    assert!(shows_source(&case, "--source-dir wrong --source-dir right", "its lines fit"));
}

#[test]
fn a_checksum_decides_whatever_the_time() {
    let (clang, case) = (tool("clang-22"), Case::new());
    case.write("prog.c", SUMMING);
    case.run_tool(clang, "--target=aarch64-linux-gnu -gdwarf-5 -c prog.c -o prog.o").success();
    let program = cross_compile(&case, "rest.c", "", "-static prog.o");
    Recorder::new(coresight::Setup::ete()).capture(&case, &[&program]);
    edit(&case, "prog.c", &SUMMING.replace('\n', "\r\n"), 60);
    assert!(shows_source(&case, "", ""));
    edit(&case, "prog.c", &SUMMING.replace("+ i", "- i"), -3600);
    assert!(!shows_source(&case, "", "is not the version that was compiled"));
}

#[test]
fn the_kernels_code_is_from_kcore_and_its_lines_from_vmlinux() {
    const MOVED: u64 = 0xffff_8000_8120_0000;
    let (case, setup) = (Case::new(), coresight::Setup::ete());
    let flags = "-g -O1 -nostdlib -static -fno-pie -Wl,-e,_text,-Ttext=0xffff800080000000";
    let source = "void _text(void) {\n    asm(\"nop\");\n}";
    cross_compile(&case, "vmlinux.c", source, flags);
    let patched = Elf { build_id: Vec::new(), ..Elf::assemble(MOVED, "_text: ldr; ret") };
    case.write("capture/kcore_dir/kcore", patched.to_bytes());
    let mut perf = setup.create(case.path("capture/data")).unwrap();
    let kernel = Mapping { file_offset: MOVED, ..patched.mapping("[kernel.kallsyms]_text") };
    perf.time(1).exec("prog").mmap(&kernel).itrace_start().time(1000);
    setup.write(&mut perf, Packets::new().start(MOVED, Context::at(1)).atoms("E").bytes(), 0);
    perf.finish().unwrap();
    let run = case.run("annotate _text -i capture -k vmlinux --format json").success();
    assert_eq!(
        fields(&run.json(), &["address", "instruction", "source", "executions"])[0],
        json!(["0xffff800080000000", "ldr x0, [x1]", "asm(\"nop\");", 1])
    );
}

#[test]
fn data_among_thumb_instructions_hides_none_that_ran() {
    // The halfword that the branch skips looks like the start of a 32-bit instruction.
    let program = Elf::assemble(MAIN, "main: word 0xf000e000; word 0xbf004770");
    let (case, mut trace) = (Case::new(), Packets::new());
    trace.start(MAIN + 1, Context { aarch64: false, ..Context::user(1000) }).atoms("EE");
    coresight::Setup::etm4().capture(&case, &program, trace.bytes());
    let annotation = case.run("annotate main --format json").success().json();
    assert_eq!(
        fields(&annotation, &["offset", "instruction", "executions"]),
        json!([["0x0", "b #0x400004", 1], ["0x4", "bx lr", 1], ["0x6", "nop", 0]])
    );
}

#[test]
fn the_keys_that_it_groups_by_can_be_exported() {
    let run = looping().run("export --table ranges --columns dso_path,dsoff --format csv");
    run.success().prints("dso_path,dsoff\n/prog,0x1000\n/prog,0x1088\n");
}

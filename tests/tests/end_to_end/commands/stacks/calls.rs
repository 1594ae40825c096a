//! The table of calls, `calls SYMBOL` and `--call`.

use hwtrace_tests::coresight::{Context, Packets, Setup};
use hwtrace_tests::{Case, Elf, board_input, hwtrace};
use serde_json::{Value, json};

use super::profiles::random_capture;
use super::{SERVER, by_symbol, exported, rows, traced};

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

#[test]
fn the_costliest_call_is_found_and_explained() {
    let case = traced(SERVER, "-O1");
    let calls = case.every_path("calls handle --format json").success().json();
    let (totals, [worst, usual, ..]) = (&calls["totals"], &calls["rows"].as_array().unwrap()[..])
    else {
        panic!()
    };
    assert_eq!((&totals["calls"], &totals["incomplete"]), (&json!(200), &json!(0)));
    assert_eq!(number(&usual["total_instructions"]), number(&usual["instructions"]) + 21);
    assert_eq!(totals["p50_instructions"], usual["total_instructions"]);
    assert_eq!(totals["p99_instructions"], usual["total_instructions"]);
    assert_eq!(totals["max_instructions"], worst["total_instructions"]);
    assert_eq!((&worst["caller"], &worst["duration"]), (&json!("main"), &totals["max_duration"]));
    assert!(number(&totals["p50_duration"]) > 0);

    let [histogram, extra] = [0, 1].map(|it| calls["sections"][it]["rows"].as_array().unwrap());
    let bins = Vec::from_iter(histogram.iter().map(|bin| number(&bin["calls"])));
    assert_eq!((bins[0], bins[bins.len() - 1], bins.iter().sum::<u64>()), (199, 1, 200));
    assert_eq!(histogram[bins.len() - 1]["from"], 8192);
    let spin = json!({
        "symbol": "spin", "extra": 10_001, "instructions": 10_022, "usual_instructions": 21,
        "calls": 2, "usual_calls": 1,
    });
    assert_eq!((&extra[0], &extra[1]["symbol"]), (&spin, &json!("rehash")));

    let by_time = rows(case.run("calls hand* --sort duration --limit 1 --format json"));
    assert_eq!(by_time, std::slice::from_ref(worst));
    let cheap = case.run(["calls", "handle", "--where", "total_instructions < 100"]).success();
    let text = cheap.prints("timestamps come every").stdout;
    assert_eq!(Vec::from_iter(text.split_whitespace().take(3)), ["#", "calls", "199"]);
    case.run("calls handel").exits(1).says("did you mean `handle`");
    case.run("report -S rehsah").exits(1).says("did you mean `rehash`");
    case.run("calls").success().prints("max_instructions");
}

#[test]
fn an_id_narrows_any_command_to_its_call() {
    let case = traced(SERVER, "-O1");
    let worst = &rows(case.run("calls handle --format json"))[0];
    let narrowed =
        |command: &str| case.every_path(format!("{command} --call {}", worst["call"])).success();
    let report = narrowed("report --children --format json").json();
    assert_eq!(report["totals"]["instructions"], worst["total_instructions"]);
    let own = by_symbol(report["rows"].as_array().unwrap(), "instructions");
    assert_eq!(Vec::from_iter(own.keys()), ["handle", "rehash", "spin"]);
    assert_eq!(own, by_symbol(&rows(narrowed("report --format json")), "instructions"));
    let lines = narrowed("script --itrace=i1i -F ip,sym").stdout.lines().count() as u64;
    assert_eq!(lines, number(&worst["total_instructions"]));
    narrowed("profile --format folded").prints("main;handle;rehash;spin 10001");
    let names = narrowed("export --table calls --columns symbol,caller").stdout;
    assert_eq!(names, "symbol,caller\nspin,handle\nspin,rehash\nrehash,handle\nhandle,main\n");
    let frames = &narrowed("backtrace --format json").json()["threads"][0]["frames"];
    assert_eq!([&frames[0]["symbol"], &frames[1]["symbol"]], ["handle", "main"]);

    case.run("report --call 99999999").exits(1).says("has no call 99999999");
    case.run("dump --call 1").exits(2).says("--call narrows instruction flow");
}

#[test]
fn a_call_that_begins_or_ends_at_an_exception_keeps_its_bounds() {
    // In turn: the call's first instruction takes a fault, its return does, and it ends in an exec.
    for (capture, id) in [("ete-vhe/ls", 7), ("ete-vhe/fork", 922), ("odd/exec-chain", 3193)] {
        let run =
            |command: &str| hwtrace(format!("{command} --format json {}", board_input(capture)));
        let narrowed = |command: &str| run(&format!("{command} --call {id}"));
        let call = &rows(run(&format!("calls * --where call=={id}")))[0];
        let table = narrowed("report --table calls").success().json();
        assert_eq!(table["totals"]["own_instructions"], call["total_instructions"], "{capture}");
        let calls = by_symbol(&rows(narrowed("report --children")), "calls");
        let is_counted = calls.contains_key(call["symbol"].as_str().unwrap());
        assert_eq!(is_counted, call["complete"] == true, "{capture}");
        let thread = &narrowed("backtrace").success().json()["threads"][0];
        let frames = thread["frames"].as_array().unwrap();
        assert!(frames.iter().any(|frame| frame["symbol"] == call["symbol"]), "{thread}");
    }
}

#[test]
fn the_callers_that_begin_with_an_assumed_call_are_not_in_its_table() {
    let input = board_input("ete-vhe/snapshot");
    let table =
        hwtrace(format!("export --table calls --call 33291 --columns call {input}")).success();
    assert_eq!(table.stdout.lines().filter_map(|id| id.parse().ok()).min(), Some(33291));
}

#[test]
fn a_call_that_begins_at_a_gap_is_in_its_own_table() {
    let (case, setup, mut trace) = (Case::new(), Setup::ete(), Packets::new());
    let mut perf = setup.create(case.data()).unwrap();
    let program = Elf::assemble(0x40_0000, "main: bl leaf; b main; leaf: nop; ret");
    perf.time(1).exec("prog").mmap(&case.install("/prog", &program)).itrace_start().time(1000);
    trace.start(0x40_0000, Context::user(1000)).atoms("E");
    trace.trace_on().address_and_context(0x40_0008, Context::user(1000)).atoms("E");
    trace.address(0x40_0004).atoms("E");
    setup.write(&mut perf, trace.bytes(), 0);
    perf.finish().unwrap();
    let table = case.run("export --table calls --call 2 --columns symbol,instructions").success();
    assert_eq!(table.stdout, "symbol,instructions\nleaf,2\n");
}

#[test]
fn a_hint_about_a_missing_function_leads_somewhere() {
    hwtrace("script --demo --inline --graph-function swap").exits(1).says("and use --call");
    let stripped = hwtrace(format!("calls fn_0x1d3c0 --tid 1 {}", board_input("ete-vhe/ls")));
    assert!(!stripped.exits(1).stderr.contains("no symbol is called"));
}

#[test]
fn calls_add_up_to_the_report_and_keep_their_ids_under_filters() {
    for seed in 0..3 {
        let case = random_capture(seed);
        let calls = exported(&case, "--table calls --columns +cpu");
        let report = rows(case.run("report --sort symbol --format json"));
        assert_eq!(by_symbol(&calls, "instructions"), by_symbol(&report, "instructions"));
        let grouped = rows(case.every_path("report --table calls --sort symbol --format json"));
        assert_eq!(by_symbol(&grouped, "own_instructions"), by_symbol(&report, "instructions"));

        let ids = |calls: &[Value]| {
            Vec::from_iter(
                calls.iter().map(|it| [&it["call"], &it["total_instructions"]].map(number)),
            )
        };
        let mut on_one = Vec::from_iter(calls.iter().filter(|call| call["cpu"] == 1).cloned());
        let mut filtered = exported(&case, "--table calls --cpu 1");
        for calls in [&mut on_one, &mut filtered] {
            calls.sort_by_key(|call| number(&call["call"]));
        }
        assert_eq!(ids(&filtered), ids(&on_one));
        for [id, total] in
            ids(&calls).into_iter().filter(|[_, total]| *total > 0).step_by(calls.len() / 6)
        {
            let report = case.run(format!("report --call {id} --format json")).success().json();
            assert_eq!(report["totals"]["instructions"], total, "call {id} of seed {seed}");
        }
    }
}

#[test]
fn a_call_that_the_trace_does_not_hold_whole_is_marked() {
    let (case, mut packets) = (Case::new(), Packets::new());
    let program = Elf::assemble(0x40_0000, "main: bl work; b main\nwork: nop; isb; ret");
    packets.start(0x40_0000, Context::user(1000)).atoms("EEE").address(0x40_0004).atoms("EEE");
    Setup::ete().capture(&case, &program, packets.bytes());
    let table =
        "export --table calls --columns call,symbol,depth,total_instructions,complete,duration";
    let run = case.every_path(table).success().says("no timestamps");
    let rows = Vec::from_iter(run.stdout.lines().skip(1));
    assert_eq!(rows, ["2,work,1,3,true,", "3,work,1,2,false,", "1,main,0,8,false,"]);
    case.run("calls work --sort duration").exits(1).says("has no timestamps");
}

#[test]
fn a_call_that_runs_missing_code_is_incomplete() {
    let (case, mut packets) = (Case::new(), Packets::new());
    let program = Elf::assemble(0x40_0000, "main: bl work; b main\nwork: blr; ret\nleaf: ret");
    packets.start(0x40_0000, Context::user(1000));
    for callee in [0x40_0010, 0x90_0000, 0x40_0010] {
        packets.atoms("EE").address(callee).atoms("E").address(0x40_000c);
        packets.atoms("E").address(0x40_0004).atoms("E");
    }
    Setup::ete().capture(&case, &program, packets.bytes());
    let calls = exported(&case, "--table calls -S work");
    assert_eq!(Vec::from_iter(calls.iter().map(|call| &call["complete"])), [true, false, true]);
}

#[test]
fn a_jump_to_a_cold_part_is_no_new_call() {
    let source = r#"
        __asm__(".type work,%function\nwork: b work.cold\n.Lback: ret\n.size work,8\n"
                ".type work.cold,%function\nwork.cold: nop\nb .Lback\n.size work.cold,8");
        void work(void);
        int main(void) { work(); work(); }"#;
    let calls = exported(&traced(source, "-O1"), "--table calls -S work*");
    let costs =
        calls.iter().map(|call| (call["symbol"].as_str().unwrap(), number(&call["instructions"])));
    assert_eq!(Vec::from_iter(costs), [("work", 4); 2]);
}

#[test]
fn a_function_that_ran_only_as_a_clone_points_to_the_clone() {
    let source = r#"void scan(void) {}
        void part(void) __asm__("scan.part.0");
        void part(void) {}
        int main(void) { part(); }"#;
    let case = traced(source, "-O0");
    for command in ["report -S scan", "calls scan", "annotate scan"] {
        case.run(command).exits(1).says("did you mean `scan.part.0`?");
    }
}

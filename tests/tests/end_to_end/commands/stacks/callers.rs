//! `--sort caller`, `report -g`, `--sort time`, and the options of `script` and `export` that need stacks.

use std::collections::BTreeMap;

use hwtrace_tests::model::Recorder;
use hwtrace_tests::programs::cross_compile;
use hwtrace_tests::{Case, coresight};
use serde_json::{Value, json};

use super::{SERVER, by_symbol, exported, rows, traced};

#[test]
fn a_function_has_a_row_for_each_caller() {
    let case = traced(SERVER, "-O1");
    let spin = rows(case.every_path("report --sort caller,symbol -S spin --format json"));
    let row = |caller, instructions, calls| json!({ "caller": caller, "symbol": "spin", "instructions": instructions, "calls": calls });
    assert_eq!(spin, [row("rehash", 10_001, 1), row("handle", 4200, 200)]);
    let inclusive =
        rows(case.every_path("report --sort symbol,caller --children -S rehash --format json"));
    let total = inclusive[0]["instructions"].as_u64().unwrap() + 10_001;
    assert_eq!(
        (&inclusive[0]["total_instructions"], &inclusive[0]["caller"]),
        (&json!(total), &json!("handle"))
    );
    case.run("diff perf.data perf.data --sort caller,symbol --format csv")
        .success()
        .prints("rehash,spin,10001,10001,0");
    case.run("report --sort caller,srcline").exits(2).says("by function, not by srcline");
    case.run("report --sort caller --itrace=b").exits(2).says("needs call stacks");
}

#[test]
fn a_caller_has_its_binary() {
    let case = Case::new();
    let program = cross_compile(&case, "prog.c", SERVER, "-O1");
    Recorder::new(coresight::Setup::ete()).capture(&case, &[&program]);
    let csv = case.every_path("report --sort caller_dso,symbol,caller -S main,rehash --format csv");
    let csv = csv.success().prints("caller_dso,symbol,caller,instructions,calls\n");
    csv.prints("\nlibc.so.6,main,").prints("\nprog,rehash,handle,");
}

#[test]
fn a_percent_limit_leaves_out_rows_and_branches_and_keeps_the_shares() {
    let case = traced(SERVER, "-O1");
    let report = |flags: &str| {
        let line = format!("report --sort caller,symbol -S spin {flags}");
        case.run(line).success().stdout
    };
    assert!(report("--percent-limit 29.5").contains("29.58%"));
    // The exact share is 29.575%.
    let limited = report("--percent-limit 29.58");
    assert!(limited.contains("70.42%") && limited.ends_with("spin\n# and 1 more\n"), "{limited}");
    assert_eq!(report("--percent-limit 50% --format csv").lines().count(), 2);

    let graph = |flags: &str| case.run(format!("report -S spin {flags}")).success().stdout;
    assert!(!graph("--percent-limit 50 -g").contains("29.58%"));
    assert!(graph("--percent-limit 50 -g graph,1").contains("29.58%"));
    case.run("report --percent-limit 101").exits(2).says("from 0 to 100");
}

#[test]
fn a_call_graph_has_callers_or_callees() {
    let case = traced(SERVER, "-O1");
    let graph = |flags: &str| {
        let row = &rows(case.every_path(format!("report --sort symbol --format json {flags}")))[0];
        let frames = row["call_graph"].as_array().unwrap().iter();
        Vec::from_iter(
            frames.map(|it| format!("{} {}", it["depth"], it["symbol"].as_str().unwrap())),
        )
    };
    assert_eq!(graph("-S spin -g")[..4], ["0 spin", "1 rehash", "2 handle", "3 main"]);
    assert_eq!(graph("-S handle -g caller"), ["0 handle", "1 rehash", "2 spin", "1 spin"]);
    assert_eq!(graph("-S handle --children -g graph,40"), ["0 handle", "1 rehash", "2 spin"]);

    let text = case.run("report --sort symbol -S spin -g").success().stdout;
    let lines = Vec::from_iter(
        text.lines()
            .skip_while(|line| !line.ends_with("|"))
            .map(|line| &line[12.min(line.len())..]),
    );
    assert_eq!(
        lines[..5],
        ["|", "---spin", "   |", "   |--70.42%--rehash", "   |          handle"]
    );
    assert!(lines.contains(&"    --29.58%--handle"), "{text}");
    case.run("report -g fractal").exits(2).says("expected graph");
    case.run("report -g --format csv").exits(2).says("does not apply to csv");
}

#[test]
fn intervals_of_time_split_the_flow_as_windows_do() {
    let case = traced(SERVER, "-O1");
    let intervals = rows(case.every_path("report --sort time --time-quantum 2us --format json"));
    assert!(intervals.len() > 2 && intervals.is_sorted_by_key(|row| row["time"].as_u64()));
    assert_eq!(intervals, rows(case.run("report --sort time:2us --format json")));
    for row in intervals.iter().filter(|row| !row["time"].is_null()).take(3) {
        let seconds = |time: u64| format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000);
        let start = row["time"].as_u64().unwrap();
        let window =
            format!("report --time {},{} --format json", seconds(start), seconds(start + 1999));
        assert_eq!(
            case.run(window).success().json()["totals"]["instructions"],
            row["instructions"]
        );
    }
    let inclusive = rows(case.every_path("report --sort time:2us --children --format json"));
    let own = |rows: &[Value]| Vec::from_iter(rows.iter().map(|row| row["instructions"].clone()));
    assert_eq!(own(&inclusive), own(&intervals));
}

#[test]
fn branches_have_their_targets_and_depths() {
    let case = traced(SERVER, "-O1");
    let branches =
        exported(&case, "--table branches --columns kind,symbol,to_symbol,depth -S rehash,handle");
    let depth_of = |kind: &str, from: &str, to: &str| {
        let is_it =
            |it: &&Value| it["kind"] == kind && it["symbol"] == from && it["to_symbol"] == to;
        branches.iter().find(is_it).unwrap()["depth"].as_u64().unwrap()
    };
    let handle = depth_of("call", "handle", "spin");
    assert_eq!(depth_of("return", "handle", "main"), handle);
    assert_eq!(depth_of("call", "rehash", "spin"), handle + 1);
    assert_eq!(exported(&case, "--table branches -S rehash,handle").len(), branches.len());
}

/// One thread makes these rows, and others take them in batches of a few thousand.
#[test]
fn many_calls_and_depths_come_whole_and_in_order() {
    const CALLS: u64 = 10_000;
    let case = traced(&SERVER.replace("200", &CALLS.to_string()).replace("(10)", "(2)"), "-O1");
    let calls = exported(&case, "--table calls --columns call,depth -S handle");
    let ids = Vec::from_iter(calls.iter().map(|call| call["call"].as_u64().unwrap()));
    assert!(ids.len() as u64 == CALLS && ids.is_sorted_by(|one, next| one < next));
    let report = rows(case.every_path("report --table calls --format json"));
    assert_eq!(by_symbol(&report, "calls")["spin"], CALLS + 1);

    let mut depths = BTreeMap::<_, u64>::new();
    let handle = calls[0]["depth"].as_u64().unwrap();
    for branch in exported(&case, "--table branches --columns depth -S spin") {
        *depths.entry(branch["depth"].as_u64().unwrap() - handle).or_default() += 1;
    }
    assert_eq!(depths, [(1, 2 * CALLS), (2, 5000)].into());
}

#[test]
fn a_graph_function_keeps_its_calls_and_their_callees() {
    let case = traced(SERVER, "-O1");
    let script = |flags: &str| {
        case.every_path(format!("script --graph-function rehash {flags}")).success().stdout
    };
    let calls = script("--call-trace");
    let names = calls.lines().map(|line| line.split_whitespace().last().unwrap());
    assert_eq!(Vec::from_iter(names), ["rehash", "spin"]);
    assert_eq!(script("--itrace=i1i -F ip,sym").matches("spin").count(), 10_001);
    case.run("script --call-trace --graph-function rehahs").exits(1).says("did you mean `rehash`");
}

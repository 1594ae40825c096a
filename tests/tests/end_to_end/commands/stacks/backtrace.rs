//! `backtrace` and `script --last`.

use hwtrace_tests::coresight::{Context, Packets, Setup, exception};
use hwtrace_tests::model::Recorder;
use hwtrace_tests::programs::{Program, Walk, random_program};
use hwtrace_tests::{Case, Elf, hwtrace, spe};
use serde_json::{Value, json};

use super::profiles::random_capture;
use super::{SERVER, exported, traced};

fn symbols(thread: &Value) -> Vec<&str> {
    thread["frames"].as_array().unwrap().iter().map(|it| it["symbol"].as_str().unwrap()).collect()
}

fn threads(case: &Case, flags: &str) -> Vec<Value> {
    let json = case.every_path(format!("backtrace --format json {flags}")).success().json();
    json["threads"].as_array().unwrap().clone()
}

/// `main` calls `parse`, which calls `load`. The first instruction there runs, and `end` goes on.
fn ending(end: impl Fn(&mut Packets)) -> Case {
    let source =
        "main: bl parse; b main\nparse: nop; bl load; ret\nload: isb; ldr; ret\nhandler: isb; ret";
    let (case, mut packets) = (Case::new(), Packets::new());
    end(packets.start(0x40_0000, Context::user(1000)).atoms("EEE"));
    Setup::ete().capture(&case, &Elf::assemble(0x40_0000, source), packets.bytes());
    case
}

#[test]
fn the_exception_that_a_thread_did_not_come_back_from_is_shown() {
    const LOAD: u64 = 0x40_0018;
    let fault = |packets: &mut Packets| _ = packets.exception(exception::DATA_FAULT, LOAD);
    let crashed = ending(fault);
    let [thread] = &threads(&crashed, "")[..] else { panic!() };
    assert_eq!(symbols(thread), ["load", "parse", "main"]);
    assert_eq!((&thread["tid"], &thread["frames"][0]["ip"]), (&json!(1000), &json!("0x400018")));
    assert_eq!(thread["exception"], json!({ "kind": "fault", "frame": 0 }));
    crashed
        .run("backtrace")
        .success()
        .prints("fault in frame #0")
        .prints("0x0000000000400010 parse");

    let resumed_at = |address| {
        let case = ending(|packets| {
            fault(packets);
            packets.trace_on().address_and_context(address, Context::user(1000)).atoms("E");
        });
        threads(&case, "").remove(0)
    };
    let handled = resumed_at(0x40_0020);
    assert_eq!(symbols(&handled), ["handler", "load", "parse", "main"]);
    assert_eq!(handled["exception"], json!({ "kind": "fault", "frame": 1 }));
    assert_eq!(resumed_at(LOAD)["exception"], Value::Null);
    ending(|_| {}).run("backtrace").success().prints(": running");
}

#[test]
fn a_time_picks_the_stack_of_that_moment() {
    let case = traced(SERVER, "-O1");
    let call = &exported(&case, "--table calls -S rehash")[0];
    let middle = call["time"].as_u64().unwrap() + call["duration"].as_u64().unwrap() / 2;
    let seconds = format!("{}.{:09}", middle / 1_000_000_000, middle % 1_000_000_000);
    for window in [seconds.clone(), format!(",{seconds}")] {
        let thread = &threads(&case, &format!("--time {window}"))[0];
        assert_eq!(symbols(thread)[..4], ["spin", "rehash", "handle", "main"]);
        let line =
            |frame: usize| thread["frames"][frame]["srcline"].as_str().unwrap().rsplit('/').next();
        assert_eq!([1, 2, 3].map(line), ["prog.c:4", "prog.c:5", "prog.c:6"].map(Some));
    }
    let end = &threads(&case, "")[0];
    assert_eq!((symbols(end)[0], &end["exception"]["kind"]), ("_exit", &json!("syscall")));
    assert_eq!(&threads(&case, &format!("--time {seconds},"))[0], end);
    case.run("backtrace --tid 5").exits(1).says("passes the filters");
}

#[test]
fn the_time_is_that_of_the_last_instruction() {
    for call in ["406", "5630"] {
        let thread = &threads(&Case::new(), &format!("--demo --call {call}"))[0];
        let script =
            hwtrace(format!("script --demo --call {call} --itrace=i1i --ns -F time --last 1"));
        let nanoseconds = script.success().stdout.trim().replace(['.', ':'], "");
        assert_eq!(thread["time"].to_string(), nanoseconds);
    }
}

#[test]
fn inlined_functions_are_frames_with_the_lines_of_their_calls() {
    let source = "#include <stdlib.h>
        static inline __attribute__((always_inline)) void quit(void) { abort(); }
        int main(void) { quit(); }";
    let case = traced(source, "-O1");
    let thread = &threads(&case, "--inline")[0];
    for name in ["quit", "main"] {
        assert_eq!(&threads(&case, &format!("--inline --symbols {name}"))[0], thread);
    }
    let abort = symbols(thread).iter().position(|name| *name == "abort").unwrap();
    assert_eq!(symbols(thread)[abort..][..3], ["abort", "quit", "main"]);
    let [quit, main] = [abort + 1, abort + 2].map(|frame| &thread["frames"][frame]);
    assert_eq!((&quit["inlined"], &main["inlined"]), (&json!(true), &json!(false)));
    assert!(
        quit["srcline"].as_str().unwrap().ends_with(":2")
            && main["srcline"].as_str().unwrap().ends_with(":3")
    );
}

#[test]
fn the_last_lines_are_those_of_the_whole_script() {
    let (flow, records) = (random_capture(1), Case::new());
    let walks = ["one", "two"].map(|name| Walk::new(name, random_program(0x40_0000, 1), 1));
    Recorder { instruction_limit: 50_000, ..Recorder::new(spe::Setup::default()) }
        .capture(&records, &walks.each_ref().map(|walk| walk as &dyn Program));
    for (case, samples) in [
        (&flow, "b -F tid,time,ip,sym,addr,flags"),
        (&flow, "c -F tid,time,ip,addr"),
        (&flow, "cr --time 0%-60% -F tid,ip,addr"),
        (&flow, "i1i --symbols f1 -F tid,ip,flags"),
        (&flow, "i1il4 -F tid,ip,flags,brstack"),
        (&flow, "i50il -F tid,ip,brstack"),
        (&flow, "bs100 -F tid,ip"),
        (&records, "i1ib -F tid,time,event,ip"),
        (&records, "i3i -F tid,time,ip"),
    ] {
        let script = |flags: &str| {
            case.every_path(format!("script --itrace={samples} {flags}")).success().stdout
        };
        let all = script("");
        let mut later = std::collections::BTreeMap::<_, u32>::new();
        let mut last = Vec::from_iter(all.lines().rev().filter(|line| {
            let count = later.entry(line.split_whitespace().next()).or_default();
            *count += 1;
            *count <= 7
        }));
        last.reverse();
        assert!(later.len() > 1 && later.values().any(|&count| count > 7), "{samples}");
        assert_eq!(Vec::from_iter(script("--last 7").lines()), last);
    }
}

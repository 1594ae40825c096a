//! `timeline`, read back with Perfetto's own protobuf definitions.

use std::collections::BTreeMap;

use hwtrace_tests::coresight::{Packets, Setup, exception};
use hwtrace_tests::{Case, Elf, ptt, python_with, spe};
use serde_json::Value;

use super::folded;
use super::profiles::random_capture;

const BASE: u64 = 0x40_0000;

/// Fails on a field that the definitions lack.
const TO_JSON: &str = "
import sys
from google.protobuf.json_format import MessageToJson
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
trace = Trace.FromString(open(sys.argv[1], 'rb').read())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size
print(MessageToJson(trace, preserving_proto_field_name=True, indent=None))";

/// By track: slices as (stack, start, end), with instants as empty slices, and counter values.
#[derive(Debug, Default)]
struct Timeline {
    slices: BTreeMap<String, Vec<(String, u64, u64)>>,
    counters: BTreeMap<String, Vec<(u64, f64)>>,
    stderr: String,
}

impl Timeline {
    fn of(case: &Case, flags: &str) -> Self {
        let run = case.every_path(format!("timeline -o out.pftrace {flags}")).success();
        let python = python_with("perfetto, google.protobuf");
        let trace = case.run_tool(python, ["-c", TO_JSON, "out.pftrace"]).success().json();
        let mut timeline = Self { stderr: run.stderr, ..Self::default() };
        timeline.read(trace["packet"].as_array().unwrap());
        timeline
    }

    fn read(&mut self, packets: &[Value]) {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let (mut tracks, mut names) = (BTreeMap::new(), BTreeMap::new());
        let mut threads = BTreeMap::<_, (Vec<(String, u64)>, u64)>::new();
        for packet in packets {
            let (track, event) = (&packet["track_descriptor"], &packet["track_event"]);
            let name = text(&track["name"]).or(text(&track["thread"]["thread_name"]));
            tracks.extend(text(&track["uuid"]).zip(name));
            let name = &packet["interned_data"]["event_names"][0];
            names.extend(text(&name["iid"]).zip(text(&name["name"])));
            let Some(uuid) = text(&event["track_uuid"]) else { continue };
            let track = tracks[&uuid].clone();
            let time: u64 = text(&packet["timestamp"]).unwrap().parse().unwrap();
            let name = text(&event["name_iid"]).map(|iid| names[&iid].clone());
            let (open, latest) = threads.entry(uuid).or_default();
            let slice = match event["type"].as_str().unwrap() {
                "TYPE_INSTANT" => Some((name.unwrap(), time, time)),
                "TYPE_COUNTER" => {
                    let value = event["double_counter_value"].as_f64().unwrap();
                    self.counters.entry(track.clone()).or_default().push((time, value));
                    None
                }
                kind => {
                    assert!(std::mem::replace(latest, time) <= time, "{track} goes back in time");
                    open.extend(name.map(|name| (name, time)));
                    (kind == "TYPE_SLICE_END").then(|| {
                        let stack = Vec::from_iter(open.iter().map(|(name, _)| name.as_str()));
                        (stack.join(";"), open.pop().unwrap().1, time)
                    })
                }
            };
            self.slices.entry(track).or_default().extend(slice);
        }
        assert!(threads.values().all(|(open, _)| open.is_empty()), "a slice never ends");
    }

    fn on(&self, track: &str) -> Vec<(&str, u64, u64)> {
        self.slices[track].iter().map(|(stack, start, end)| (&**stack, *start, *end)).collect()
    }
}

/// `main` runs 1 instruction, `long` 8 with 2 of `short` in their middle, and `main` 9 more.
/// `between` sends packets before that, when `short` has returned, and after it.
fn capture(setup: &Setup, between: impl Fn(&mut Packets, usize)) -> Case {
    let source = "main: bl long; nop 8; isb; b main
        long: nop 3; bl short; nop 3; ret
        short: nop; ret";
    let (case, program, mut packets) = (Case::new(), Elf::assemble(BASE, source), Packets::new());
    packets.alignment_sync().trace_info(0, setup.cycle_counts.then_some(4)).trace_on();
    packets.address_and_context(BASE, setup.context(0, 1000));
    between(&mut packets, 0);
    packets.atoms("EEE").address(program.address_of("long") + 16);
    between(&mut packets, 1);
    packets.atoms("E").address(BASE + 4).atoms("E");
    between(&mut packets, 2);
    setup.capture(&case, &program, packets.bytes());
    case
}

fn timed() -> Setup {
    Setup { timestamps: true, ..Setup::ete() }
}

#[test]
fn without_timestamps_the_axis_is_instructions() {
    let case = capture(&Setup::ete(), |_, _| {});
    let all = Timeline::of(&case, "");
    assert_eq!(all.on("prog"), [("main;long;short", 5, 7), ("main;long", 1, 11), ("main", 0, 20)]);
    assert!(all.stderr.contains("axis is each thread's instructions"));
    assert!(all.on("Axis: instructions")[0].0.contains("no timestamps"));
    let longer = Timeline::of(&case, "--min-duration 10");
    assert_eq!(longer.on("prog"), [("main;long", 1, 11), ("main", 0, 20)]);
    let chosen = Timeline::of(&case, "--symbols main,short");
    assert_eq!(chosen.on("prog"), [("main;short", 5, 7), ("main", 0, 20)]);
    case.run("timeline -o none --min-duration 1ms").exits(1).says("--min-duration");
}

#[test]
fn times_between_timestamps_follow_the_instructions() {
    let case = capture(&timed(), |packets, at| _ = packets.timestamp([2000, 2070, 2200][at]));
    let all = Timeline::of(&case, "");
    let expected =
        [("main;long;short", 2050, 2070), ("main;long", 2010, 2110), ("main", 2000, 2200)];
    assert_eq!(all.on("prog"), expected);
    let window = Timeline::of(&case, "--time 0.000002070,");
    let expected =
        [("main;long;short", 2070, 2070), ("main;long", 2070, 2110), ("main", 2070, 2200)];
    assert_eq!(window.on("prog"), expected);
}

#[test]
fn times_between_timestamps_follow_cycle_counts() {
    let case = capture(&Setup { cycle_counts: true, ..timed() }, |packets, at| {
        match at {
            0 => packets.timestamp(2000),
            1 => packets.cycle_count(700, None),
            _ => packets.cycle_count(13, None).timestamp(2713),
        };
    });
    let all = Timeline::of(&case, "");
    let expected =
        [("main;long;short", 2500, 2700), ("main;long", 2100, 2704), ("main", 2000, 2713)];
    assert_eq!(all.on("prog"), expected);
}

#[test]
fn gaps_and_errors_are_drawn_and_take_the_unexplained_time() {
    let setup = timed();
    let case = capture(&setup, |packets, at| {
        packets.timestamp([2000, 2070, 2200][at]);
        if at == 2 {
            let resume = |packets: &mut Packets, time| {
                packets.trace_on().address_and_context(BASE + 40, setup.context(0, 1000));
                packets.timestamp(time).atoms("E");
            };
            resume(packets.exception(exception::IRQ, BASE + 40), 5000);
            resume(packets.overflow().alignment_sync().trace_info(0, None), 9000);
        }
    });
    let all = Timeline::of(&case, "");
    let drawn = all.on("gaps and errors");
    assert!(drawn.contains(&("exception, not traced", 2200, 5000)), "{drawn:?}");
    assert!(drawn.contains(&("gap", 5010, 9000)), "{drawn:?}");
    assert!(drawn.iter().any(|(name, ..)| name.starts_with("overflow")), "{drawn:?}");
    for flags in ["--symbols nosuch", "--dsos nosuch", "--min-duration 1s"] {
        case.run(format!("timeline -o none.pftrace {flags}")).exits(1).says("has no call");
    }
}

#[test]
fn threads_that_share_cpus_each_get_their_own_calls() {
    let case = random_capture(1);
    let all = Timeline::of(&case, "");
    for (stack, _) in folded(case.run("profile --format folded")) {
        let (comm, stack) = stack.split_once(';').unwrap();
        assert!(all.on(comm).iter().any(|(drawn, ..)| *drawn == stack), "{comm} lacks {stack}");
    }
}

#[test]
fn latency_is_a_counter_over_time() {
    let case = Case::new();
    let load = |(time, latency)| spe::Record {
        total_latency: Some(latency),
        ..spe::Record::load(BASE, 8).at(time)
    };
    let records = spe::encode(&[(1024, 10), (1025, 30), (17_000, 7)].map(load));
    spe::Setup::default().capture(&case, &Elf::assemble(BASE, "main: ldr"), &records);
    let all = Timeline::of(&case, "");
    let counter = |end| &all.counters.iter().find(|(name, _)| name.ends_with(end)).unwrap().1[..];
    assert_eq!(
        counter("SPE on CPU 0: mean total_lat"),
        [(1024, 20.0), (1028, 0.0), (17_000, 7.0), (17_004, 0.0)]
    );
    assert_eq!(counter("highest total_lat")[0], (1024, 30.0));
}

#[test]
fn traffic_is_a_counter_over_ticks() {
    let case = Case::new();
    let write = |(delta, words)| ptt::Tlp::write(0x100, 0x1000, words).at(delta);
    ptt::Format::Dw8.capture(&case, &[(0, 4), (1, 8), (5999, 1)].map(write));
    let all = Timeline::of(&case, "");
    let (_, values) =
        all.counters.iter().find(|(name, _)| name.contains("bytes per tick")).unwrap();
    assert_eq!(values[..], [(0, 24.0), (2, 0.0), (6000, 2.0), (6002, 0.0)]);
    assert!(all.stderr.contains("is its ticks"));
}

#[test]
fn too_many_slices_for_the_viewer_get_a_warning_and_still_a_file() {
    let (case, setup) = (Case::new(), Setup::ete());
    let mut packets = Packets::new();
    packets.start(BASE, setup.context(0, 1000)).atoms(&"E".repeat(2_100_000));
    // Each jump is a tail call.
    setup.capture(&case, &Elf::assemble(BASE, "ping: b pong\npong: b ping"), packets.bytes());
    case.run("timeline -o all.pftrace").success().says("over 2,000,000 slices");
    assert!(case.path("all.pftrace").exists());
}

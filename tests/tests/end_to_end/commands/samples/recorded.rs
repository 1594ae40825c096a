//! `L` and `G`: history on the samples that the capture has of its own.

use hwtrace_tests::coresight::{Context, Packets, Setup};
use hwtrace_tests::perf::{Attr, Sample};
use hwtrace_tests::{Case, Elf, tool};

use super::words;

const PROGRAM: &str = "main: bl leaf\n.back: b main\nleaf: nop; b tail\ntail: nop; ret";
const BUILD_ID: [u8; 20] = [0xab; 20];

/// Two samples fall between the timestamps at 1000 and 2000, and one after them.
fn capture() -> Case {
    let (case, setup) = (Case::new(), Setup { timestamps: true, ..Setup::ete() });
    let program = Elf::assemble(0x40_0000, PROGRAM);
    let mut perf = setup.header().event(Attr::cycles(100)).create(case.data()).unwrap();
    setup.preamble(&mut perf);
    perf.build_id("/other", &BUILD_ID);
    perf.time(1).exec("prog").mmap(&case.install("/prog", &program)).itrace_start();
    for (time, ip) in [(1500, 0x40_0010), (1600, 0x40_0014), (2500, 0x40_0000)] {
        perf.time(time).sample(2, &Sample { ip, period: 100, ..Sample::default() });
    }
    let mut packets = Packets::new();
    packets.start(0x40_0000, Context::user(1000)).timestamp(1000).atoms("EEE").address(0x40_0004);
    packets.timestamp(2000).atoms("EE");
    perf.time(3000).trace(&setup.sink_bytes(0, packets.bytes()), setup.aux_flags());
    perf.finish().unwrap();
    case
}

#[test]
fn each_branch_goes_to_one_sample() {
    let run = capture().every_path("script --itrace=L -F ip,brstack").success();
    assert_eq!(
        words(&run.stdout.replace("/-/-/-/0//-", "")),
        [
            vec!["400010", "0x40000c/0x400010", "0x400000/0x400008"],
            vec!["400014"],
            vec!["400000", "0x400004/0x400000", "0x400014/0x400004"],
        ]
    );
}

#[test]
fn a_sample_gets_the_callers_of_its_time() {
    let run = capture().every_path("script --itrace=G -F ip,sym").success();
    assert_eq!(words(&run.stdout)[1..3], [["400010", "tail"], ["400004", "main"]]);
}

#[test]
fn inject_keeps_history_and_build_ids_and_strip_drops_the_plain_samples() {
    let (case, perf) = (capture(), tool("perf"));
    let through_perf = |options: &str, fields: &str| {
        case.run(format!("inject {options} -o out.data")).success();
        case.run_tool(&perf, format!("script --symfs symfs -i out.data -F {fields}"))
            .success()
            .stdout
    };
    let fields = "time,period,event,ip,sym,brstack";
    let ours = case.run(format!("script --itrace=LG -F {fields}")).success().stdout;
    assert_eq!(words(&through_perf("--itrace=LG --strip", fields)), words(&ours));
    case.run_tool(&perf, "buildid-list -i out.data").prints(&format!("{} /other", "ab".repeat(20)));
    assert_eq!(through_perf("--itrace=b", "event").matches("cycles").count(), 3);
    assert_eq!(through_perf("--itrace=b --strip", "event").matches("cycles").count(), 0);
}

#[test]
fn they_are_in_no_call_and_no_report() {
    let case = capture();
    let events = |options| case.run(format!("script --itrace=b -F event {options}"));
    assert!(events("").success().stdout.contains("cycles"));
    assert!(!events("--graph-function leaf").success().stdout.contains("cycles"));
    events("--graph-function nosuch").exits(1).says("no call of `nosuch`");
    let calls = case.run("export --table calls --symbols leaf --columns call").success().stdout;
    let call = calls.lines().nth(1).unwrap();
    assert!(!events(&format!("--call {call}")).success().stdout.contains("cycles"));
    case.run("report --itrace=bG").success().says("report ignores L and G");
}

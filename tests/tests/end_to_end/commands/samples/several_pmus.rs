//! A capture with an instruction trace and sampled records.

use hwtrace_tests::coresight::{Context, Packets, Setup};
use hwtrace_tests::perf::PMU_TYPE;
use hwtrace_tests::{Case, Elf, spe};

use super::words;

const MAIN: u64 = 0x40_0000;

fn capture(setup: &Setup, trace: impl Fn(&mut Packets)) -> Case {
    const AUXTRACE_ARM_SPE: u32 = 4;
    let (case, mut packets) = (Case::new(), Packets::new());
    let mapping = case.install("/prog", &Elf::assemble(MAIN, "main: ldr; b main"));
    let mut perf = setup.header().pmu("arm_spe_0", 1).create(case.data()).unwrap();
    setup.preamble(&mut perf);
    perf.auxtrace_info(AUXTRACE_ARM_SPE, &[u64::from(PMU_TYPE) + 1, 1]);
    perf.time(1).exec("prog").mmap(&mapping).itrace_start().time(1000);
    trace(packets.start(MAIN, Context::user(1000)));
    setup.write(&mut perf, packets.bytes(), 0);
    let load = spe::Record { context: Some(1000), ..spe::Record::load(MAIN, 8).at(500) };
    perf.aux_event(2).itrace_start().trace(&spe::encode(&[load]), 0);
    perf.finish().unwrap();
    case
}

#[test]
fn script_prints_each_trace_with_the_letters_that_it_serves() {
    let case = capture(&Setup::ete(), |packets| _ = packets.atoms("E"));
    let script = |options: &str| {
        let run = case.every_path(format!("script -F event,ip,sym {options}")).success();
        Vec::from_iter(words(&run.stdout).iter().map(|line| line.join(" ")))
    };
    let flow = ["instructions: 400000 main", "instructions: 400004 main"];
    let load = ["memory: 400000 main"];
    assert_eq!(script("--itrace=i1i --pmu cs_etm"), flow);
    assert_eq!(script("--itrace=M"), load);
    assert_eq!(script("--itrace=i1iM"), [&load, &flow[..1], &flow].concat());
}

#[test]
fn the_lines_of_timed_traces_are_merged() {
    let case = capture(&Setup { timestamps: true, ..Setup::ete() }, |packets| {
        packets.timestamp(400).atoms("E").timestamp(600).atoms("E");
    });
    let script = |options: &str| {
        let run =
            case.every_path(format!("script --itrace=bM --ns -F time,event {options}")).success();
        Vec::from_iter(words(&run.stdout).iter().map(|line| line.join(" ")))
    };
    let all = script("");
    assert!(all.len() == 4 && all.is_sorted() && all[1].ends_with("memory:"), "{all:?}");
    assert_eq!(script("--last 3"), all[1..]);
    assert_eq!(script("--deltatime")[1..3], ["0.000000100: memory:", "0.000000100: branches:"]);
}

#[test]
fn without_itrace_only_the_records_of_the_capture_are_printed() {
    let case = capture(&Setup::ete(), |packets| _ = packets.atoms("E"));
    let run =
        case.run("script --no-itrace --show-mmap-events").success().prints("PERF_RECORD_MMAP2");
    assert_eq!(run.stdout.lines().count(), 1);
}

//! A capture with an instruction trace and sampled records.

use hwtrace_tests::coresight::{Context, Packets, Setup};
use hwtrace_tests::perf::PMU_TYPE;
use hwtrace_tests::{Case, Elf, spe};

use super::words;

const MAIN: u64 = 0x40_0000;

fn capture() -> Case {
    const AUXTRACE_ARM_SPE: u32 = 4;
    let (case, setup) = (Case::new(), Setup::ete());
    let mapping = case.install("/prog", &Elf::assemble(MAIN, "main: ldr; b main"));
    let mut perf = setup.header().pmu("arm_spe_0", 1).create(case.data()).unwrap();
    setup.preamble(&mut perf);
    perf.auxtrace_info(AUXTRACE_ARM_SPE, &[u64::from(PMU_TYPE) + 1, 1]);
    perf.time(1).exec("prog").mmap(&mapping).itrace_start().time(1000);
    setup.write(&mut perf, Packets::new().start(MAIN, Context::user(1000)).atoms("E").bytes(), 0);
    let load = spe::Record { context: Some(1000), ..spe::Record::load(MAIN, 8).at(500) };
    perf.aux_event(2).itrace_start().trace(&spe::encode(&[load]), 0);
    perf.finish().unwrap();
    case
}

#[test]
fn script_prints_each_trace_with_the_letters_that_it_serves() {
    let case = capture();
    let script = |options: &str| {
        let run = case.every_path(format!("script -F event,ip,sym {options}")).success();
        Vec::from_iter(words(&run.stdout).iter().map(|line| line.join(" ")))
    };
    let flow = ["instructions: 400000 main", "instructions: 400004 main"];
    let load = ["memory: 400000 main"];
    assert_eq!(script("--itrace=i1i --pmu cs_etm"), flow);
    assert_eq!(script("--itrace=M"), load);
    assert_eq!(script("--itrace=i1iM"), [&flow[..], &load, &flow[..1]].concat());
}

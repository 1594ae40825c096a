//! Random programs, encoded with random options and split anywhere, decode to what ran.

use std::fs;

use hwtrace_tests::coresight::{PidField, Setup};
use hwtrace_tests::model::{Recorder, Truth};
use hwtrace_tests::perf::aux_bytes;
use hwtrace_tests::programs::{Program, Walk, random_program};
use hwtrace_tests::{Case, Random, tool};

const LOAD_ADDRESSES: [u64; 3] = [0x40_0000, 0xffff_fe00, 0xaaaa_d001_ff00];

pub fn random_setup(random: &mut Random) -> Setup {
    let base = if random.one_in(2) { Setup::ete() } else { Setup::etm4() };
    Setup {
        formatted: base.formatted || random.one_in(4),
        pid_field: *random.pick(&[PidField::ContextId, PidField::Vmid]),
        timestamps: random.one_in(2),
        return_stack: random.one_in(2),
        cycle_counts: random.one_in(2),
        cycle_counts_commit: random.one_in(2),
        speculation_depth: *random.pick(&[0, 0, 1, 4, 32, 255]),
        ..base
    }
}

/// Traces `processes` programs, all at the same address.
pub fn record(setup: &Setup, processes: u64, random: &mut Random) -> (Case, Vec<Walk>, Truth) {
    let address = *random.pick(&LOAD_ADDRESSES);
    let walks = Vec::from_iter((0..processes).map(|index| {
        let program = random_program(address, random.below(1 << 32));
        Walk::new(&format!("prog{index}"), program, random.below(1 << 32))
    }));
    let recorder = Recorder {
        chunk_bytes: *random.pick(&[40, 300, 1 << 20]),
        one_record: random.one_in(3),
        sync_bytes: *random.pick(&[40, 100, 4096]),
        timestamp_bytes: *random.pick(&[8, 512]),
        instruction_limit: 6000,
        keep_ranges: true,
        seed: random.below(1 << 32),
        all_cpus: random.one_in(3),
        ..Recorder::new(setup.clone())
    };
    let case = Case::new();
    let truth = recorder.capture(&case, &Vec::from_iter(walks.iter().map(|it| it as &dyn Program)));
    (case, walks, truth)
}

#[test]
fn one_process_decodes_to_what_ran() {
    for seed in 0..32 {
        let mut random = Random::new(seed);
        let setup = Setup { per_thread: random.one_in(3), ..random_setup(&mut random) };
        let (case, _, truth) = record(&setup, 1, &mut random);
        case.ranges()
            .assert_equals(&truth.ranges_by_trace_id(&setup), &format!("{seed} {setup:?}"));
    }
}

#[test]
fn processes_that_share_cpus_decode_to_what_ran() {
    for seed in 100..112 {
        let mut random = Random::new(seed);
        let cpus = random.pick(&[vec![0], vec![0, 1], vec![2, 5, 40]]).clone();
        let setup = Setup { cpus, ..random_setup(&mut random) };
        let (case, _, truth) = record(&setup, 4, &mut random);
        case.ranges()
            .assert_equals(&truth.ranges_by_trace_id(&setup), &format!("{seed} {setup:?}"));
        truth.assert_report(&case.every_path("report --format json --sort dso").success().json());
    }
}

/// The model and the decoder could share a misreading; OpenCSD does not.
#[test]
fn opencsd_decodes_the_model_to_what_ran() {
    let lister = tool("trc_pkt_lister");
    for seed in 0..64 {
        let mut random = Random::new(seed);
        let mut setup = random_setup(&mut random);
        // OpenCSD 1.5 empties the return stack out of order, and ignores commits in cycle counts.
        setup.return_stack &= setup.speculation_depth == 0;
        setup.cycle_counts_commit = false;
        let (case, walks, truth) = record(&setup, 1, &mut random);
        setup.snapshot(&case, &walks[0].program, &aux_bytes(&fs::read(case.data()).unwrap()));
        let expected = truth.ranges_by_trace_id(&setup);
        case.opencsd_ranges(&lister).assert_equals(&expected, &format!("{seed} {setup:?}"));
    }
}

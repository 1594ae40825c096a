//! `--itrace` in `script`, `inject` and `report`.

mod against_perf;
mod flow;
mod inject;
mod recorded;
mod several_pmus;

use hwtrace_tests::Case;
use hwtrace_tests::coresight::Setup;
use hwtrace_tests::model::{Pmu, Recorder, Truth};
use hwtrace_tests::programs::{Program, Walk, random_program};

/// Traces random programs. `interrupt_odds` of 0 leaves only system calls to end the trace.
fn record(pmu: impl Into<Pmu>, processes: u64, interrupt_odds: u64, seed: u64) -> (Case, Truth) {
    let walks = Vec::from_iter((0..processes).map(|index| {
        let walk =
            Walk::new(&format!("prog{index}"), random_program(0x40_0000, seed + index), seed);
        Walk { interrupt_odds: if interrupt_odds == 0 { u64::MAX } else { interrupt_odds }, ..walk }
    }));
    let recorder = Recorder {
        chunk_bytes: if interrupt_odds == 0 { 1 << 20 } else { 2000 },
        sync_bytes: 300,
        timestamp_bytes: 64,
        instruction_limit: 20_000,
        keep_ranges: true,
        previous_targets: true,
        seed,
        ..Recorder::new(pmu)
    };
    let case = Case::new();
    let truth = recorder.capture(&case, &Vec::from_iter(walks.iter().map(|it| it as &dyn Program)));
    (case, truth)
}

fn two_timed_cpus() -> Setup {
    Setup { cpus: vec![0, 1], timestamps: true, ..Setup::ete() }
}

fn words(text: &str) -> Vec<Vec<&str>> {
    text.lines().map(|line| line.split_whitespace().collect()).collect()
}

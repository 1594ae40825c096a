//! The counts equal what ran, and what simpleperf finds.

use std::collections::BTreeMap;
use std::fs;

use hwtrace_tests::coresight::{PidField, Setup};
use hwtrace_tests::model::Recorder;
use hwtrace_tests::programs::{Program, Walk, random_program};
use hwtrace_tests::{Case, args, corpus, every_path};

use super::rows;

#[test]
fn ranges_and_branches_of_interrupted_processes_equal_the_truth() {
    const BASE: u64 = 0x40_0000;
    for (seed, setup) in [(1, Setup::ete()), (2, Setup { return_stack: true, ..Setup::etm4() })] {
        let case = Case::new();
        let setup =
            Setup { cpus: vec![0, 1], timestamps: true, pid_field: PidField::Vmid, ..setup };
        let walks = [1, 2, 3].map(|walk| Walk::new("prog", random_program(BASE, seed), walk));
        let recorder = Recorder {
            instruction_limit: 20_000,
            chunk_bytes: 900,
            sync_bytes: 200,
            ..Recorder::new(setup)
        };
        let truth = recorder.capture(&case, &walks.each_ref().map(|walk| walk as &dyn Program));
        let profile = case.every_path("profile --format llvm").success().stdout;

        let (mut runs, mut taken) = (BTreeMap::new(), BTreeMap::new());
        for block in &truth.blocks {
            let addresses = (0..block.instructions).map(|place| block.address - BASE + 4 * place);
            addresses.clone().for_each(|address| *runs.entry(address).or_insert(0) += block.runs);
            *taken.entry(addresses.max().unwrap()).or_insert(0) += block.taken;
        }
        for ((first, last), count) in rows(&profile, "-") {
            (first..=last).step_by(4).for_each(|address| *runs.get_mut(&address).unwrap() -= count);
        }
        for ((from, _), count) in rows(&profile, "->") {
            *taken.get_mut(&from).unwrap() -= count;
        }
        assert!(runs.len() > 20 && runs.values().all(|&left| left == 0), "{runs:x?}");
        assert!(taken.values().all(|&left| left == 0), "{taken:x?}");
    }
}

#[test]
fn captures_from_a_phone_give_simpleperfs_profile() {
    let folder = corpus().join("simpleperf");
    let symfs = folder.join("symfs");
    for name in ["perf_etm", "perf_for_small_binary"] {
        let data = folder.join(name).with_extension("data");
        let run = every_path(args!["profile", "--format", "autofdo", "-i", data, "--symfs", symfs]);
        let expected = fs::read_to_string(data.with_extension("autofdo.txt")).unwrap();
        assert_eq!(run.success().stdout, expected, "{name}");
    }
}

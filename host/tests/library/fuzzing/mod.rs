//! Gives each fuzz target a few seeded mutations, so that none can rot.

mod targets;

use std::panic::catch_unwind;

use hwtrace::outputs::OUTPUT_COMMANDS;
use hwtrace_tests::damage::{Specimen, effort, mutant};
use hwtrace_tests::{Case, Random};

use targets::TARGETS;

#[test]
fn no_mutant_of_a_seed_panics() {
    let mut failures = Vec::new();
    for target in &TARGETS {
        let (case, seeds, mut random) = (Case::new(), target.seeds(), Random::new(1));
        assert!(seeds.iter().any(|seed| target.run(&case, seed)), "{} is stale", target.name);
        for number in 0..100 * effort() {
            let (choice, seed) = (random.below(256) as u8, random.pick(&seeds));
            let input = [vec![choice], mutant(&seed[1..], &mut random)].concat();
            if catch_unwind(|| target.run(&case, &input)).is_err() {
                failures.push((target.name, number));
            }
        }
    }
    assert_eq!(failures, []);
}

#[test]
fn the_specimens_meet_each_decoding_command() {
    let lines = Specimen::ALL.map(Specimen::commands).concat();
    for command in OUTPUT_COMMANDS {
        let is_met = lines.iter().any(|line| line.split(' ').next() == Some(command.name));
        assert!(is_met, "{}", command.name);
    }
}

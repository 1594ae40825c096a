//! Gives each fuzz target a few seeded mutations, so that none can rot.

mod targets;

use hwtrace::outputs::OUTPUT_COMMANDS;
use hwtrace_tests::damage::{Specimen, effort, mutant};
use hwtrace_tests::{Case, Random, Trial, trial};

use targets::{TARGETS, Target};

/// A test for each target, since some need a compiler to make their seeds.
pub fn trials() -> impl Iterator<Item = Trial> {
    let name = |target: &Target| format!("{}::{}", module_path!(), target.name);
    TARGETS.iter().map(move |target| trial(&name(target), || no_mutant_of_a_seed_panics(target)))
}

fn no_mutant_of_a_seed_panics(target: &Target) {
    let (case, seeds, mut random) = (Case::new(), target.seeds(), Random::new(1));
    assert!(seeds.iter().any(|seed| target.run(&case, seed)), "no seed gives a result");
    for _ in 0..100 * effort() {
        let (choice, seed) = (random.below(256) as u8, random.pick(&seeds));
        target.run(&case, &[vec![choice], mutant(&seed[1..], &mut random)].concat());
    }
}

#[test]
fn the_specimens_meet_each_decoding_command() {
    let lines = Specimen::ALL.map(Specimen::commands).concat();
    for command in OUTPUT_COMMANDS {
        let is_met = lines.iter().any(|line| line.split(' ').next() == Some(command.name));
        assert!(is_met, "{}", command.name);
    }
}

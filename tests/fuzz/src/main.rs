//! Gives libFuzzer the target that `HWTRACE_FUZZ_TARGET` names. The script `run` starts it.
#![no_main]

#[path = "../../../host/tests/library/fuzzing/targets/mod.rs"]
mod targets;

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, process};

use hwtrace_tests::Case;
use targets::{TARGETS, Target};

static CASE: LazyLock<Case> = LazyLock::new(Case::new);
static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("HWTRACE_FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        let names = Vec::from_iter(TARGETS.iter().map(|target| target.name));
        eprintln!("name one of these targets: {}", names.join(" "));
        process::exit(2)
    })
});

/// Adds the target's sound inputs to its corpus.
fn write_seeds() {
    let folder = Path::new("corpus").join(TARGET.name);
    fs::create_dir_all(&folder).expect("cannot make the corpus folder");
    for (number, seed) in TARGET.seeds().iter().enumerate() {
        fs::write(folder.join(format!("seed-{number}")), seed).expect("cannot write a seed");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    TARGET.run(&CASE, input);
});

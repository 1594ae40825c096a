//! Gives libFuzzer the targets that `host/tests/library/fuzzing` holds.

#[path = "../../../host/tests/library/fuzzing/targets/mod.rs"]
mod targets;

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use hwtrace_tests::Case;
use targets::{TARGETS, Target};

static CASE: LazyLock<Case> = LazyLock::new(Case::new);

fn target(name: &str) -> &'static Target {
    TARGETS.iter().find(|target| target.name == name).expect("there is such a target")
}

/// Puts the target's sound inputs where cargo-fuzz looks for its corpus.
pub fn write_seeds(name: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(name);
    fs::create_dir_all(&folder).expect("cannot make the corpus folder");
    for (number, seed) in target(name).seeds().iter().enumerate() {
        fs::write(folder.join(format!("seed-{number}")), seed).expect("cannot write a seed");
    }
}

pub fn run(name: &str, input: &[u8]) {
    target(name).run(&CASE, input);
}

/// The body of a binary that fuzzes the target of the same name.
#[macro_export]
macro_rules! target {
    () => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::write_seeds(env!("CARGO_BIN_NAME")),
            |input: &[u8]| $crate::run(env!("CARGO_BIN_NAME"), input)
        );
    };
}

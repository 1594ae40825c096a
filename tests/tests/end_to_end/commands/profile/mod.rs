//! `hwtrace profile`, for the formats that are made from counts.

mod compilers;
mod consumers;
mod coverage;
mod exactness;
mod kernel;
mod merging;
mod records;

use std::collections::BTreeMap;

use hwtrace_tests::coresight::Setup;
use hwtrace_tests::model::{Recorder, Truth};
use hwtrace_tests::programs::Walk;
use hwtrace_tests::{Case, Elf};

/// Traces a random walk through `program`, which is `/NAME`, into the case's file `data`.
fn record_walk(case: &Case, data: &str, name: &str, program: &Elf, seed: u64) -> Truth {
    let recorder = Recorder { instruction_limit: 5000, ..Recorder::new(Setup::ete()) };
    let walk = Walk::new(name, program.clone(), seed);
    recorder.record(&[&walk], &case.path(data), &case.symfs()).unwrap()
}

/// The rows of an AutoFDO or LLVM profile that have `separator` between two addresses.
fn rows(profile: &str, separator: &str) -> BTreeMap<(u64, u64), u64> {
    let row = |line: &str| {
        let (pair, count) = line.split_once(':')?;
        let (from, to) = pair.split_once(separator)?;
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        Some(((hex(from)?, hex(to)?), count.parse().ok()?))
    };
    profile.lines().filter_map(row).collect()
}

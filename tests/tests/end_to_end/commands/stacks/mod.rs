//! Call stacks, and the profiles and timelines made from them. `tests/scripts/calls_*` has more.

mod profiles;
mod timeline;
mod unwinding;

use std::collections::BTreeMap;

use hwtrace_tests::Run;

/// The weight of each stack in folded output.
fn folded(run: Run) -> BTreeMap<String, u64> {
    let mut stacks = BTreeMap::new();
    for line in run.success().stdout.lines() {
        let (stack, weight) = line.rsplit_once(' ').unwrap();
        *stacks.entry(stack.to_owned()).or_default() += weight.parse::<u64>().unwrap();
    }
    stacks
}

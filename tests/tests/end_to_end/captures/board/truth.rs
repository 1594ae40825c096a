//! What the board counted as it ran, and how a decode differs from that.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A CPU if it is known, a thread and an address.
pub type Place = (Option<u32>, u32, u64);
/// Instructions or records.
pub type Counts = BTreeMap<Place, u64>;

#[derive(Default)]
pub struct Truth {
    pub counts: Counts,
    /// Such as `trbe_wraps` or `tlp_MRd64`.
    pub totals: BTreeMap<String, u64>,
}

impl Truth {
    pub fn of(capture: &Path) -> Self {
        let mut truth = Self::default();
        for line in fs::read_to_string(capture.with_extension("truth")).unwrap().lines() {
            let number = |word: &str| word.parse::<u64>().unwrap();
            let (cpu, tid, start, instructions, times) = match Vec::from_iter(line.split(' '))[..] {
                ["run", cpu, _, tid, start, len, _, _, times] => (cpu, tid, start, len, times),
                ["spe", cpu, _, tid, pc, ..] => (cpu, tid, pc, "1", "1"),
                ["count", name, count] => {
                    truth.totals.insert(name.into(), number(count));
                    continue;
                }
                _ => panic!("{line:?} is no line of a truth file"),
            };
            let start = u64::from_str_radix(start, 16).unwrap();
            for address in (start..).step_by(4).take(number(instructions) as usize) {
                let place = (Some(number(cpu) as u32), number(tid) as u32, address);
                *truth.counts.entry(place).or_default() += number(times);
            }
        }
        truth
    }

    pub fn total(&self, name: &str) -> u64 {
        self.totals.get(name).copied().unwrap_or(0)
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Difference {
    /// It ran, and was not decoded at that address.
    pub missing: u64,
    /// It was decoded, and did not run.
    pub invented: u64,
    /// It is at the right address, under the wrong thread or CPU.
    pub misplaced: u64,
}

impl Difference {
    pub fn between(truth: &Counts, decoded: &Counts) -> Self {
        // This is the usual case, and regrouping is slow in a debug build.
        if truth == decoded {
            return Self::default();
        }
        let has_cpus = decoded.keys().any(|(cpu, ..)| cpu.is_some());
        let by_place =
            |counts| regroup(counts, |(cpu, tid, at)| (cpu.filter(|_| has_cpus), tid, at));
        let [ran, found] = [truth, decoded].map(|counts| regroup(counts, |(.., at)| (None, 0, at)));
        let invented = excess(&found, &ran);
        let misplaced = excess(&by_place(decoded), &by_place(truth)) - invented;
        Self { missing: excess(&ran, &found), invented, misplaced }
    }
}

/// Numbers the threads in the order of their IDs, which a PID namespace keeps.
pub fn with_threads_renumbered(counts: &Counts) -> Counts {
    let tids = Vec::from_iter(BTreeSet::from_iter(counts.keys().map(|&(_, tid, _)| tid)));
    regroup(counts, |(cpu, tid, at)| (cpu, tids.partition_point(|&it| it < tid) as u32, at))
}

fn regroup(counts: &Counts, place: impl Fn(Place) -> Place) -> Counts {
    let mut sums = Counts::new();
    counts.iter().for_each(|(&old, count)| *sums.entry(place(old)).or_default() += count);
    sums
}

fn excess(more: &Counts, less: &Counts) -> u64 {
    more.iter().map(|(at, count)| count.saturating_sub(*less.get(at).unwrap_or(&0))).sum()
}

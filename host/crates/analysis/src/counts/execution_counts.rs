//! How often the instruction at each address ran.

use std::ops::Range;

use super::PairCounts;

/// Each address where the count changes, and the count from there on.
pub(crate) struct ExecutionCounts(Vec<(u64, u64)>);

impl ExecutionCounts {
    pub fn of(ranges: &PairCounts) -> Self {
        let edges = |((first, last), count): ((u64, u64), u64)| {
            [(first, i128::from(count)), (last.saturating_add(1), -i128::from(count))]
        };
        let mut changes: Vec<_> = ranges.rows().flat_map(edges).collect();
        changes.sort_unstable();
        let mut count = 0;
        let step = |same: &[(u64, i128)]| {
            count += same.iter().map(|(_, change)| change).sum::<i128>();
            (same[0].0, count.try_into().unwrap_or(u64::MAX))
        };
        Self(changes.chunk_by(|a, b| a.0 == b.0).map(step).collect())
    }

    /// Each stretch of addresses that ran, with its count. One ends just past the address of its
    /// last instruction.
    pub fn runs(&self) -> impl Iterator<Item = (Range<u64>, u64)> {
        let run = |&[(start, count), (end, _)]: &[(u64, u64); 2]| (start..end, count);
        self.0.array_windows().map(run).filter(|&(_, count)| count > 0)
    }

    /// The highest count among `addresses`.
    pub fn highest(&self, addresses: &Range<u64>) -> u64 {
        let first = self.0.partition_point(|step| step.0 <= addresses.start).saturating_sub(1);
        let steps = self.0[first..].iter().take_while(|step| step.0 < addresses.end);
        steps.map(|step| step.1).max().unwrap_or(0)
    }
}

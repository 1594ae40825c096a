//! Counts of address ranges and branches.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::flow::TransferKind;

/// The address for the end of a branch that is in another binary, or that the trace does not give.
pub const OUTSIDE: u64 = u64::MAX;

/// A pair of link addresses, and its count.
pub type PairRow = ((u64, u64), u64);

/// Sorts rows by their pairs, adds up those of one pair, and drops any whose count is 0.
pub fn summed(rows: impl IntoIterator<Item = PairRow>) -> Vec<PairRow> {
    let mut rows = Vec::from_iter(rows);
    rows.retain(|&(_, count)| count > 0);
    rows.sort_by_key(|&(pair, _)| pair);
    rows.dedup_by(|(pair, count), (kept, sum)| {
        *sum = sum.saturating_add(if pair == kept { *count } else { 0 });
        pair == kept
    });
    rows
}

/// A count for each pair of link addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PairCounts(pub(super) BTreeMap<(u64, u64), u64>);

impl PairCounts {
    pub fn add(&mut self, pair: (u64, u64), count: u64) {
        if count > 0 {
            let sum = self.0.entry(pair).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    pub fn get(&self, pair: (u64, u64)) -> u64 {
        self.0.get(&pair).copied().unwrap_or(0)
    }

    /// The sum of the pairs that start with `first`.
    pub(crate) fn sum_from(&self, first: u64) -> u64 {
        let rows = self.0.range((first, 0)..=(first, u64::MAX));
        rows.fold(0, |sum, (_, &count)| sum.saturating_add(count))
    }

    /// The highest of `addresses` that a pair starts with.
    pub(crate) fn last_source_in(&self, addresses: Range<u64>) -> Option<u64> {
        self.0.range((addresses.start, 0)..(addresses.end, 0)).next_back().map(|(pair, _)| pair.0)
    }

    /// In order of the pairs.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = PairRow> {
        self.0.iter().map(|(&pair, &count)| (pair, count))
    }
}

impl Extend<PairRow> for PairCounts {
    fn extend<I: IntoIterator<Item = PairRow>>(&mut self, rows: I) {
        rows.into_iter().for_each(|(pair, count)| self.add(pair, count));
    }
}

impl FromIterator<PairRow> for PairCounts {
    fn from_iter<I: IntoIterator<Item = PairRow>>(rows: I) -> Self {
        Self(BTreeMap::from_iter(summed(rows)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CountTables<T = PairCounts> {
    /// The first and last instruction of each straight run. Ranges can overlap.
    pub ranges: T,
    /// Taken branches, from and to. One end of each may be [`OUTSIDE`].
    pub jumps: T,
    pub calls: T,
    pub returns: T,
    /// How many of the taken branches were mispredicted, where the trace says.
    pub mispredicted: T,
    /// Each untaken branch that ends a range, and the instruction after it.
    pub untaken: T,
}

impl<T> CountTables<T> {
    /// In their stored order.
    pub(super) fn all(&self) -> [&T; 6] {
        [&self.ranges, &self.jumps, &self.calls, &self.returns, &self.mispredicted, &self.untaken]
    }

    pub(super) fn all_mut(&mut self) -> [&mut T; 6] {
        let Self { ranges, jumps, calls, returns, mispredicted, untaken } = self;
        [ranges, jumps, calls, returns, mispredicted, untaken]
    }
}

impl CountTables {
    pub(super) fn add(&mut self, other: &Self) {
        self.all_mut()
            .into_iter()
            .zip(other.all())
            .for_each(|(sum, table)| sum.extend(table.rows()));
    }

    /// The taken branches of all kinds.
    pub fn taken(&self) -> impl Iterator<Item = PairRow> {
        self.jumps.rows().chain(self.calls.rows()).chain(self.returns.rows())
    }
}

/// Picks one of the [`CountTables`].
pub(super) type TableSelector = fn(&mut CountTables<Vec<PairRow>>) -> &mut Vec<PairRow>;

/// The table that counts a kind of transfer. Compilers have no use for exceptions or their returns.
pub(super) fn branch_table(kind: TransferKind) -> Option<TableSelector> {
    match kind {
        TransferKind::Jump => Some(|tables| &mut tables.jumps),
        TransferKind::Call => Some(|tables| &mut tables.calls),
        TransferKind::Return => Some(|tables| &mut tables.returns),
        _ => None,
    }
}

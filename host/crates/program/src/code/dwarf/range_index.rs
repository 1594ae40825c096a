//! Finds the ranges of addresses that hold an address.

use std::ops::Range;

/// Values for ranges that seldom overlap.
pub(crate) struct RangeIndex<T> {
    /// In order of start.
    pub items: Vec<(Range<u64>, T)>,
    /// For each item, the highest end of any up to it.
    max_ends: Vec<u64>,
}

impl<T> RangeIndex<T> {
    pub fn new(mut items: Vec<(Range<u64>, T)>) -> Self {
        items.sort_by_key(|(range, _)| range.start);
        items.shrink_to_fit();
        let mut highest = 0;
        let max_ends = Vec::from_iter(items.iter().map(|(range, _)| {
            highest = range.end.max(highest);
            highest
        }));
        Self { items, max_ends }
    }

    /// The items that hold any of `addresses`, in order of start.
    pub fn overlapping(&self, addresses: Range<u64>) -> impl Iterator<Item = &(Range<u64>, T)> {
        let first = self.max_ends.partition_point(|&end| end <= addresses.start);
        let started = self.items[first..].iter().take_while(move |it| it.0.start < addresses.end);
        started.filter(move |(range, _)| addresses.start < range.end)
    }

    /// The items that hold `address`, from the highest start down. Of two with the same start, the
    /// one that was given later comes first.
    pub fn at(&self, address: u64) -> impl Iterator<Item = &(Range<u64>, T)> {
        let started = self.items.partition_point(|(range, _)| range.start <= address);
        let reaching = (0..started).rev().take_while(move |&index| address < self.max_ends[index]);
        reaching.map(|index| &self.items[index]).filter(move |(range, _)| address < range.end)
    }
}

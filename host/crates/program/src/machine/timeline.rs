//! A value that changes with time.

use std::ops::Range;

pub(super) const ALWAYS: Range<u64> = 0..u64::MAX;

/// The values that something has had, by time. The first also holds before its own time, since a
/// record can come after the trace that needs it.
pub(super) struct Timeline<T>(Vec<(u64, T)>);

impl<T: PartialEq> Timeline<T> {
    pub fn new(first: T) -> Self {
        Self(vec![(0, first)])
    }

    /// Times must not go backwards.
    pub fn set(&mut self, time: u64, value: T) {
        if *self.latest() != value {
            self.0.push((time, value));
        }
    }

    /// The times at which the value changes.
    pub fn changes(&self) -> impl Iterator<Item = u64> {
        self.0[1..].iter().map(|&(time, _)| time)
    }

    pub fn latest(&self) -> &T {
        &self.0[self.0.len() - 1].1
    }

    pub fn latest_mut(&mut self) -> &mut T {
        let last = self.0.len() - 1;
        &mut self.0[last].1
    }

    /// The value at `time`. Narrows `span` to when that value holds.
    pub fn at(&self, time: u64, span: &mut Range<u64>) -> &T {
        let next = self.0.partition_point(|&(from, _)| from <= time);
        let (from, value) = &self.0[next - 1];
        span.start = span.start.max(*from);
        span.end = self.0.get(next).map_or(span.end, |&(until, _)| span.end.min(until));
        value
    }
}

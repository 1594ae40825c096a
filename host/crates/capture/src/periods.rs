//! When the hardware wrote each chunk, on the sideband's clock.
//!
//! A chunk's AUX record says only when it ended. Trace with no timestamps can be from any moment
//! since the chunk began, so that decides which threads and maps it may have seen.

use std::ops::RangeInclusive;

use hwtrace_plugin_api::NO_TIME;
use rustc_hash::FxHashMap;

use crate::{AuxTrace, Owner, Queue};

#[derive(Debug, Default)]
pub(super) struct Periods {
    /// When the kernel started tracing into each buffer, in order.
    starts: FxHashMap<Owner, Vec<u64>>,
    /// Where perf finished each pass over its buffers, in a capture whose records have no times.
    rounds: Vec<u64>,
}

impl Periods {
    pub fn add_start(&mut self, owner: Owner, time: u64) {
        let starts = self.starts.entry(owner).or_default();
        // Only the records of one CPU are in order, and a thread moves between CPUs.
        starts.insert(starts.partition_point(|&start| start <= time), time);
    }

    pub fn add_round(&mut self, time: u64) {
        self.rounds.push(time);
    }

    pub fn of(&self, trace: &AuxTrace) -> Vec<RangeInclusive<u64>> {
        let periods = trace.queues.iter().flat_map(|queue| self.of_queue(queue));
        match trace.queues.len() {
            2.. if !self.rounds.is_empty() => periods.map(|it| self.widened(it)).collect(),
            _ => periods.collect(),
        }
    }

    fn of_queue(&self, queue: &Queue) -> impl Iterator<Item = RangeInclusive<u64>> {
        let starts = self.starts.get(&queue.owner).map_or(&[][..], Vec::as_slice);
        // Pieces of one AUX record have the same time.
        let records = queue.pieces.chunk_by(|a, b| a.time == b.time);
        let periods = records.scan(NO_TIME, |previous, pieces| {
            let end = Some(pieces[0].time).filter(|&time| time != NO_TIME).unwrap_or(u64::MAX);
            let after = std::mem::replace(previous, pieces[0].time).min(end);
            let restart = starts.get(starts.partition_point(|&start| start <= after));
            let start = restart.copied().filter(|&start| start <= end).unwrap_or(after);
            Some(std::iter::repeat_n(start..=end, pieces.len()))
        });
        periods.flatten()
    }

    /// perf reads one buffer after another, so the file has the records of different threads in
    /// their true order only if a whole round lies between them.
    fn widened(&self, period: RangeInclusive<u64>) -> RangeInclusive<u64> {
        let round_of = |time: &u64| self.rounds.partition_point(|round| round < time);
        let start = round_of(period.start()).checked_sub(2).map_or(NO_TIME, |it| self.rounds[it]);
        start..=self.rounds.get(round_of(period.end()) + 1).copied().unwrap_or(u64::MAX)
    }
}

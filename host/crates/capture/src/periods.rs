//! When the hardware wrote each chunk, on the sideband's clock.
//!
//! A chunk's AUX record says only when the chunk ended. Trace without timestamps can be from any
//! time since the chunk began, so that period decides which threads and maps it may belong to.

use std::ops::RangeInclusive;

use hwtrace_plugin_api::NO_TIME;
use rustc_hash::FxHashMap;

use crate::trace::{AuxQueue, AuxTrace, BufferOwner};

#[derive(Debug, Default)]
pub(crate) struct ChunkPeriods {
    /// When the kernel started tracing into each buffer, in order.
    starts: FxHashMap<BufferOwner, Vec<u64>>,
    /// Where perf finished each pass over its buffers, in a capture whose records have no times.
    rounds: Vec<u64>,
}

impl ChunkPeriods {
    pub fn add_start(&mut self, owner: BufferOwner, time: u64) {
        self.starts.entry(owner).or_default().push(time);
    }

    /// Call this after the last start. The file has only each CPU's records in order, and a thread
    /// moves between CPUs.
    pub fn sorted(mut self) -> Self {
        self.starts.values_mut().for_each(|starts| starts.sort());
        self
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

    fn of_queue(&self, queue: &AuxQueue) -> impl Iterator<Item = RangeInclusive<u64>> {
        let starts = self.starts.get(&queue.owner).map_or(&[][..], Vec::as_slice);
        // The chunks that come from one AUX record have the same time.
        let records = queue.chunks.chunk_by(|a, b| a.time == b.time);
        let periods = records.scan(NO_TIME, |previous, chunks| {
            let end = Some(chunks[0].time).filter(|&time| time != NO_TIME).unwrap_or(u64::MAX);
            let after = std::mem::replace(previous, chunks[0].time).min(end);
            let restart = starts.get(starts.partition_point(|&start| start <= after));
            let start = restart.copied().filter(|&start| start <= end).unwrap_or(after);
            Some(std::iter::repeat_n(start..=end, chunks.len()))
        });
        periods.flatten()
    }

    /// Widens a period to cover the uncertainty of an untimed capture. perf drains one buffer after
    /// another, so records of different threads are in their true order only if a whole round lies
    /// between them.
    fn widened(&self, period: RangeInclusive<u64>) -> RangeInclusive<u64> {
        let round_of = |time: &u64| self.rounds.partition_point(|round| round < time);
        let start = round_of(period.start()).checked_sub(2).map_or(NO_TIME, |it| self.rounds[it]);
        start..=self.rounds.get(round_of(period.end()) + 1).copied().unwrap_or(u64::MAX)
    }
}

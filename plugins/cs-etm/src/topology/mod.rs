//! What traced what: the trace units, the buffers that they wrote to, and the sources in those.

mod info;
mod perf;
mod snapshot;
#[cfg(test)]
mod tests;

use std::ops::Range;

use hwtrace_plugin_api::{Chunk, Clock, NO_ID};
use rustc_hash::FxHashMap;

use crate::frames::Framing;
use crate::protocol::Config;

/// The lane of a chunk's own CPU: all of a raw chunk. Any other lane is a trace ID.
pub const OWN_LANE: u8 = 0;

/// How a trace says which thread runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threads {
    /// It does not: the buffer's thread, or the CPU's context switches, must tell.
    Untraced,
    /// In CONTEXTIDR_EL1.
    ContextId,
    /// In CONTEXTIDR_EL2, traced as the VMID. The host kernel is then at EL2.
    Vmid,
    /// A snapshot has a thread for each address space.
    BySpace(crate::snapshot::Threads),
}

/// What a trace's timestamps count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timebase {
    /// The counter that perf's clock comes from.
    Perf(Clock),
    /// Some other counter, so the times of the chunks stand in.
    Foreign,
    /// Ticks that serve as they are, since the capture has no other clock.
    Ticks,
}

impl Timebase {
    /// A counter that was never started reads 0, which is no time.
    #[inline]
    pub fn time(&self, ticks: u64) -> Option<u64> {
        match self {
            _ if ticks == 0 => None,
            Self::Perf(clock) => clock.to_perf_time(ticks),
            Self::Foreign => None,
            Self::Ticks => Some(ticks),
        }
    }
}

/// The hardware that traces one core.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceUnit {
    pub config: Config,
    /// Or [`NO_ID`].
    pub cpu: u32,
    pub trace_id: u8,
    pub threads: Threads,
    pub timebase: Timebase,
}

/// A stream with an order of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    pub buffer: usize,
    pub lane: u8,
    pub unit: usize,
    /// It follows a thread, so each chunk's CPU says which unit wrote it.
    pub migrates: bool,
}

/// Chunks of one format from one sink or thread, laid end to end in the order they were written.
pub struct Buffer {
    /// `None` if the bytes are one source's own.
    pub framing: Option<Framing>,
    pub sources: Range<u32>,
    /// The index of each chunk, and where it ends.
    ends: Vec<(usize, u64)>,
    /// The trace ID of each CPU, if [`OWN_LANE`] follows a thread through frames.
    own_ids: FxHashMap<u32, u8>,
}

impl Buffer {
    pub fn len(&self) -> u64 {
        self.ends.last().map_or(0, |&(_, end)| end)
    }

    /// The index of each chunk in `range`, and the bytes of it that lie there.
    pub fn parts(&self, range: Range<u64>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let first = self.ends.partition_point(|&(_, end)| end <= range.start);
        (first..self.ends.len()).map_while(move |index| {
            let start = index.checked_sub(1).map_or(0, |before| self.ends[before].1);
            let (chunk, end) = self.ends[index];
            let within = |at: u64| (at.clamp(start, end) - start) as usize;
            (start < range.end).then(|| (chunk, within(range.start)..within(range.end)))
        })
    }

    /// The trace ID that goes to [`OWN_LANE`] in this chunk.
    pub fn own_id(&self, chunk: &Chunk<'_>) -> Option<u8> {
        self.own_ids.get(&cpu_of(chunk)).copied()
    }
}

fn cpu_of(chunk: &Chunk<'_>) -> u32 {
    if chunk.cpu == NO_ID { chunk.closing_cpu } else { chunk.cpu }
}

#[derive(Default)]
pub struct Topology {
    pub units: Vec<TraceUnit>,
    pub buffers: Vec<Buffer>,
    pub sources: Vec<Source>,
    /// What a reader of the results needs to know.
    pub notes: Vec<String>,
    unit_by_cpu: FxHashMap<u32, usize>,
}

impl Topology {
    pub fn add_unit(&mut self, unit: TraceUnit) -> usize {
        self.unit_by_cpu.entry(unit.cpu).or_insert(self.units.len());
        self.units.push(unit);
        self.units.len() - 1
    }

    /// Adds a buffer made of `indexes` into `chunks`. Its sources come next.
    pub fn add_buffer(
        &mut self,
        chunks: &[Chunk<'_>],
        indexes: impl IntoIterator<Item = usize>,
        framing: Option<Framing>,
    ) {
        let indexes = indexes.into_iter().filter(|&index| !chunks[index].data.is_empty());
        let ends = indexes.scan(0, |end, index| {
            *end += chunks[index].data.len() as u64;
            Some((index, *end))
        });
        let (first, own_ids) = (self.sources.len() as u32, FxHashMap::default());
        self.buffers.push(Buffer { framing, sources: first..first, ends: ends.collect(), own_ids });
    }

    /// Adds what `unit` wrote to the last buffer, unless another unit there has its trace ID.
    pub fn add_source(&mut self, unit: usize) {
        let is_framed = self.buffers.last().is_some_and(|buffer| buffer.framing.is_some());
        match (is_framed, self.units[unit].trace_id & 0x7f) {
            (false, _) => self.add_lane(OWN_LANE, unit, false),
            (true, 0) => {}
            (true, id) => self.add_lane(id, unit, false),
        }
    }

    fn add_lane(&mut self, lane: u8, unit: usize, migrates: bool) {
        let index = self.buffers.len() - 1;
        let sources = &mut self.buffers[index].sources;
        if self.sources[sources.start as usize..].iter().all(|source| source.lane != lane) {
            self.sources.push(Source { buffer: index, lane, unit, migrates });
            sources.end += 1;
        }
    }

    /// The unit that wrote a source's bytes in `chunk`.
    pub fn unit(&self, source: &Source, chunk: &Chunk<'_>) -> &TraceUnit {
        let own = source.migrates.then(|| self.unit_by_cpu.get(&cpu_of(chunk))).flatten();
        &self.units[*own.unwrap_or(&source.unit)]
    }
}

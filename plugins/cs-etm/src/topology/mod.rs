//! The trace units of a capture, the buffers that they wrote to, and the sources in each buffer.

mod info;
mod perf;
mod snapshot;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::Range;

use hwtrace_plugin_api::{Chunk, Clock, NO_ID, Product};
use rustc_hash::FxHashMap;

use crate::config::UnitConfig;
use crate::frames::Framing;
use crate::snapshot::SpaceThreads;

/// The stream ID for the bytes of the CPU that wrote the chunk: all of a raw chunk, or the frames
/// of a thread that moves between CPUs. Every other stream ID is a trace ID.
pub const OWN_STREAM: u8 = 0;

/// How a trace identifies the running thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadIdSource {
    /// The trace has no thread IDs, so the host goes by the buffer's thread or by context switches.
    Untraced,
    /// In CONTEXTIDR_EL1.
    ContextId,
    /// In CONTEXTIDR_EL2, traced as the VMID. The host kernel is then at EL2.
    Vmid,
    /// A snapshot has no threads, so each address space is given a pseudo-thread.
    BySpace(SpaceThreads),
}

/// What a trace's timestamps count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timebase {
    /// The counter that perf's clock comes from.
    Perf(Clock),
    /// A counter that cannot be related to perf's clock. The times of the AUX records are used
    /// instead.
    Foreign,
    /// Ticks that are used unconverted, since the capture has no other clock.
    Ticks,
}

impl Timebase {
    #[inline]
    pub fn is_foreign(&self) -> bool {
        matches!(self, Self::Foreign)
    }

    /// Converts a timestamp. A counter that was never started reads 0, so that gives `None`.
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
    pub config: UnitConfig,
    /// [`NO_ID`] if the CPU is not known.
    pub cpu: u32,
    pub trace_id: u8,
    pub threads: ThreadIdSource,
    pub timebase: Timebase,
}

/// One source of the plugin API: a stream in a buffer, and the trace unit that wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceSource {
    pub buffer: usize,
    pub stream_id: u8,
    pub unit: usize,
    /// The source follows a thread across CPUs, so the trace unit depends on each chunk's CPU.
    pub migrates: bool,
}

/// Chunks of one format from one sink or thread, laid end to end in the order they were written.
pub struct TraceBuffer {
    /// `None` if the buffer is unformatted, and so holds a single source.
    pub framing: Option<Framing>,
    pub sources: Range<u32>,
    /// The index of each chunk, and the offset in the buffer at which it ends.
    ends: Vec<(usize, u64)>,
    /// The trace ID of each CPU, if [`OWN_STREAM`] follows a thread through formatter frames.
    own_ids: FxHashMap<u32, u8>,
}

impl TraceBuffer {
    pub fn len(&self) -> u64 {
        self.ends.last().map_or(0, |&(_, end)| end)
    }

    /// Leaves out all but the first `len` bytes of a buffer that has one chunk.
    pub fn truncate(&mut self, len: u64) {
        self.ends.iter_mut().for_each(|(_, end)| *end = len.min(*end));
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

    /// The trace ID whose bytes in this chunk belong to [`OWN_STREAM`].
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
    pub buffers: Vec<TraceBuffer>,
    pub sources: Vec<TraceSource>,
    /// Notes for the user, which the host prints with the results.
    pub notes: Vec<String>,
    /// The cores whose registers a raw buffer is read with.
    pub cores: BTreeSet<&'static str>,
    /// What to tell the user of bytes that belong to no source, if there is better than the usual.
    pub unknown_ids: Option<&'static str>,
    unit_by_cpu: FxHashMap<u32, usize>,
}

impl Topology {
    pub fn add_unit(&mut self, unit: TraceUnit) -> usize {
        self.unit_by_cpu.entry(unit.cpu).or_insert(self.units.len());
        self.units.push(unit);
        self.units.len() - 1
    }

    /// Adds a buffer made of the chunks at `indexes`. Its sources must be added before the next
    /// buffer.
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
        self.buffers.push(TraceBuffer {
            framing,
            sources: first..first,
            ends: ends.collect(),
            own_ids,
        });
    }

    /// Adds `unit` as a source of the last buffer, unless its trace ID is 0 or already taken there.
    pub fn add_source(&mut self, unit: usize) {
        let is_framed = self.buffers.last().is_some_and(|buffer| buffer.framing.is_some());
        match (is_framed, self.units[unit].trace_id & 0x7f) {
            (false, _) => self.add_stream(OWN_STREAM, unit, false),
            (true, 0) => {}
            (true, id) => self.add_stream(id, unit, false),
        }
    }

    fn add_stream(&mut self, stream_id: u8, unit: usize, migrates: bool) {
        let index = self.buffers.len() - 1;
        let sources = &mut self.buffers[index].sources;
        if self.sources[sources.start as usize..].iter().all(|source| source.stream_id != stream_id)
        {
            self.sources.push(TraceSource { buffer: index, stream_id, unit, migrates });
            sources.end += 1;
        }
    }

    /// The sources of `buffer` that give `product`, each with whether it is software trace.
    pub fn sources_for(
        &self,
        buffer: &TraceBuffer,
        product: Product,
    ) -> impl Iterator<Item = (u32, bool)> {
        let with_kind =
            |source| (source, self.units[self.sources[source as usize].unit].config.is_software());
        buffer.sources.clone().map(with_kind).filter(move |&(_, is_software)| {
            product == Product::PACKETS || is_software == (product == Product::RECORDS)
        })
    }

    /// The unit that wrote a source's bytes in `chunk`.
    pub fn unit(&self, source: &TraceSource, chunk: &Chunk<'_>) -> &TraceUnit {
        let own = source.migrates.then(|| self.unit_by_cpu.get(&cpu_of(chunk))).flatten();
        &self.units[*own.unwrap_or(&source.unit)]
    }
}

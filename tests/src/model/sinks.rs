//! The way from the trace units to the AUX records.

use std::collections::BTreeMap;

use super::{Pmu, Recorder};
use crate::Random;
use crate::coresight::interleave;
use crate::perf::{PerfData, Stamp};

/// What one CPU traced in one round, stamped with its end.
pub(super) struct Chunk {
    pub stamp: Stamp,
    pub bytes: Vec<u8>,
}

pub(super) struct Sinks<'a> {
    recorder: &'a Recorder,
    random: Random,
    /// What each buffer holds that is not yet in the file.
    buffers: BTreeMap<u32, Chunk>,
}

impl<'a> Sinks<'a> {
    pub fn new(recorder: &'a Recorder) -> Self {
        Self { recorder, random: Random::new(recorder.seed), buffers: BTreeMap::new() }
    }

    /// Takes the chunks of a round.
    pub fn write(&mut self, perf: &mut PerfData, mut chunks: Vec<Chunk>) {
        chunks.retain(|chunk| !chunk.bytes.is_empty());
        let pmu = &self.recorder.pmu;
        for sharing in chunks.chunk_by(|one, other| buffer(pmu, one) == buffer(pmu, other)) {
            let bytes = self.merge(sharing);
            // The last CPU to stop empties a shared sink.
            let stamps = sharing.iter().map(|chunk| chunk.stamp);
            let stamp = stamps.max_by_key(|stamp| stamp.time).unwrap_or(sharing[0].stamp);
            let empty = Chunk { stamp, bytes: Vec::new() };
            let held = self.buffers.entry(buffer(pmu, &sharing[0])).or_insert(empty);
            held.stamp = stamp;
            held.bytes.extend(bytes);
        }
        if !self.recorder.one_record {
            self.finish(perf);
        }
    }

    /// Empties every buffer into an AUX record.
    pub fn finish(&mut self, perf: &mut PerfData) {
        for chunk in std::mem::take(&mut self.buffers).into_values() {
            perf.stamp = chunk.stamp;
            match &self.recorder.pmu {
                Pmu::CoreSight(setup) => setup.drain(perf, &chunk.bytes),
                Pmu::Spe(_) => _ = perf.trace(&chunk.bytes, 0),
            }
        }
    }

    fn merge(&mut self, chunks: &[Chunk]) -> Vec<u8> {
        match &self.recorder.pmu {
            Pmu::CoreSight(setup) if setup.formatted => {
                let streams = chunks.iter().map(|it| (setup.trace_id(it.stamp.cpu), &*it.bytes));
                interleave(&Vec::from_iter(streams), || 1 + self.random.below(100) as usize)
            }
            _ => chunks[0].bytes.clone(),
        }
    }
}

/// The thread, sink or CPU whose buffer takes `chunk`.
fn buffer(pmu: &Pmu, chunk: &Chunk) -> u32 {
    match pmu {
        Pmu::CoreSight(setup) if !setup.per_thread => setup.sink(chunk.stamp.cpu),
        Pmu::Spe(setup) if !setup.per_thread => chunk.stamp.cpu,
        _ => chunk.stamp.tid,
    }
}

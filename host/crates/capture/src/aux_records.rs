//! Sorts the records about trace bytes by the trace and the AUX buffer that they belong to.

use std::collections::{BTreeMap, BTreeSet};

use hwtrace_plugin_api::{AUX_OVERWRITE, HardwareId, NO_ID};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::origin::RecordOrigin;
use crate::perf::{Attrs, Body, PerfFile, Record, layout};
use crate::pmus::{AuxtraceInfo, MAX_TRACES, Pmus};
use crate::ring::{AuxRing, AuxSpan, AuxtraceBuffer};
use crate::splitter::RingSplitter;
use crate::trace::{AuxQueue, AuxTrace, BufferOwner, StoredBytes, StoredChunk};
use crate::{Result, aux_samples};

/// Identifies a ring buffer by the index of its trace and by its owner.
type RingKey = (usize, BufferOwner);

/// The event, CPU and thread that wrote a record. Its buffer is known only once all records are
/// read.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct AuxWriter {
    attr: usize,
    id: u64,
    cpu: u32,
    tid: u32,
}

/// What `ID_INDEX` says of a sample id.
#[derive(Clone, Copy)]
struct BufferBinding {
    idx: u32,
    owner: BufferOwner,
}

#[derive(Default)]
pub(crate) struct AuxRecords {
    infos: Vec<AuxtraceInfo>,
    /// The attrs that wrote a record which only a tracing event writes.
    tracing: BTreeSet<usize>,
    bindings: FxHashMap<u64, BufferBinding>,
    hardware_ids: Vec<(usize, HardwareId)>,
    /// In file order, each with the index of its writer.
    spans: Vec<(u32, AuxSpan)>,
    writers: FxHashMap<AuxWriter, u32>,
    latest_time: u64,
    buffers: Vec<(BufferBinding, AuxtraceBuffer)>,
    samples: Vec<(AuxWriter, StoredChunk)>,
}

impl AuxWriter {
    fn new(attr: usize, origin: RecordOrigin) -> Self {
        Self { attr, id: origin.id, cpu: origin.cpu, tid: origin.task.tid }
    }
}

impl AuxRecords {
    /// Adds a record, if it is about trace bytes.
    #[inline]
    pub fn add(
        &mut self,
        record: &Record<'_>,
        body: Body<'_>,
        origin: RecordOrigin,
        attrs: &Attrs,
    ) {
        match body {
            Body::Aux(aux) => {
                let writer = AuxWriter::new(attrs.index_of(record), origin);
                let next = self.writers.len() as u32;
                let writer = *self.writers.entry(writer).or_insert(next);
                self.spans.push((writer, AuxSpan::new(aux, origin)));
                self.latest_time = self.latest_time.max(origin.time);
            }
            Body::AuxtraceInfo { kind, private } => {
                let info = AuxtraceInfo { kind, private: private.into() };
                if self.infos.len() < MAX_TRACES && !self.infos.contains(&info) {
                    self.infos.push(info);
                }
            }
            Body::AuxOutputHwId(id) => {
                let hardware_id = HardwareId { id, cpu: origin.cpu, tid: origin.task.tid };
                self.hardware_ids.push((attrs.index_of(record), hardware_id));
            }
            Body::ItraceStart(_) => drop(self.tracing.insert(attrs.index_of(record))),
            Body::IdIndex(entries) => self.bindings.extend(entries.iter().map(|entry| {
                let owner = BufferOwner::new(entry.cpu.get() as u32, entry.tid.get() as u32);
                (entry.id.get(), BufferBinding { idx: entry.idx.get() as u32, owner })
            })),
            _ => {}
        }
    }

    /// Adds an AUXTRACE record and its payload.
    pub fn add_buffer(&mut self, header: &layout::Auxtrace, bytes: StoredBytes) {
        let owner = BufferOwner::new(header.cpu.get(), header.tid.get());
        let buffer =
            AuxtraceBuffer { position: header.offset.get(), bytes, time: self.latest_time };
        if bytes.len > 0 {
            self.buffers.push((BufferBinding { idx: header.idx.get(), owner }, buffer));
        }
    }

    /// Adds the trace that a sample carries.
    pub fn add_sample(&mut self, attr: usize, origin: RecordOrigin, bytes: StoredBytes) {
        let flags = AUX_OVERWRITE as u32;
        let chunk = StoredChunk { bytes, time: origin.time, flags, closing_cpu: origin.cpu };
        self.samples.push((AuxWriter::new(attr, origin), chunk));
    }

    pub fn into_traces(
        mut self,
        perf: &PerfFile,
        splitter: &mut RingSplitter<'_>,
    ) -> Result<Vec<AuxTrace>> {
        if self.infos.is_empty() && self.buffers.is_empty() && self.samples.is_empty() {
            return Ok(Vec::new());
        }
        self.tracing.extend(self.writers.keys().map(|writer| writer.attr));
        self.tracing.extend(self.hardware_ids.iter().map(|&(attr, _)| attr));
        let mut pmus = Pmus::new(perf, std::mem::take(&mut self.infos), &self.tracing);

        let mut queues = self.rings(&pmus, perf.attrs());
        queues.sort_by_key(|(_, ring)| ring.idx);
        for ((trace, owner), ring) in queues {
            let chunks = splitter.split(ring)?;
            if !chunks.is_empty() {
                pmus.traces[trace].queues.push(AuxQueue { owner, chunks });
            }
        }

        for ((trace, owner), samples) in self.sampled_queues(&pmus) {
            let chunks = aux_samples::without_repeats(&samples, &mut splitter.store)?;
            pmus.traces[trace].queues.push(AuxQueue { owner, chunks });
        }
        for writer in BTreeSet::from_iter(self.writers.keys()) {
            if let BufferOwner::Cpu(cpu) = self.declared_owner(writer) {
                let trace = pmus.trace_of(writer.attr);
                pmus.traces[trace].attr_of_cpu.insert(cpu, writer.attr);
            }
        }
        for &(attr, id) in &self.hardware_ids {
            let trace = pmus.trace_of(attr);
            pmus.traces[trace].hardware_ids.push(id);
        }
        Ok(pmus.traces)
    }

    /// What `ID_INDEX` says that a writer's buffer is bound to, or else what its records say.
    fn declared_owner(&self, writer: &AuxWriter) -> BufferOwner {
        self.bindings
            .get(&writer.id)
            .map_or(BufferOwner::new(writer.cpu, writer.tid), |to| to.owner)
    }

    fn sampled_queues(&self, pmus: &Pmus) -> BTreeMap<RingKey, Vec<StoredChunk>> {
        let mut queues = BTreeMap::<_, Vec<_>>::new();
        for &(writer, chunk) in &self.samples {
            let owner = self.declared_owner(&writer);
            queues.entry((pmus.trace_of(writer.attr), owner)).or_default().push(chunk);
        }
        queues
    }

    /// Brings together the AUX records and the AUXTRACE buffers of each ring.
    fn rings(&mut self, pmus: &Pmus, attrs: &Attrs) -> Vec<(RingKey, AuxRing)> {
        let owners: FxHashSet<BufferOwner> = self.buffers.iter().map(|(to, _)| to.owner).collect();
        let mut keys = vec![(0, BufferOwner::Cpu(0)); self.writers.len()];
        for (writer, &index) in &self.writers {
            keys[index as usize] = (pmus.trace_of(writer.attr), self.owner_of(writer, &owners));
        }
        let traces = self.traces_of_buffers(pmus, attrs, &keys);

        let mut rings = BTreeMap::<RingKey, AuxRing>::new();
        for (writer, span) in std::mem::take(&mut self.spans) {
            rings.entry(keys[writer as usize]).or_default().spans.push(span);
        }
        for ((to, buffer), trace) in std::mem::take(&mut self.buffers).into_iter().zip(traces) {
            let ring = rings.entry((trace, to.owner)).or_default();
            ring.idx = to.idx;
            ring.buffers.push(buffer);
        }
        rings.into_iter().collect()
    }

    /// Which of the buffers' `owners` a writer's records are about. A per-thread record may name
    /// a CPU too, and an uncore PMU may write from another CPU than the one its buffer is bound to.
    fn owner_of(&self, writer: &AuxWriter, owners: &FxHashSet<BufferOwner>) -> BufferOwner {
        let bound = self.bindings.get(&writer.id).map(|binding| binding.owner);
        let named = bound
            .into_iter()
            .chain([BufferOwner::Cpu(writer.cpu), BufferOwner::Thread(writer.tid)]);
        let is_not_ruled_out = |owner: &BufferOwner| match *owner {
            BufferOwner::Cpu(_) => writer.cpu == NO_ID,
            BufferOwner::Thread(tid) => writer.tid == NO_ID || tid == NO_ID,
        };
        let only = owners.iter().next().copied().filter(|_| owners.len() == 1);
        (named.into_iter().find(|owner| owners.contains(owner)))
            .or(only.filter(is_not_ruled_out))
            .unwrap_or(BufferOwner::new(writer.cpu, writer.tid))
    }

    /// The trace of each buffer. An AUXTRACE record has no sample id, so where a capture has
    /// several traces this goes by `ID_INDEX`, or else by the AUX record that the buffer starts with.
    fn traces_of_buffers(&self, pmus: &Pmus, attrs: &Attrs, keys: &[RingKey]) -> Vec<usize> {
        if pmus.traces.len() == 1 {
            return vec![0; self.buffers.len()];
        }
        // The trace that `ID_INDEX` gives for each buffer, or `None` if it gives several.
        let mut indexed = FxHashMap::<(u32, BufferOwner), Option<usize>>::default();
        for &attr in self.tracing.iter().filter(|&&attr| attr < attrs.len()) {
            let trace = Some(pmus.trace_of(attr));
            for to in attrs[attr].ids.iter().filter_map(|id| self.bindings.get(id)) {
                let known = indexed.entry((to.idx, to.owner)).or_insert(trace);
                *known = known.filter(|_| *known == trace);
            }
        }
        let mut announced = BTreeMap::new();
        for (order, (writer, span)) in self.spans.iter().enumerate() {
            let (trace, owner) = keys[*writer as usize];
            if span.start < span.end {
                announced.insert((owner, span.start, order), trace);
            }
        }
        let mut latest: FxHashMap<BufferOwner, usize> =
            keys.iter().map(|&(trace, owner)| (owner, trace)).collect();
        let trace_of = |(to, buffer): &(BufferBinding, AuxtraceBuffer)| {
            let key = |order| (to.owner, buffer.position, order);
            let first_unclaimed = announced.range(key(0)..key(usize::MAX)).next().map(|(k, _)| *k);
            let claimed = first_unclaimed.and_then(|key| announced.remove(&key));
            let latest = latest.entry(to.owner).or_default();
            let indexed = indexed.get(&(to.idx, to.owner)).copied().flatten();
            *latest = indexed.or(claimed).unwrap_or(*latest);
            *latest
        };
        self.buffers.iter().map(trace_of).collect()
    }
}

//! Sorts the records about trace bytes by the trace and the AUX buffer that they belong to.

mod aux_samples;

use std::collections::{BTreeMap, BTreeSet};

use hwtrace_plugin_api::{AUX_OVERWRITE, HardwareId, NO_ID};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::perf::{Attrs, Body, PerfFile, Record, layout};
use crate::pmus::{Info, MAX_TRACES, Pmus};
use crate::ring::{Buffer, Cutter, Ring, Span};
use crate::scan::Origin;
use crate::{AuxTrace, Extent, Owner, Piece, Queue, Result};

/// A ring is known by its trace and its owner.
type RingKey = (usize, Owner);

/// Who wrote a record. Which buffer that means is known only once all records are read.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Writer {
    attr: usize,
    id: u64,
    cpu: u32,
    tid: u32,
}

/// What `ID_INDEX` says of a sample id.
#[derive(Clone, Copy)]
struct Binding {
    idx: u32,
    owner: Owner,
}

#[derive(Default)]
pub struct AuxRecords {
    infos: Vec<Info>,
    /// The attrs that have shown themselves to be tracing events.
    tracing: BTreeSet<usize>,
    bindings: FxHashMap<u64, Binding>,
    hardware_ids: Vec<(usize, HardwareId)>,
    /// In file order, each with the index of its writer.
    spans: Vec<(u32, Span)>,
    writers: FxHashMap<Writer, u32>,
    latest_time: u64,
    buffers: Vec<(Binding, Buffer)>,
    samples: Vec<(Writer, Piece)>,
}

impl Writer {
    fn new(attr: usize, origin: Origin) -> Self {
        Self { attr, id: origin.id, cpu: origin.cpu, tid: origin.task.tid }
    }
}

impl AuxRecords {
    /// Takes in a record, if it is about trace bytes.
    #[inline]
    pub fn add(&mut self, record: &Record<'_>, body: Body<'_>, origin: Origin, attrs: &Attrs) {
        match body {
            Body::Aux(aux) => {
                let writer = Writer::new(attrs.index_of(record), origin);
                let next = self.writers.len() as u32;
                let writer = *self.writers.entry(writer).or_insert(next);
                self.spans.push((writer, Span::new(aux, origin)));
                self.latest_time = self.latest_time.max(origin.time);
            }

            Body::AuxtraceInfo { kind, private } => {
                let info = Info { kind, private: private.into() };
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
                let owner = Owner::new(entry.cpu.get() as u32, entry.tid.get() as u32);
                (entry.id.get(), Binding { idx: entry.idx.get() as u32, owner })
            })),
            _ => {}
        }
    }

    /// Takes in an AUXTRACE record and its payload.
    pub fn add_buffer(&mut self, header: &layout::Auxtrace, bytes: Extent) {
        let owner = Owner::new(header.cpu.get(), header.tid.get());
        let buffer = Buffer { position: header.offset.get(), bytes, time: self.latest_time };
        if bytes.len > 0 {
            self.buffers.push((Binding { idx: header.idx.get(), owner }, buffer));
        }
    }

    /// Takes in the trace that a sample carries.
    pub fn add_sample(&mut self, attr: usize, origin: Origin, bytes: Extent) {
        let flags = AUX_OVERWRITE as u32;
        let piece = Piece { bytes, time: origin.time, flags, closing_cpu: origin.cpu };
        self.samples.push((Writer::new(attr, origin), piece));
    }

    pub fn into_traces(
        mut self,
        perf: &PerfFile,
        cutter: &mut Cutter<'_>,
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
            let pieces = cutter.cut(ring)?;
            if !pieces.is_empty() {
                pmus.traces[trace].queues.push(Queue { owner, pieces });
            }
        }

        for ((trace, owner), samples) in self.sampled_queues(&pmus) {
            let pieces = aux_samples::without_repeats(&samples, &mut cutter.store)?;
            pmus.traces[trace].queues.push(Queue { owner, pieces });
        }
        for writer in BTreeSet::from_iter(self.writers.keys()) {
            let bound = self.bindings.get(&writer.id).map(|binding| binding.owner);
            if let Owner::Cpu(cpu) = bound.unwrap_or(Owner::new(writer.cpu, writer.tid)) {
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

    fn sampled_queues(&self, pmus: &Pmus) -> BTreeMap<RingKey, Vec<Piece>> {
        let mut queues = BTreeMap::<_, Vec<_>>::new();
        for &(writer, piece) in &self.samples {
            let bound = self.bindings.get(&writer.id).map(|binding| binding.owner);
            let owner = bound.unwrap_or(Owner::new(writer.cpu, writer.tid));
            queues.entry((pmus.trace_of(writer.attr), owner)).or_default().push(piece);
        }
        queues
    }

    /// Brings together the AUX records and the AUXTRACE buffers of each ring.
    fn rings(&mut self, pmus: &Pmus, attrs: &Attrs) -> Vec<(RingKey, Ring)> {
        let owners: FxHashSet<Owner> = self.buffers.iter().map(|(to, _)| to.owner).collect();
        let mut keys = vec![(0, Owner::Cpu(0)); self.writers.len()];
        for (writer, &index) in &self.writers {
            keys[index as usize] = (pmus.trace_of(writer.attr), self.owner_of(writer, &owners));
        }
        let traces = self.traces_of_buffers(pmus, attrs, &keys);

        let mut rings = BTreeMap::<RingKey, Ring>::new();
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
    fn owner_of(&self, writer: &Writer, owners: &FxHashSet<Owner>) -> Owner {
        let bound = self.bindings.get(&writer.id).map(|binding| binding.owner);
        let named = bound.into_iter().chain([Owner::Cpu(writer.cpu), Owner::Thread(writer.tid)]);
        let is_not_ruled_out = |owner: &Owner| match *owner {
            Owner::Cpu(_) => writer.cpu == NO_ID,
            Owner::Thread(tid) => writer.tid == NO_ID || tid == NO_ID,
        };
        let only = owners.iter().next().copied().filter(|_| owners.len() == 1);
        (named.into_iter().find(|owner| owners.contains(owner)))
            .or(only.filter(is_not_ruled_out))
            .unwrap_or(Owner::new(writer.cpu, writer.tid))
    }

    /// The trace of each buffer. An AUXTRACE record has no sample id, so where a capture has
    /// several traces this goes by `ID_INDEX`, or else by the AUX record that the buffer starts with.
    fn traces_of_buffers(&self, pmus: &Pmus, attrs: &Attrs, keys: &[RingKey]) -> Vec<usize> {
        if pmus.traces.len() == 1 {
            return vec![0; self.buffers.len()];
        }
        // `None` where traces share an index.
        let mut indexed = FxHashMap::<(u32, Owner), Option<usize>>::default();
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
        let mut latest: FxHashMap<Owner, usize> =
            keys.iter().map(|&(trace, owner)| (owner, trace)).collect();
        let trace_of = |(to, buffer): &(Binding, Buffer)| {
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

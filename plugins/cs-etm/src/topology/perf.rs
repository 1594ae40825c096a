//! The topology of a perf.data capture.

use std::collections::{BTreeMap, BTreeSet};

use hwtrace_plugin_api::{Chunk, NO_ID, OPTION_TRUST_TIMESTAMPS, Result, Trace};

use super::{OWN_STREAM, ThreadIdSource, Timebase, Topology, TraceUnit, cpu_of, info};
use crate::config::UnitConfig;
use crate::frames::Framing;

/// `PERF_AUX_FLAG_CORESIGHT_FORMAT_RAW`: TRBE writes no frames.
const AUX_RAW: u64 = 0x100;

/// The payload of `PERF_RECORD_AUX_OUTPUT_HW_ID`.
#[derive(Clone, Copy)]
struct HardwareIdPayload {
    trace_id: u8,
    sink: Option<u32>,
}

impl HardwareIdPayload {
    fn parse(id: u64) -> Result<Self> {
        let (major, minor) = (id >> 60, id >> 56 & 0xf);
        if major != 0 {
            let what = format!("a hardware ID record has version {major}.{minor}");
            return Err(format!("{what}, and only 0.x is known: update hwtrace").into());
        }
        Ok(Self { trace_id: id as u8 & 0x7f, sink: (minor != 0).then_some((id >> 8) as u32) })
    }
}

/// Chunks with the same key form one [`TraceBuffer`](super::TraceBuffer).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum BufferKey {
    Raw {
        queue: u32,
    },
    Thread {
        queue: u32,
    },
    /// A sink's data can end up in the queue of any CPU that shares it.
    Sink(Option<u32>),
}

impl Topology {
    pub fn of_perf(trace: &Trace<'_>) -> Result<Self> {
        let mut routes = BTreeMap::new();
        for record in trace.hardware_ids.iter().filter(|record| record.cpu != NO_ID) {
            routes.entry(record.cpu).or_insert(HardwareIdPayload::parse(record.id)?);
        }
        let mut topology = Self::default();
        let is_trusted = trace.option(OPTION_TRUST_TIMESTAMPS).is_some_and(|value| value == "true");
        for cpu in info::parse(&trace.info_words())? {
            let is_on_clock =
                (cpu.has_virtual_timestamps || is_trusted) && trace.clock.time_mult != 0;
            topology.add_unit(TraceUnit {
                config: cpu.config,
                cpu: cpu.cpu,
                trace_id: routes.get(&cpu.cpu).map_or(cpu.trace_id, |route| route.trace_id),
                threads: cpu.threads,
                timebase: if is_on_clock { Timebase::Perf(trace.clock) } else { Timebase::Foreign },
            });
        }
        // A kernel that sends hardware IDs sends one for each CPU that traced.
        let is_active = |cpu| routes.is_empty() || routes.contains_key(&cpu);
        let active: Vec<usize> =
            (0..topology.units.len()).filter(|&unit| is_active(topology.units[unit].cpu)).collect();
        let ids: BTreeSet<u8> = active.iter().map(|&unit| topology.units[unit].trace_id).collect();
        // CPUs with the same trace ID cannot have shared a sink.
        let sink_of = |cpu| {
            let named = routes.get(&cpu).and_then(|route| route.sink);
            named.or((ids.len() < active.len()).then_some(cpu))
        };

        let chunks = trace.chunks.as_slice();
        let mut groups: BTreeMap<BufferKey, Vec<usize>> = BTreeMap::new();
        for (index, chunk) in chunks.iter().enumerate().filter(|(_, chunk)| !chunk.data.is_empty())
        {
            let group = match chunk.cpu {
                _ if chunk.flags & AUX_RAW != 0 => BufferKey::Raw { queue: chunk.queue },
                NO_ID => BufferKey::Thread { queue: chunk.queue },
                cpu => BufferKey::Sink(sink_of(cpu)),
            };
            groups.entry(group).or_default().push(index);
        }
        for (group, indexes) in groups {
            match group {
                BufferKey::Raw { .. } => topology.add_raw(chunks, &indexes),
                BufferKey::Thread { .. } => topology.add_thread(chunks, &indexes, &active),
                BufferKey::Sink(sink) => {
                    let mut units = active.clone();
                    units.retain(|&unit| sink_of(topology.units[unit].cpu) == sink);
                    topology.add_sink(chunks, &indexes, &units);
                }
            }
        }
        Ok(topology)
    }

    fn add_raw(&mut self, chunks: &[Chunk<'_>], indexes: &[usize]) {
        self.add_buffer(chunks, indexes.iter().copied(), None);
        let cpus: BTreeSet<u32> = indexes.iter().map(|&index| cpu_of(&chunks[index])).collect();
        let unit = match cpus.iter().find_map(|cpu| self.unit_by_cpu.get(cpu)) {
            Some(&unit) => unit,
            None if chunks[indexes[0]].cpu != NO_ID => self.add_unknown_unit(),
            None if self.units.len() == 1 => 0,
            None => self.add_unit(TraceUnit { cpu: NO_ID, ..self.units[0].clone() }),
        };
        self.add_stream(OWN_STREAM, unit, cpus.len() > 1);
    }

    fn add_thread(&mut self, chunks: &[Chunk<'_>], indexes: &[usize], active: &[usize]) {
        self.add_buffer(chunks, indexes.iter().copied(), Some(Framing::Memory));
        let cpus = indexes.iter().map(|&index| cpu_of(&chunks[index]));
        let visited: BTreeSet<usize> =
            cpus.filter_map(|cpu| self.unit_by_cpu.get(&cpu).copied()).collect();
        // A thread that moves between CPUs gets a single source, which keeps its trace in order
        // even without timestamps.
        if let (Some(&first), 2.., Some(buffer)) =
            (visited.first(), visited.len(), self.buffers.last_mut())
        {
            let units = visited.iter().map(|&unit| &self.units[unit]);
            buffer.own_ids = units.map(|unit| (unit.cpu, unit.trace_id)).collect();
            self.add_stream(OWN_STREAM, first, true);
        }
        self.add_framed_sources(visited.iter().chain(active));
    }

    fn add_sink(&mut self, chunks: &[Chunk<'_>], indexes: &[usize], units: &[usize]) {
        // Queues are merged by time, but a chunk never overtakes an earlier one of its own queue.
        let mut timed = Vec::with_capacity(indexes.len());
        for queue in indexes.chunk_by(|&a, &b| chunks[a].queue == chunks[b].queue) {
            timed.extend(queue.iter().scan(0, |latest, &index| {
                *latest = chunks[index].time.max(*latest);
                Some((*latest, index))
            }));
        }
        timed.sort();
        self.add_buffer(chunks, timed.into_iter().map(|(_, index)| index), Some(Framing::Memory));
        self.add_framed_sources(units);
    }

    fn add_framed_sources<'u>(&mut self, units: impl IntoIterator<Item = &'u usize>) {
        units.into_iter().for_each(|&unit| self.add_source(unit));
        if self.buffers.last().is_some_and(|buffer| buffer.sources.is_empty()) {
            let unit = self.add_unknown_unit();
            self.add_stream(OWN_STREAM, unit, false);
        }
    }

    fn add_unknown_unit(&mut self) -> usize {
        let reason = "trace from a CPU that AUXTRACE_INFO does not list".into();
        self.units.push(TraceUnit {
            config: UnitConfig::Undecoded { name: "unknown".into(), reason },
            cpu: NO_ID,
            trace_id: 0,
            threads: ThreadIdSource::Untraced,
            timebase: Timebase::Foreign,
        });
        self.units.len() - 1
    }
}

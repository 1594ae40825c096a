//! An open capture, and the view of it that a decoder plugin gets.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use hwtrace_plugin_api::{Chunk, NO_ID, NO_TIME, Setting, Trace};

use crate::Sideband;
use crate::pci::PciDevices;
use crate::perf::layout::{ATTR_EXCLUDED, ATTR_FREQ};
use crate::perf::{MappedFile, PerfFile};
use crate::periods::ChunkPeriods;
use crate::trace::{AuxQueue, AuxTrace, BackingFile, BufferOwner};

/// What decides which events a PMU samples.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// How many events each sample stands for, unless that varied.
    pub period: Option<u64>,
    /// The event's `config` words, which only its PMU can read, and the modes that it leaves out.
    pub settings: [u64; 4],
}

/// A perf.data or an imported container. Open one with [`CaptureFile::open`] or [`CaptureFile::import`].
#[derive(Debug, Default)]
pub struct CaptureFile {
    /// The path as the user gave it.
    pub path: PathBuf,
    pub traces: Vec<AuxTrace>,
    pub sideband: Sideband,
    /// Empty unless they were saved with the capture.
    pub pci_devices: PciDevices,
    /// A sentence for each way in which the input is damaged. Results are incomplete if there is
    /// any.
    pub damage: Vec<String>,
    /// A sentence for each oddity of the input that loses no trace.
    pub notes: Vec<String>,
    /// Whether the hardware wrote trace that no snapshot of its buffer kept.
    pub has_overwritten_trace: bool,
    pub(crate) periods: ChunkPeriods,
    /// The other files that the capture is read from, such as `kcore_dir`. They need not exist.
    pub other_files: Vec<PathBuf>,
    pub(crate) perf: Option<PerfFile>,
    /// Files with the trace bytes that cannot be read from the perf.data itself, because they were
    /// imported, joined or decompressed.
    pub(crate) files: Vec<MappedFile>,
}

impl CaptureFile {
    /// The perf.data, unless the capture was imported.
    pub fn perf(&self) -> Option<&PerfFile> {
        self.perf.as_ref()
    }

    /// Whether the recording has events that pause its trace.
    pub fn is_paused(&self) -> bool {
        self.perf()
            .is_some_and(|perf| perf.attrs().iter().any(|it| it.fields.aux_action.get() != 0))
    }

    /// The bytes of `trace`, sorted by queue and then in the order they were written.
    pub fn chunks(&self, trace: &AuxTrace) -> Vec<Chunk<'_>> {
        let mut chunks = Vec::with_capacity(trace.chunks().count());
        for (queue, AuxQueue { owner, chunks: queued }) in (0..).zip(&trace.queues) {
            let (cpu, tid) = match *owner {
                BufferOwner::Cpu(cpu) => (cpu, NO_ID),
                BufferOwner::Thread(tid) => (NO_ID, tid),
            };
            chunks.extend(queued.iter().map(|stored| Chunk {
                data: stored.bytes.of(self.source(stored.bytes.source)).into(),
                file_offset: stored.bytes.file_offset,
                time: if self.sideband.is_untimed { NO_TIME } else { stored.time },
                flags: stored.flags.into(),
                queue,
                cpu,
                tid,
                closing_cpu: stored.closing_cpu,
            }));
        }
        chunks
    }

    /// When each of the [`chunks`](Self::chunks) was written, on the sideband's clock.
    pub fn periods(&self, trace: &AuxTrace) -> Vec<RangeInclusive<u64>> {
        self.periods.of(trace)
    }

    /// What a plugin gets in order to decode `trace`.
    pub fn trace<'a>(
        &'a self,
        trace: &'a AuxTrace,
        chunks: &'a [Chunk<'a>],
        options: &'a [Setting<'a>],
    ) -> Trace<'a> {
        let attr = self.perf().zip(trace.attr_index).map(|(perf, index)| &perf.attrs()[index]);
        Trace {
            pmu: trace.pmu.as_str().into(),
            info: trace.info.as_slice().into(),
            attr: attr.map_or(&[][..], |attr| &attr.bytes).into(),
            cpu_id: self.perf().map_or("", |perf| &perf.features().cpuid).into(),
            hardware_ids: trace.hardware_ids.as_slice().into(),
            chunks: chunks.into(),
            options: options.into(),
            clock: self.sideband.clock,
        }
    }

    /// How a PMU was set to sample on `cpu`, if the capture says.
    pub fn sampling(&self, pmu: &str, cpu: u32) -> Option<Sampling> {
        let named = |name: &str| self.traces.iter().find(|trace| trace.pmu == name);
        let trace = named(pmu).or_else(|| named(""))?;
        let index = trace.attr_of_cpu.get(&cpu).copied().or(trace.attr_index)?;
        let attr = &self.perf()?.attrs().get(index)?.fields;
        let flags = attr.flags.get();
        Some(Sampling {
            period: (flags & ATTR_FREQ == 0).then(|| attr.sample_period.get()),
            settings: [
                attr.config.get(),
                attr.config1.get(),
                attr.config2.get(),
                flags & ATTR_EXCLUDED,
            ],
        })
    }

    /// Drops the mapped trace bytes from memory. They are read from disk again if they are needed.
    pub fn release_all(&self) {
        for file in self.perf().map(PerfFile::bytes).into_iter().chain(&self.files) {
            file.release(file);
        }
    }

    fn source(&self, source: BackingFile) -> &[u8] {
        match source {
            BackingFile::PerfData => self.perf().map_or(&[], |perf| perf.bytes()),
            BackingFile::File(index) => &self.files[index as usize],
        }
    }
}

//! A capture, whatever its container: its traces, and what the machine was doing meanwhile.

mod build_id;
mod changes;
mod error;
mod import;
mod inode;
mod input;
pub mod perf;
mod periods;
mod pmus;
mod queues;
mod ring;
mod scan;
mod sideband;
mod spill;
mod store;
pub mod text;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use hwtrace_plugin_api::{Chunk, Clock, HardwareId, NO_ID, NO_TIME, Setting, Trace};

use crate::perf::{MappedFile, PerfFile};

pub use build_id::BuildId;
pub use error::{Error, Result};
pub use inode::Inode;
pub use input::{DATA, DEFAULT_NAME, KCORE_DIR, file_of, folder_of};
pub use sideband::*;

#[derive(Debug, Default)]
pub struct Capture {
    /// As the user named it.
    pub path: PathBuf,
    pub traces: Vec<AuxTrace>,
    pub sideband: Sideband,
    /// What the input has lost, a sentence each. Results are incomplete if there is any.
    pub damage: Vec<String>,
    /// What is odd about the input but leaves it whole, a sentence each.
    pub notes: Vec<String>,
    /// Whether the hardware wrote trace that no snapshot of its buffer kept.
    pub has_overwritten_trace: bool,
    periods: periods::Periods,
    /// The files besides `path` that it is made from, whether or not they exist.
    pub other_files: Vec<PathBuf>,
    perf: Option<PerfFile>,
    /// Trace bytes that are not in the perf.data as they stand: imported, joined or decompressed.
    files: Vec<MappedFile>,
    clock: Clock,
}

/// The trace of one PMU, or of several of a kind that share an `AUXTRACE_INFO` record.
#[derive(Debug, Default)]
pub struct AuxTrace {
    /// Empty if the capture has no PMU names.
    pub pmu: String,
    /// The type in the `AUXTRACE_INFO` record.
    pub info_type: Option<u32>,
    /// The plugin that imported the trace.
    pub importer: Option<String>,
    /// Which of the perf.data's attrs made the trace.
    pub attr_index: Option<usize>,
    /// The attr that each CPU traced with, since a machine with several kinds of core has one for each.
    attr_of_cpu: BTreeMap<u32, usize>,
    info: Vec<u8>,
    hardware_ids: Vec<HardwareId>,
    queues: Vec<Queue>,
}

/// What one AUX buffer received, in order.
#[derive(Debug)]
struct Queue {
    owner: Owner,
    pieces: Vec<Piece>,
}

/// What an AUX buffer is bound to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Owner {
    Cpu(u32),
    Thread(u32),
}

impl Owner {
    fn new(cpu: u32, tid: u32) -> Self {
        if cpu == NO_ID { Self::Thread(tid) } else { Self::Cpu(cpu) }
    }
}

/// A [`Chunk`] that borrows nothing. There can be millions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Piece {
    bytes: Extent,
    time: u64,
    flags: u32,
    closing_cpu: u32,
}

/// Where some trace bytes are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Extent {
    source: Source,
    start: usize,
    len: usize,
    /// Where the user would look for them, which differs from `start` for a copy.
    file_offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Source {
    PerfData,
    /// An index into [`Capture::files`].
    File(u32),
}

impl Extent {
    fn new(source: Source, start: usize, len: usize) -> Self {
        Self { source, start, len, file_offset: start as u64 }
    }

    fn part(self, skip: usize, len: usize) -> Self {
        Self { start: self.start + skip, len, file_offset: self.file_offset + skip as u64, ..self }
    }

    fn of(self, file: &[u8]) -> &[u8] {
        &file[self.start..][..self.len]
    }
}

impl AuxTrace {
    /// How many bytes of trace there are.
    pub fn size(&self) -> u64 {
        self.pieces().map(|piece| piece.bytes.len as u64).sum()
    }

    fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.queues.iter().flat_map(|queue| &queue.pieces)
    }
}

impl Capture {
    /// Opens a perf.data: a file, a FIFO, `-` for standard input, or a `--kcore` folder.
    pub fn open(path: &Path) -> Result<Self> {
        let perf = PerfFile::parse(input::map_perf_data(path)?)
            .map_err(|reason| Error::Input(format!("{} {reason}", input::name(path))))?;
        let mut capture = scan::read(perf)?;
        capture.path = path.into();
        capture.sideband.kcore_dir = input::kcore_dir(path);
        capture.other_files.extend(folder_of(path).map(|folder| folder.join(KCORE_DIR)));
        let file = input::file_of(path).metadata().ok().filter(|file| file.is_file());
        capture.sideband.modified = file.and_then(|file| file.modified().ok());
        Ok(capture)
    }

    /// Whether `path` is for [`Capture::open`] rather than an importer. A pipe is, unread.
    pub fn is_perf_data(path: &Path) -> bool {
        input::is_perf_data(path)
    }

    /// The perf.data, unless the capture was imported.
    pub fn perf(&self) -> Option<&PerfFile> {
        self.perf.as_ref()
    }

    /// The bytes of `trace`, sorted by queue and then in the order they were written.
    pub fn chunks(&self, trace: &AuxTrace) -> Vec<Chunk<'_>> {
        let mut chunks = Vec::with_capacity(trace.pieces().count());
        for (queue, Queue { owner, pieces }) in (0..).zip(&trace.queues) {
            let (cpu, tid) = match *owner {
                Owner::Cpu(cpu) => (cpu, NO_ID),
                Owner::Thread(tid) => (NO_ID, tid),
            };
            chunks.extend(pieces.iter().map(|piece| Chunk {
                data: piece.bytes.of(self.source(piece.bytes.source)).into(),
                file_offset: piece.bytes.file_offset,
                time: if self.sideband.is_untimed { NO_TIME } else { piece.time },
                flags: piece.flags.into(),
                queue,
                cpu,
                tid,
                closing_cpu: piece.closing_cpu,
            }));
        }
        chunks
    }

    /// When each of the [`chunks`](Self::chunks) was written, on the sideband's clock.
    pub fn periods(&self, trace: &AuxTrace) -> Vec<RangeInclusive<u64>> {
        self.periods.of(trace)
    }

    /// All that a plugin is told about `trace`.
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
            clock: self.clock,
        }
    }

    /// How many events each of a PMU's samples on `cpu` stands for, unless that varied or is unknown.
    pub fn sample_period(&self, pmu: &str, cpu: u32) -> Option<u64> {
        /// The attr's flag that makes its period a frequency.
        const FREQ: u64 = 1 << 10;
        let named = |name: &str| self.traces.iter().find(|trace| trace.pmu == name);
        let trace = named(pmu).or_else(|| named(""))?;
        let index = trace.attr_of_cpu.get(&cpu).copied().or(trace.attr_index)?;
        let attr = &self.perf()?.attrs().get(index)?.fields;
        (attr.flags.get() & FREQ == 0).then(|| attr.sample_period.get())
    }

    /// Gives back the memory of the trace bytes that have been read. They can still be read.
    pub fn release_all(&self) {
        for file in self.perf().map(PerfFile::bytes).into_iter().chain(&self.files) {
            file.release(file);
        }
    }

    fn source(&self, source: Source) -> &[u8] {
        match source {
            Source::PerfData => self.perf().map_or(&[], |perf| perf.bytes()),
            Source::File(index) => &self.files[index as usize],
        }
    }
}

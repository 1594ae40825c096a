//! One trace of a capture: its AUX buffers, and where the bytes of each chunk are kept.

use std::collections::BTreeMap;

use hwtrace_plugin_api::{HardwareId, NO_ID};

/// The trace of one PMU, or of several PMUs of one kind that share an `AUXTRACE_INFO` record.
#[derive(Debug, Default)]
pub struct AuxTrace {
    /// The PMU's name, such as `cs_etm`. It is empty if the capture has no PMU names.
    pub pmu: String,
    /// The type in the `AUXTRACE_INFO` record.
    pub info_type: Option<u32>,
    /// The plugin that imported the trace.
    pub importer: Option<String>,
    /// Which of the perf.data's attrs made the trace.
    pub attr_index: Option<usize>,
    /// The attr that each CPU traced with, since a machine with several kinds of core has one for each.
    pub(crate) attr_of_cpu: BTreeMap<u32, usize>,
    pub(crate) info: Vec<u8>,
    pub(crate) hardware_ids: Vec<HardwareId>,
    pub(crate) queues: Vec<AuxQueue>,
}

impl AuxTrace {
    /// How many bytes of trace there are.
    pub fn size(&self) -> u64 {
        self.chunks().map(|chunk| chunk.bytes.len as u64).sum()
    }

    pub(crate) fn chunks(&self) -> impl Iterator<Item = &StoredChunk> {
        self.queues.iter().flat_map(|queue| &queue.chunks)
    }
}

/// The chunks that were written to one AUX buffer, in order.
#[derive(Debug)]
pub(crate) struct AuxQueue {
    pub owner: BufferOwner,
    pub chunks: Vec<StoredChunk>,
}

/// What an AUX buffer is bound to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum BufferOwner {
    Cpu(u32),
    Thread(u32),
}

impl BufferOwner {
    pub fn new(cpu: u32, tid: u32) -> Self {
        if cpu == NO_ID { Self::Thread(tid) } else { Self::Cpu(cpu) }
    }
}

/// A [`Chunk`](hwtrace_plugin_api::Chunk) that refers to its bytes by position. It is kept small,
/// because a capture can have millions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StoredChunk {
    pub bytes: StoredBytes,
    pub time: u64,
    pub flags: u32,
    pub closing_cpu: u32,
}

/// Where some trace bytes are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StoredBytes {
    pub source: BackingFile,
    pub start: usize,
    pub len: usize,
    /// The offset in the input file, for messages. It differs from `start` if the bytes are a copy.
    pub file_offset: u64,
}

impl StoredBytes {
    pub fn new(source: BackingFile, start: usize, len: usize) -> Self {
        Self { source, start, len, file_offset: start as u64 }
    }

    pub fn part(self, skip: usize, len: usize) -> Self {
        Self { start: self.start + skip, len, file_offset: self.file_offset + skip as u64, ..self }
    }

    pub fn of(self, file: &[u8]) -> &[u8] {
        &file[self.start..][..self.len]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BackingFile {
    PerfData,
    /// An index into the capture's other mapped files.
    File(u32),
}

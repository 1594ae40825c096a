//! The records that describe one AUX ring buffer.
//!
//! A position counts the bytes that have passed through the ring. An AUX record gives the positions
//! of what the hardware wrote in one run. An AUXTRACE record holds the bytes that perf copied out,
//! from some position on.

use hwtrace_plugin_api::{AUX_COLLISION, AUX_OVERWRITE, AUX_PARTIAL, AUX_TRUNCATED, NO_ID};

use crate::origin::RecordOrigin;
use crate::perf::layout;
use crate::trace::{StoredBytes, StoredChunk};

/// The flags that hold for a whole ring: its mode, and the PMU's format.
const RING_FLAGS: u32 = AUX_OVERWRITE as u32 | 0xff00;

/// An AUX record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AuxSpan {
    pub start: u64,
    pub end: u64,
    pub time: u64,
    pub flags: u32,
    pub cpu: u32,
}

impl AuxSpan {
    pub fn new(aux: &layout::Aux, origin: RecordOrigin) -> Self {
        let (offset, size, flags) = (aux.aux_offset.get(), aux.aux_size.get(), aux.flags.get());
        let (start, end) = match flags & AUX_OVERWRITE {
            0 => (offset, offset.saturating_add(size)),
            _ => (offset.saturating_sub(size), offset),
        };
        Self { start, end, time: origin.time, flags: flags as u32, cpu: origin.cpu }
    }

    pub fn is_snapshot(&self) -> bool {
        self.flags & AUX_OVERWRITE as u32 != 0
    }

    pub fn chunk(&self, bytes: StoredBytes) -> StoredChunk {
        StoredChunk { bytes, time: self.time, flags: self.flags, closing_cpu: self.cpu }
    }
}

/// An AUXTRACE record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AuxtraceBuffer {
    pub position: u64,
    pub bytes: StoredBytes,
    /// The latest time of the AUX records before it in the file.
    pub time: u64,
}

impl AuxtraceBuffer {
    pub fn end(&self) -> u64 {
        self.position.saturating_add(self.bytes.len as u64)
    }

    /// The bytes that the buffer has between two positions.
    pub fn between(&self, start: u64, end: u64) -> Self {
        let position = start.clamp(self.position, self.end());
        let len = end.clamp(position, self.end()) - position;
        let bytes = self.bytes.part((position - self.position) as usize, len as usize);
        Self { position, bytes, ..*self }
    }
}

/// One ring's records, in file order.
#[derive(Default)]
pub(crate) struct AuxRing {
    pub idx: u32,
    pub spans: Vec<AuxSpan>,
    pub buffers: Vec<AuxtraceBuffer>,
}

impl AuxRing {
    /// Whether positions only rise. In snapshot mode, some PMUs go back to 0 each time the ring
    /// wraps.
    pub fn counts_upwards(&self) -> bool {
        let snapshots =
            self.spans.iter().filter(|span| span.is_snapshot() && span.start < span.end);
        !self.spans.is_empty() && snapshots.is_sorted_by_key(|span| span.end)
    }

    /// A chunk for bytes that no AUX record describes.
    pub fn undescribed(&self, bytes: StoredBytes, time: u64) -> StoredChunk {
        let flags = self.spans.last().map_or(0, |span| span.flags & RING_FLAGS);
        StoredChunk { bytes, time, flags, closing_cpu: NO_ID }
    }

    /// The chunk for a snapshot of a ring whose positions wrap after `lap` bytes. It takes the loss
    /// flags of the latest AUX records, going back until their sizes add up to the snapshot's.
    pub fn snapshot(&self, buffer: &AuxtraceBuffer, lap: u64) -> StoredChunk {
        let mut chunk = self.undescribed(buffer.bytes, buffer.time);
        let mut count = self.spans.partition_point(|span| span.time <= buffer.time);
        // perf stops the event to take a snapshot, and saves the AUX record of that stop later.
        let ends_it = |span: &&AuxSpan| span.end.abs_diff(buffer.end()).is_multiple_of(lap);
        if self.spans[..count].last().filter(ends_it).is_none()
            && let Some(stop) = self.spans.get(count).filter(ends_it)
        {
            (chunk.time, count) = (stop.time, count + 1);
        }
        let mut left = buffer.bytes.len as u64;
        for span in self.spans[..count].iter().rev() {
            chunk.flags |= span.flags & (AUX_TRUNCATED | AUX_PARTIAL | AUX_COLLISION) as u32;
            left = left.saturating_sub((span.end - span.start).max(1));
            if left == 0 {
                break;
            }
        }
        chunk
    }
}

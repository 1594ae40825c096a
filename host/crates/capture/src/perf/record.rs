//! The header and the bytes of one record.

use hwtrace_plugin_api::Mode;

use super::cursor::{ByteCursor, Malformed, ReadResult};
use super::layout::{EventHeader, misc, record};

const HEADER_SIZE: usize = size_of::<EventHeader>();

/// A record as the file has it.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// One of [`layout::record`](record).
    pub kind: u32,
    pub misc: u16,
    /// The whole record, with its header.
    pub bytes: &'a [u8],
    /// What follows an `AUXTRACE` or `TRACING_DATA` record, as far as the file goes.
    pub payload: &'a [u8],
    /// Where the record starts in the file; if it was compressed, where its container does.
    pub offset: u64,
    pub was_compressed: bool,
}

/// What perf calls a kind of record.
pub fn record_name(kind: u32) -> Option<&'static str> {
    record::NAMES.iter().find(|(number, _)| *number == kind).map(|(_, name)| *name)
}

impl<'a> Record<'a> {
    /// Reads a record without its payload. After an error, `cursor` has not moved.
    #[inline]
    pub(super) fn read(cursor: &mut ByteCursor<'a>) -> ReadResult<Self> {
        let offset = cursor.offset;
        let header: &EventHeader = { *cursor }.read("a record's header")?;
        let (kind, mut misc) = (header.kind.get(), header.misc.get());
        let mut size = u64::from(header.size.get());
        if record::SIMPLEPERF_TYPES.contains(&kind) {
            size |= u64::from(std::mem::take(&mut misc)) << 16;
        } else if !record::PERF_TYPES.contains(&kind) {
            return Err(Malformed::impossible("a record's type", offset));
        }
        if size < HEADER_SIZE as u64 {
            return Err(Malformed::impossible("a record's size", offset));
        }
        let bytes = cursor.bytes(size, "a record")?;
        Ok(Self { kind, misc, bytes, payload: &[], offset, was_compressed: false })
    }

    pub(super) fn body(&self) -> ByteCursor<'a> {
        ByteCursor::new(&self.bytes[HEADER_SIZE..], self.offset + HEADER_SIZE as u64)
    }

    /// How many bytes follow the record without counting towards its size.
    pub(super) fn payload_size(&self) -> ReadResult<u64> {
        match self.kind {
            record::AUXTRACE => self.body().u64("auxtrace.size"),
            record::TRACING_DATA => self.body().u32("tracing_data.size").map(u64::from),
            _ => Ok(0),
        }
    }

    pub fn has(&self, misc_bit: u16) -> bool {
        self.misc & misc_bit != 0
    }

    pub fn mode(&self) -> Mode {
        Mode((self.misc & misc::CPUMODE_MASK).into())
    }
}

//! Decompresses records and payloads in constant memory, with a limit on how far they may expand.

use std::io::Read;

use zstd::stream::raw::{Decoder, Operation};

use super::Record;
use super::cursor::{ByteCursor, Malformed, ReadResult};
use super::layout::record;

/// Holds the largest record that the kernel writes, several times over.
const BUFFER_SIZE: usize = 256 << 10;
const NOT_ZSTD: &str = "is not valid zstd";

/// How many more bytes may be decompressed: 16 MiB, plus 1024 times the compressed bytes read. This
/// keeps a small damaged file from filling the disk.
#[derive(Debug)]
pub struct DecompressionBudget(u64);

impl Default for DecompressionBudget {
    fn default() -> Self {
        Self(16 << 20)
    }
}

impl DecompressionBudget {
    /// The most that `compressed`, on its own, may grow to.
    pub fn limit(compressed: &[u8]) -> u64 {
        let mut budget = Self::default();
        budget.credit(compressed);
        budget.0
    }

    fn credit(&mut self, compressed: &[u8]) {
        self.0 += 1024 * compressed.len() as u64;
    }

    fn spend(&mut self, len: usize, offset: u64) -> ReadResult<()> {
        let left = self.0.checked_sub(len as u64);
        self.0 = left.unwrap_or(0);
        left.map(drop).ok_or(fault(offset, "expands past the limit of 1024 times its size"))
    }
}

/// Decompresses the payload of an `AUXTRACE` record from `simpleperf record -z`.
pub(crate) struct PayloadInflater<'a> {
    decoder: zstd::Decoder<'static, &'a [u8]>,
    offset: u64,
    budget: &'a mut DecompressionBudget,
    buffer: Box<[u8]>,
}

impl<'a> PayloadInflater<'a> {
    /// `None` unless the payload is a zstd frame.
    pub fn new(record: &Record<'a>, budget: &'a mut DecompressionBudget) -> Option<Self> {
        let magic = zstd::zstd_safe::MAGICNUMBER.to_le_bytes();
        let frame = Some(record.payload).filter(|payload| payload.starts_with(&magic))?;
        budget.credit(frame);
        let decoder = zstd::Decoder::with_buffer(frame).ok()?.single_frame();
        Some(Self { decoder, offset: record.offset, budget, buffer: vec![0; BUFFER_SIZE].into() })
    }

    /// The next decompressed bytes, which are empty at the end.
    pub fn next_bytes(&mut self) -> ReadResult<&[u8]> {
        let len = self.decoder.read(&mut self.buffer).map_err(|_| fault(self.offset, NOT_ZSTD))?;
        self.budget.spend(len, self.offset)?;
        Ok(&self.buffer[..len])
    }
}

/// Turns compressed records into the records that they hold, a buffer at a time.
pub(super) struct Inflater<'a> {
    decoder: Decoder<'static>,
    /// What is left of the latest compressed record, and where that record is.
    input: &'a [u8],
    offset: u64,
    /// `buffer[start..end]` is decompressed and not yet handed out.
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
    budget: DecompressionBudget,
}

impl<'a> Inflater<'a> {
    pub fn new(offset: u64) -> ReadResult<Self> {
        Ok(Self {
            decoder: Decoder::new().map_err(|_| fault(offset, "needs more memory"))?,
            input: &[],
            offset,
            buffer: vec![0; BUFFER_SIZE].into(),
            start: 0,
            end: 0,
            budget: DecompressionBudget::default(),
        })
    }

    /// Continues the stream with a `COMPRESSED` or `COMPRESSED2` record.
    pub fn feed(&mut self, container: &Record<'a>) -> ReadResult<()> {
        let mut body = container.body();
        if container.kind == record::COMPRESSED2 {
            let size = body.u64("compressed2.data_size")?;
            body = body.part(size, "compressed2.data")?;
        }
        (self.input, self.offset) = (body.rest, container.offset);
        self.budget.credit(self.input);
        Ok(())
    }

    /// Decompresses until a whole record is ready, or else the input is used up.
    pub fn has_record(&mut self) -> ReadResult<bool> {
        loop {
            let mut ready = ByteCursor::new(&self.buffer[self.start..self.end], self.offset);
            match Record::read(&mut ready) {
                Ok(_) => return Ok(true),
                Err(error) if !error.is_cut_short() => return Err(error),
                Err(_) => {}
            }
            if !self.refill()? {
                return Ok(false);
            }
        }
    }

    /// The record that [`Self::has_record`] found.
    pub fn take_record(&mut self) -> ReadResult<Record<'_>> {
        let record =
            Record::read(&mut ByteCursor::new(&self.buffer[self.start..self.end], self.offset))?;
        self.start += record.bytes.len();
        Ok(Record { was_compressed: true, ..record })
    }

    /// Checks that the stream did not stop inside a record.
    pub fn finish(&self) -> ReadResult<()> {
        match self.start == self.end {
            true => Ok(()),
            false => Err(Malformed::cut_short("a compressed record", self.offset)),
        }
    }

    /// Decompresses more input. Returns whether that made any progress.
    fn refill(&mut self) -> ReadResult<bool> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if self.end == BUFFER_SIZE {
            return Err(fault(self.offset, "holds a record over the limit of 256 KiB"));
        }
        let status = (self.decoder.run_on_buffers(self.input, &mut self.buffer[self.end..]))
            .map_err(|_| fault(self.offset, NOT_ZSTD))?;
        self.input = &self.input[status.bytes_read..];
        self.end += status.bytes_written;
        self.budget.spend(status.bytes_written, self.offset)?;
        Ok(status.bytes_read + status.bytes_written > 0)
    }
}

fn fault(offset: u64, fault: &'static str) -> Malformed {
    Malformed { field: "compressed data", offset, fault }
}

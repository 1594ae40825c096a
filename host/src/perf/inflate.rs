//! The zstd stream that runs through a file's compressed records.

use zstd::stream::raw::{Decoder, Operation};

use super::Record;
use super::cursor::{Cursor, Malformed, Parsed};
use super::layout::record;

/// The stream may grow to `FREE_BYTES` plus `MAX_RATIO` times its compressed size.
const FREE_BYTES: u64 = 16 << 20;
const MAX_RATIO: u64 = 1024;
/// Holds the largest record that the kernel writes, several times over.
const BUFFER_SIZE: usize = 256 << 10;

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
    allowance: u64,
}

impl<'a> Inflater<'a> {
    pub fn new(offset: u64) -> Parsed<Self> {
        Ok(Self {
            decoder: Decoder::new().map_err(|_| fault(offset, "needs more memory"))?,
            input: &[],
            offset,
            buffer: vec![0; BUFFER_SIZE].into(),
            start: 0,
            end: 0,
            allowance: FREE_BYTES,
        })
    }

    /// Continues the stream with a `COMPRESSED` or `COMPRESSED2` record.
    pub fn feed(&mut self, container: &Record<'a>) -> Parsed<()> {
        let mut body = container.body();
        if container.kind == record::COMPRESSED2 {
            let size = body.u64("compressed2.data_size")?;
            body = body.part(size, "compressed2.data")?;
        }
        (self.input, self.offset) = (body.rest, container.offset);
        self.allowance += MAX_RATIO * self.input.len() as u64;
        Ok(())
    }

    /// Decompresses until a whole record is ready, or else the input is used up.
    pub fn has_record(&mut self) -> Parsed<bool> {
        loop {
            match Record::read(&mut Cursor::new(&self.buffer[self.start..self.end], self.offset)) {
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
    pub fn take_record(&mut self) -> Parsed<Record<'_>> {
        let record =
            Record::read(&mut Cursor::new(&self.buffer[self.start..self.end], self.offset))?;
        self.start += record.bytes.len();
        Ok(Record { was_compressed: true, ..record })
    }

    /// Checks that the stream did not stop inside a record.
    pub fn finish(&self) -> Parsed<()> {
        match self.start == self.end {
            true => Ok(()),
            false => Err(Malformed::cut_short("a compressed record", self.offset)),
        }
    }

    /// Whether the decoder got any further.
    fn refill(&mut self) -> Parsed<bool> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if self.end == BUFFER_SIZE {
            return Err(fault(self.offset, "holds a record over the limit of 256 KiB"));
        }
        let status = (self.decoder.run_on_buffers(self.input, &mut self.buffer[self.end..]))
            .map_err(|_| fault(self.offset, "is not valid zstd"))?;
        self.input = &self.input[status.bytes_read..];
        self.end += status.bytes_written;
        self.allowance = (self.allowance.checked_sub(status.bytes_written as u64))
            .ok_or(fault(self.offset, "expands past the limit of 1024 times its size"))?;
        Ok(status.bytes_read + status.bytes_written > 0)
    }
}

fn fault(offset: u64, fault: &'static str) -> Malformed {
    Malformed { field: "compressed data", offset, fault }
}

//! Walks the records of a file.

use super::cursor::{ByteCursor, Malformed, ReadResult};
use super::inflate::Inflater;
use super::layout::{FileSection, record};
use super::{MappedFile, Record};

/// After reading this many bytes, the pages already read are dropped from memory.
const RELEASE_STEP: u64 = 16 << 20;
/// How far before a faulting address the kernel may map pages too. Those must be dropped again.
const FAULT_REACH: u64 = 2 << 20;
/// How much is read ahead after a larger payload. Left alone, the kernel would read the megabytes
/// of trace around the next record, and a file larger than memory would be read twice.
const READ_AHEAD: usize = 64 << 10;
/// How perf's own messages start. `perf record -o - &> file` leaves them among the records.
const PERF_MESSAGE: &[u8] = b"[ perf record: ";

/// The records in file order. A compressed record is followed by those that it holds.
///
/// This is not an `Iterator`, because a decompressed record lasts only until the next is read.
pub struct Records<'a> {
    file: &'a MappedFile,
    data: ByteCursor<'a>,
    /// The file's index of AUXTRACE records, in file order. Reading resumes at one of them after
    /// damage.
    index: &'a [FileSection],
    released: u64,
    inflation: Inflation<'a>,
    /// Damage to report after the current record has been returned.
    pending: Option<Malformed>,
}

enum Inflation<'a> {
    NotNeededYet,
    Running(Box<Inflater<'a>>),
    /// The stream is damaged or over.
    Stopped,
}

impl<'a> Records<'a> {
    pub(super) fn new(
        file: &'a MappedFile,
        data: ByteCursor<'a>,
        index: &'a [FileSection],
    ) -> Self {
        let released = data.offset;
        Self { file, data, index, released, inflation: Inflation::NotNeededYet, pending: None }
    }

    /// The next record, or an error for a damaged one. Reading goes on after an error: for example,
    /// the uncompressed records after a broken zstd stream are still returned.
    #[inline]
    pub fn next_record(&mut self) -> Option<Result<Record<'_>, Malformed>> {
        if let Some(damage) = self.pending.take() {
            return Some(Err(damage));
        }
        match self.has_inflated_record() {
            Err(damage) => Some(Err(damage)),
            Ok(true) => match &mut self.inflation {
                Inflation::Running(inflater) => Some(inflater.take_record()),
                _ => None,
            },
            Ok(false) => {
                let record = self.next_stored()?;
                if let Ok(record) = &record
                    && matches!(record.kind, record::COMPRESSED | record::COMPRESSED2)
                    && let Err(damage) = self.inflate(record)
                {
                    (self.inflation, self.pending) = (Inflation::Stopped, Some(damage));
                }
                Some(record)
            }
        }
    }

    /// The next record as it is stored, without looking into compressed ones.
    #[inline]
    pub(super) fn next_stored(&mut self) -> Option<ReadResult<Record<'a>>> {
        while self.data.rest.starts_with(PERF_MESSAGE) {
            let line = self.data.rest.split_inclusive(|&byte| byte == b'\n').next()?;
            self.data.skip(line.len() as u64);
        }
        if self.data.rest.is_empty() {
            return None;
        }
        if self.data.offset - self.released >= RELEASE_STEP {
            self.file.release(&self.file[self.released as usize..self.data.offset as usize]);
            self.released = self.data.offset - FAULT_REACH;
        }
        Some(self.read_stored().inspect_err(|_| _ = self.skip_to_indexed_record()))
    }

    /// Skips to the next indexed record, or to the end if there is none. Returns the skipped bytes.
    fn skip_to_indexed_record(&mut self) -> &'a [u8] {
        let here = self.data.offset;
        let passed = self.index.iter().take_while(|next| next.offset.get() <= here).count();
        self.index = &self.index[passed..];
        self.data.skip(self.index.first().map_or(u64::MAX, |next| next.offset.get() - here))
    }

    #[inline]
    fn read_stored(&mut self) -> ReadResult<Record<'a>> {
        let record = Record::read(&mut self.data)?;
        let payload = self.data.bytes(record.payload_size()?, "a record's payload");
        let payload = payload.unwrap_or_else(|damage| {
            self.pending = Some(damage);
            self.skip_to_indexed_record()
        });
        if payload.len() > READ_AHEAD {
            self.file.prefetch({ self.data }.skip(READ_AHEAD as u64));
        }
        Ok(Record { payload, ..record })
    }

    #[inline]
    fn has_inflated_record(&mut self) -> ReadResult<bool> {
        let Inflation::Running(inflater) = &mut self.inflation else { return Ok(false) };
        let ready = match inflater.has_record() {
            Ok(false) if self.data.rest.is_empty() => inflater.finish().map(|()| false),
            ready => ready,
        };
        ready.inspect_err(|_| self.inflation = Inflation::Stopped)
    }

    fn inflate(&mut self, container: &Record<'a>) -> ReadResult<()> {
        if let Inflation::NotNeededYet = self.inflation {
            self.inflation = Inflation::Running(Box::new(Inflater::new(container.offset)?));
        }
        match &mut self.inflation {
            Inflation::Running(inflater) => inflater.feed(container),
            _ => Ok(()),
        }
    }
}

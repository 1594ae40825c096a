//! Keeps track of a perf.data's trace bytes. They stay in the file where possible, and are
//! otherwise copied to a temporary one.

use crate::Result;
use crate::perf::{DecompressionBudget, Malformed, MappedFile, PayloadInflater, Record};
use crate::spill::SpillFile;
use crate::trace::{BackingFile, StoredBytes};

/// The temporary file of copies, which is the only other file of a capture from perf.
const COPIES: BackingFile = BackingFile::File(0);
/// How many trace bytes are in memory at a time, in the rare cases where they must be read.
const STEP: usize = 4 << 20;

pub(crate) struct TraceStore<'a> {
    perf_data: &'a MappedFile,
    copies: SpillFile,
    budget: DecompressionBudget,
}

impl<'a> TraceStore<'a> {
    pub fn new(perf_data: &'a MappedFile) -> Self {
        Self { perf_data, copies: SpillFile::default(), budget: DecompressionBudget::default() }
    }

    /// Keeps `bytes`, which are part of `record` or its payload.
    pub fn keep(&mut self, record: &Record<'_>, bytes: &[u8]) -> Result<StoredBytes> {
        if record.was_compressed {
            let start = self.copies.position();
            self.copies.append(bytes)?;
            return Ok(self.copied_since(start, record.offset));
        }
        let start = self.perf_data.offset_of(bytes).unwrap_or(0);
        Ok(StoredBytes::new(BackingFile::PerfData, start, bytes.len()))
    }

    /// Keeps the trace of an AUXTRACE record, as far as it can be read.
    pub fn payload(
        &mut self,
        record: &Record<'_>,
        may_be_compressed: bool,
    ) -> Result<(StoredBytes, Option<Malformed>)> {
        let start = self.copies.position();
        let inflater = may_be_compressed.then(|| PayloadInflater::new(record, &mut self.budget));
        let Some(mut inflater) = inflater.flatten() else {
            return Ok((self.keep(record, record.payload)?, None));
        };
        let damage = loop {
            match inflater.next_bytes() {
                Ok(bytes @ [_, ..]) => self.copies.append(bytes)?,
                end => break end.err(),
            }
        };
        Ok((self.copied_since(start, record.offset), damage))
    }

    /// `parts` as one run of bytes. There must be at least one.
    pub fn join(
        &mut self,
        parts: impl ExactSizeIterator<Item = StoredBytes>,
    ) -> Result<StoredBytes> {
        let mut parts = parts.peekable();
        let first = *parts.peek().expect("there is a part");
        if parts.len() == 1 {
            return Ok(first);
        }
        let start = self.copies.position();
        for part in parts {
            let copies = self.map_for(part)?;
            let file = copies.as_ref().unwrap_or(self.perf_data);
            for step in part.of(file).chunks(STEP) {
                self.copies.append(step)?;
                file.release(step);
            }
        }
        Ok(self.copied_since(start, first.file_offset))
    }

    pub fn are_equal(&mut self, left: StoredBytes, right: StoredBytes) -> Result<bool> {
        if left.len != right.len || left.len == 0 {
            return Ok(left.len == right.len);
        }
        let copies = [self.map_for(left)?, self.map_for(right)?];
        let files = copies.each_ref().map(|copies| copies.as_ref().unwrap_or(self.perf_data));
        let mut steps = left.of(files[0]).chunks(STEP).zip(right.of(files[1]).chunks(STEP));
        Ok(steps.all(|(left, right)| {
            let are_equal = left == right;
            files[0].release(left);
            files[1].release(right);
            are_equal
        }))
    }

    /// A copy of a short run of bytes.
    pub fn read(&mut self, bytes: StoredBytes) -> Result<Vec<u8>> {
        let copies = self.map_for(bytes)?;
        let file = copies.as_ref().unwrap_or(self.perf_data);
        let copy = bytes.of(file).to_vec();
        file.release(bytes.of(file));
        Ok(copy)
    }

    /// The files that the capture must keep mapped besides the perf.data.
    pub fn into_files(mut self) -> Result<Vec<MappedFile>> {
        (self.copies.position() > 0).then(|| self.copies.map()).into_iter().collect()
    }

    /// The map that holds `bytes`, unless that is the perf.data's.
    fn map_for(&mut self, bytes: StoredBytes) -> Result<Option<MappedFile>> {
        (bytes.source == COPIES).then(|| self.copies.map()).transpose()
    }

    fn copied_since(&self, start: usize, file_offset: u64) -> StoredBytes {
        StoredBytes { source: COPIES, start, len: self.copies.position() - start, file_offset }
    }
}

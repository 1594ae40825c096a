//! Reads one column from a batch of records.

use std::cell::OnceCell;
use std::hint::select_unpredictable;

use hwtrace_plugin_api::{Clock, ColumnBuffer};

use crate::cpu::CpuKind;
use crate::data_source::DataSourceCache;
use crate::layout::{BLOCK, Field};
use crate::record::Record;
use crate::scan::{RecordRef, Scanner};

/// The offset of the last word that lies within a block.
const LAST_WORD: usize = BLOCK - 8;

/// The first block of each of `rows`, if they are a block apart. Reading from those needs no check of bounds.
pub fn blocks_of<'a>(data: &'a [u8], rows: &[RecordRef]) -> Option<&'a [[u8; BLOCK]]> {
    let first = rows.first()?.start;
    let gaps = rows
        .iter()
        .enumerate()
        .fold(0, |gaps, (index, row)| gaps | row.start ^ (first + index * BLOCK));
    data[first..].as_chunks().0.get(..rows.len()).filter(|_| gaps == 0)
}

/// Records from one chunk, with everything that a column needs to read them.
pub struct RecordBatch<'a, 'k> {
    pub scanner: &'a Scanner,
    pub data: &'a [u8],
    pub rows: &'a [RecordRef],
    /// The same records, if they are a block apart. See [`blocks_of`].
    pub blocks: Option<&'a [[u8; BLOCK]]>,
    pub cpu: Option<u64>,
    pub kind: &'k CpuKind,
    /// It serves all the batches of a chunk.
    pub sources: &'a OnceCell<DataSourceCache<'k>>,
    pub clock: Clock,
}

impl RecordBatch<'_, '_> {
    #[inline]
    pub fn fill(&self, buffer: &mut ColumnBuffer, read: impl Fn(Record<'_>) -> Option<u64>) {
        let Self { scanner, data, rows, .. } = *self;
        buffer.fill(rows, |&row| read(scanner.record(data, row)));
    }

    /// Fills a column that is computed from one field. It is absent in records that lack the field.
    #[inline]
    pub fn convert(
        &self,
        buffer: &mut ColumnBuffer,
        field: Field,
        convert: impl Fn(u64) -> Option<u64>,
    ) {
        let data = self.data;
        match (self.scanner.shared_slot(field), self.blocks) {
            (Some(slot), _) if slot.mask == 0 => buffer.fill(self.rows, |_| None),
            (Some(slot), Some(blocks)) if slot.offset as usize <= LAST_WORD => {
                let at = slot.offset as usize;
                let word = |block: &[u8; BLOCK]| {
                    u64::from_le_bytes(block[at..at + 8].try_into().expect("eight bytes"))
                };
                buffer.fill(blocks, |block| convert(word(block) & slot.mask));
            }
            (Some(slot), _) => buffer.fill(self.rows, |row| convert(slot.read(data, row.start))),
            (None, _) => self.fill(buffer, |record| {
                select_unpredictable(record.has(field), convert(record.bits(field)), None)
            }),
        }
    }
}

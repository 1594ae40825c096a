//! Reads one column from a batch of records.

use std::hint::select_unpredictable;

use hwtrace_plugin_api::{Clock, ColumnBuffer};

use crate::cpu::CpuKind;
use crate::layout::Field;
use crate::record::Record;
use crate::scan::{RecordRef, Scanner};

/// Records from one chunk, with everything that a column needs to read them.
pub struct RecordBatch<'a> {
    pub scanner: &'a Scanner,
    pub data: &'a [u8],
    pub rows: &'a [RecordRef],
    pub cpu: Option<u64>,
    pub kind: &'a CpuKind,
    pub clock: Clock,
}

impl RecordBatch<'_> {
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
        match self.scanner.shared_slot(field) {
            Some(slot) if slot.mask == 0 => buffer.fill(self.rows, |_| None),
            Some(slot) => buffer.fill(self.rows, |row| convert(slot.read(data, row.start))),
            None => self.fill(buffer, |record| {
                select_unpredictable(record.has(field), convert(record.bits(field)), None)
            }),
        }
    }
}

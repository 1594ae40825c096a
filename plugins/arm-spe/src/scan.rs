//! Finding the records of a chunk.

use std::ops::Range;

use crate::layout::{Field, FieldSlot, MAX_LAYOUT_LEN, ParsedRecord, RecordLayout};
use crate::packet::{PacketKind, packets};
use crate::record::Record;

/// How many layouts are kept. A batch ends early when it needs more.
const MAX_LAYOUTS: usize = 64;

/// The position and layout of a record whose fields have not been read yet.
#[derive(Clone, Copy)]
pub struct RecordRef {
    pub start: usize,
    layout: u8,
}

/// Bytes that did not decode to a record.
#[derive(Debug)]
pub struct SkippedBytes {
    pub bytes: Range<usize>,
    /// The chunk ended inside the record.
    pub truncated: bool,
    /// The next skipped bytes are the rest of the same record, so the two count as one problem.
    pub continued: bool,
}

pub struct Scanner {
    layouts: Vec<RecordLayout>,
    /// The predicted layout for each [`hint`]. A table look-up avoids a branch that the CPU would
    /// mispredict.
    hints: [u8; 256],
    /// The offset of the operation packet in the last record that was not predicted, and that
    /// record's length. The following records are assumed to share both.
    operation_offset: usize,
    stride: usize,
}

/// Hashes a record's operation packet, which is assumed to be at `offset`, to one byte.
#[inline]
fn hint(window: &[u8; MAX_LAYOUT_LEN], offset: usize) -> usize {
    usize::from(window[offset % MAX_LAYOUT_LEN] ^ window[(offset + 1) % MAX_LAYOUT_LEN] << 2)
}

impl Scanner {
    pub fn new() -> Self {
        Self { layouts: Vec::new(), hints: [0; 256], operation_offset: 0, stride: 0 }
    }

    /// Replaces `rows` with up to `limit` records from the front of `range`, and advances it.
    /// Stops early at a loss.
    pub fn scan(
        &mut self,
        data: &[u8],
        range: &mut Range<usize>,
        limit: usize,
        rows: &mut Vec<RecordRef>,
    ) -> Option<SkippedBytes> {
        rows.clear();
        if self.layouts.len() == MAX_LAYOUTS {
            self.layouts.clear();
        }
        while self.layouts.len() < MAX_LAYOUTS {
            range.start = self.scan_predicted(data, range.clone(), limit, rows);
            // Zeros at the very start may be the payload of a record that began earlier.
            if range.start > 0 {
                let rest = data.get(range.clone()).unwrap_or_default();
                range.start += rest.iter().take_while(|&&byte| byte == 0).count();
            }
            if range.start >= range.end || rows.len() == limit {
                break;
            }
            let start = range.start;
            let layout = match self.find_layout(data, start) {
                Ok(layout) => layout,
                Err(parsed) => return skip(data, range, &parsed),
            };
            rows.push(RecordRef { start, layout });
            range.start += self.layouts[usize::from(layout)].len;
        }
        None
    }

    /// Appends records for as long as their layouts are predicted correctly. Returns where it
    /// stopped.
    fn scan_predicted(
        &self,
        data: &[u8],
        range: Range<usize>,
        limit: usize,
        rows: &mut Vec<RecordRef>,
    ) -> usize {
        let mut start = range.start;
        while start < range.end
            && rows.len() < limit
            && let Some(window) = data[start..].first_chunk()
            && let index = self.hints[hint(window, self.operation_offset)]
            && let Some(layout) = self.layouts.get(usize::from(index))
            // The three conditions are tested as one, and `start` advances by the stride, so that
            // the next record's address does not wait for this layout's length to load.
            && layout.differs(window) | u64::from(!layout.reusable)
                | (layout.len ^ self.stride) as u64
                == 0
        {
            rows.push(RecordRef { start, layout: index });
            start += self.stride;
        }
        start
    }

    /// The index of the layout of the record at `start`, which is parsed if it is new.
    fn find_layout(&mut self, data: &[u8], start: usize) -> Result<u8, Box<ParsedRecord>> {
        let rest = &data[start..];
        let mut padded = [0; MAX_LAYOUT_LEN];
        let window = rest.first_chunk().unwrap_or_else(|| {
            padded[..rest.len()].copy_from_slice(rest);
            &padded
        });
        let fits = |layout: &RecordLayout| {
            layout.reusable && layout.len <= rest.len() && layout.differs(window) == 0
        };
        let hinted = usize::from(self.hints[hint(window, self.operation_offset)]);
        let hinted = self.layouts.get(hinted).is_some_and(fits).then_some(hinted);
        let index = match hinted.or_else(|| self.layouts.iter().position(fits)) {
            Some(index) => index,
            None => {
                let mut parsed = RecordLayout::parse(data, start);
                if !is_record(&parsed, start) {
                    return Err(Box::new(parsed));
                }
                parsed.layout.reusable &= parsed.layout.has(Field::Pc);
                parsed.layout.absorb_padding(rest);
                self.layouts.push(parsed.layout);
                self.layouts.len() - 1
            }
        };
        let layout = &self.layouts[index];
        self.operation_offset = layout.slot(Field::Operation).offset as usize;
        self.stride = layout.len;
        self.hints[hint(window, self.operation_offset)] = index as u8;
        Ok(index as u8)
    }

    /// Where `field` is, if that is the same in every row of the last scan.
    pub fn shared_slot(&self, field: Field) -> Option<FieldSlot> {
        let slot = self.layouts.first()?.slot(field);
        self.layouts.iter().all(|layout| layout.slot(field) == slot).then_some(slot)
    }

    /// Reads a row of the last scan.
    #[inline]
    pub fn record<'a>(&'a self, data: &'a [u8], row: RecordRef) -> Record<'a> {
        Record::new(data, row.start, &self.layouts[usize::from(row.layout)])
    }
}

/// Every record has a PC, except one that began before its chunk did.
fn is_record(parsed: &ParsedRecord, start: usize) -> bool {
    let has = |field| parsed.layout.has(field);
    let whole = has(Field::Pc) || start == 0 && has(Field::Operation);
    whole && parsed.last.is_some() && !parsed.damaged
}

/// Advances `range` past bytes that are not a record. Returns them, unless they are only padding.
fn skip(data: &[u8], range: &mut Range<usize>, parsed: &ParsedRecord) -> Option<SkippedBytes> {
    let record_at = |at| is_record(&RecordLayout::parse(data, at), at);
    let restart = parsed.restart.filter(|&at| record_at(at));
    let bytes = range.start..restart.unwrap_or(range.start + parsed.layout.len);
    range.start = bytes.end;
    // After a bad header, payload bytes are parsed as packets, and a byte of 1 looks like an End.
    let continued = restart.is_none() && parsed.last == Some(PacketKind::End) && {
        let next = RecordLayout::parse(data, bytes.end);
        next.last.is_some() && !next.layout.has(Field::Pc)
    };
    let truncated = parsed.last.is_none();
    let padding = truncated && !parsed.damaged && is_padding(data, bytes.start);
    (!padding).then_some(SkippedBytes { bytes, truncated, continued })
}

fn is_padding(data: &[u8], start: usize) -> bool {
    packets(data, start)
        .all(|(_, packet)| matches!(packet.kind, PacketKind::Padding | PacketKind::Alignment))
}

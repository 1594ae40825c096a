//! Finding the records of a chunk.

use std::ops::Range;

use crate::layout::{Field, Layout, Parsed, Slot, WINDOW};
use crate::packet::{Kind, packets};
use crate::record::Record;

/// How many layouts are kept. A batch ends early when it needs more.
const MAX_LAYOUTS: usize = 64;

/// A record that was found, but not read.
#[derive(Clone, Copy)]
pub struct Row {
    pub start: usize,
    layout: u8,
}

/// Bytes that gave no record.
#[derive(Debug)]
pub struct Loss {
    pub bytes: Range<usize>,
    /// The chunk ended inside the record.
    pub cut: bool,
    /// The next loss is the rest of the same record.
    pub continued: bool,
}

pub struct Scanner {
    layouts: Vec<Layout>,
    /// The likely layout for each [`hint`]. A guess that needs no branch keeps the pipeline full.
    hints: [u8; 256],
    /// Where the last record that was not guessed has its operation packet, and its length.
    operation_offset: usize,
    stride: usize,
}

/// A record's operation packet in one byte, if it is at `offset`.
#[inline]
fn hint(window: &[u8; WINDOW], offset: usize) -> usize {
    usize::from(window[offset % WINDOW] ^ window[(offset + 1) % WINDOW] << 2)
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
        rows: &mut Vec<Row>,
    ) -> Option<Loss> {
        rows.clear();
        if self.layouts.len() == MAX_LAYOUTS {
            self.layouts.clear();
        }
        while self.layouts.len() < MAX_LAYOUTS {
            range.start = self.guess_run(data, range.clone(), limit, rows);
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
            rows.push(Row { start, layout });
            range.start += self.layouts[usize::from(layout)].len;
        }
        None
    }

    /// Takes records while their hints are right. Returns where it stopped.
    fn guess_run(
        &self,
        data: &[u8],
        range: Range<usize>,
        limit: usize,
        rows: &mut Vec<Row>,
    ) -> usize {
        let mut start = range.start;
        while start < range.end
            && rows.len() < limit
            && let Some(window) = data[start..].first_chunk()
            && let index = self.hints[hint(window, self.operation_offset)]
            && let Some(layout) = self.layouts.get(usize::from(index))
            // One test for all three, or the next offset would wait for this layout's length.
            && usize::from(layout.differs(window) | u8::from(!layout.reusable))
                | (layout.len ^ self.stride)
                == 0
        {
            rows.push(Row { start, layout: index });
            start += self.stride;
        }
        start
    }

    /// The index of the layout of the record at `start`, which is parsed if it is new.
    fn find_layout(&mut self, data: &[u8], start: usize) -> Result<u8, Box<Parsed>> {
        let rest = &data[start..];
        let mut padded = [0; WINDOW];
        let window = rest.first_chunk().unwrap_or_else(|| {
            padded[..rest.len()].copy_from_slice(rest);
            &padded
        });
        let fits = |layout: &Layout| {
            layout.reusable && layout.len <= rest.len() && layout.differs(window) == 0
        };
        let hinted = usize::from(self.hints[hint(window, self.operation_offset)]);
        let hinted = self.layouts.get(hinted).is_some_and(fits).then_some(hinted);
        let index = match hinted.or_else(|| self.layouts.iter().position(fits)) {
            Some(index) => index,
            None => {
                let mut parsed = Layout::parse(data, start);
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
    pub fn shared_slot(&self, field: Field) -> Option<Slot> {
        let slot = self.layouts.first()?.slot(field);
        self.layouts.iter().all(|layout| layout.slot(field) == slot).then_some(slot)
    }

    /// Reads a row of the last scan.
    #[inline]
    pub fn record<'a>(&'a self, data: &'a [u8], row: Row) -> Record<'a> {
        Record::new(data, row.start, &self.layouts[usize::from(row.layout)])
    }
}

/// Every record has a PC, except one that began before its chunk did.
fn is_record(parsed: &Parsed, start: usize) -> bool {
    let has = |field| parsed.layout.has(field);
    let whole = has(Field::Pc) || start == 0 && has(Field::Operation);
    whole && parsed.last.is_some() && !parsed.damaged
}

/// Advances `range` past what `parsed` found to be no record. Padding alone is no loss.
fn skip(data: &[u8], range: &mut Range<usize>, parsed: &Parsed) -> Option<Loss> {
    let record_at = |at| is_record(&Layout::parse(data, at), at);
    let restart = parsed.restart.filter(|&at| record_at(at));
    let bytes = range.start..restart.unwrap_or(range.start + parsed.layout.len);
    range.start = bytes.end;
    // After a bad header, payload is framed as packets, and a byte of 1 passes for an End.
    let continued = restart.is_none() && parsed.last == Some(Kind::End) && {
        let next = Layout::parse(data, bytes.end);
        next.last.is_some() && !next.layout.has(Field::Pc)
    };
    let cut = parsed.last.is_none();
    let padding = cut && !parsed.damaged && is_padding(data, bytes.start);
    (!padding).then_some(Loss { bytes, cut, continued })
}

fn is_padding(data: &[u8], start: usize) -> bool {
    packets(data, start).all(|(_, packet)| matches!(packet.kind, Kind::Padding | Kind::Alignment))
}

//! Buffers that turn a decoder's records and packets into batches.

use std::ops::Range;

use crate::{Packet, Packets, Request, Rows, Sink, Slice, Str, Values};

/// One column's values, while a batch is built.
#[derive(Default)]
pub struct ColumnBuffer {
    values: Vec<u64>,
    present: Vec<u8>,
    /// The rows that are being added. Any after them are left from an earlier batch.
    rows: Range<usize>,
    /// The rows' texts, if this is a text column.
    texts: Option<Vec<u8>>,
}

impl ColumnBuffer {
    /// Sets the new rows to `field` of each record.
    #[inline]
    pub fn fill<R>(&mut self, records: &[R], field: impl Fn(&R) -> Option<u64>) {
        self.rows.end = self.rows.start + records.len();
        let rows = self.rows.clone();
        if self.values.len() < rows.end {
            self.values.resize(rows.end, 0);
            self.present.resize(rows.end, 0);
        }
        let cells = self.values[rows.clone()].iter_mut().zip(&mut self.present[rows]);
        for (record, (value, present)) in records.iter().zip(cells) {
            let field = field(record);
            (*value, *present) = (field.unwrap_or(0), field.is_some().into());
        }
    }

    /// As [`fill`](Self::fill), for a [`TEXT`](crate::ColumnType::TEXT) column.
    pub fn fill_text<R>(&mut self, records: &[R], field: impl Fn(&R) -> &str) {
        self.fill(records, |record| Some(field(record).len() as u64));
        let texts = self.texts.get_or_insert_default();
        if self.rows.start == 0 {
            texts.clear();
        }
        records.iter().for_each(|record| texts.extend_from_slice(field(record).as_bytes()));
    }

    /// Gives the value 0 to the new rows that have none.
    pub fn default_to_zero(&mut self) {
        self.present[self.rows.clone()].fill(1);
    }
}

/// Turns records into the columns that the host asked for, and computes no others.
pub struct RowWriter<'a> {
    wanted: &'a [u32],
    buffers: Vec<ColumnBuffer>,
    /// How many rows wait to be flushed.
    len: usize,
}

impl<'a> RowWriter<'a> {
    pub fn new(request: &Request<'a>) -> Self {
        let wanted = request.columns.as_slice();
        Self { wanted, buffers: wanted.iter().map(|_| ColumnBuffer::default()).collect(), len: 0 }
    }

    /// Passes `len` rows of a chunk. `fill` gets each wanted column's index and its buffer.
    pub fn write(
        &mut self,
        sink: &mut Sink<'_>,
        chunk: usize,
        len: usize,
        fill: impl FnMut(usize, &mut ColumnBuffer),
    ) {
        self.append(len, fill);
        self.flush(sink, chunk);
    }

    /// As [`write`](Self::write), but keeps the rows until a [`flush`](Self::flush). Adding a few
    /// hundred at a time keeps their records in the first-level cache from column to column.
    pub fn append(&mut self, len: usize, mut fill: impl FnMut(usize, &mut ColumnBuffer)) {
        if len == 0 {
            return;
        }
        for (&column, buffer) in self.wanted.iter().zip(&mut self.buffers) {
            buffer.rows = self.len..self.len;
            fill(column as usize, buffer);
        }
        self.len += len;
    }

    /// Passes the waiting rows, which all come from `chunk`.
    pub fn flush(&mut self, sink: &mut Sink<'_>, chunk: usize) {
        let len = std::mem::take(&mut self.len);
        if len == 0 {
            return;
        }
        let columns: Vec<_> = (self.buffers.iter())
            .map(|buffer| Values {
                values: Slice::new(&buffer.values[..buffer.rows.end]),
                present: Slice::new(
                    buffer.texts.as_deref().unwrap_or(&buffer.present[..buffer.rows.end]),
                ),
            })
            .collect();
        sink.rows(&Rows { chunk: chunk as u64, len: len as u64, columns: Slice::new(&columns) });
    }
}

/// Collects the lines of a packet listing.
#[derive(Default)]
pub struct PacketWriter {
    packets: Vec<Packet>,
    bytes: Vec<u8>,
    text: String,
}

impl PacketWriter {
    /// Adds the packet at `offset` in its chunk. `describe` appends its meaning, on one line.
    #[inline]
    pub fn push(&mut self, offset: usize, bytes: &[u8], describe: impl FnOnce(&mut String)) {
        let start = self.text.len();
        describe(&mut self.text);
        self.bytes.extend_from_slice(bytes);
        let (bytes_len, text_len) = (bytes.len() as u32, (self.text.len() - start) as u32);
        self.packets.push(Packet { offset: offset as u64, bytes_len, text_len });
    }

    /// How many packets wait to be flushed.
    pub fn pending(&self) -> usize {
        self.packets.len()
    }

    /// Passes the waiting packets, which all come from `chunk`.
    pub fn flush(&mut self, sink: &mut Sink<'_>, chunk: usize) {
        if self.packets.is_empty() {
            return;
        }
        let (packets, bytes) = (Slice::new(&self.packets), Slice::new(&self.bytes));
        sink.packets(&Packets { chunk: chunk as u64, packets, bytes, text: Str::new(&self.text) });
        self.packets.clear();
        self.bytes.clear();
        self.text.clear();
    }
}

/// All 16 hexadecimal digits of `number`, for listings too long to make with `write!`.
#[inline]
pub const fn hex_digits(number: u64) -> [u8; 16] {
    /// Spreads 32 bits into eight bytes, and makes a digit of each at once.
    const fn eight_digits(half: u64) -> u128 {
        let spread = (half << 16 | half) & 0x0000_ffff_0000_ffff;
        let spread = (spread << 8 | spread) & 0x00ff_00ff_00ff_00ff;
        let nibbles = (spread << 4 | spread) & 0x0f0f_0f0f_0f0f_0f0f;
        let letters = (nibbles + 0x0606_0606_0606_0606) >> 4 & 0x0101_0101_0101_0101;
        (nibbles + 0x3030_3030_3030_3030 + letters * (b'a' - b'9' - 1) as u64) as u128
    }
    (eight_digits(number >> 32) << 64 | eight_digits(number & 0xffff_ffff)).to_be_bytes()
}

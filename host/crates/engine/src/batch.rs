//! Decoded trace, checked and owned by the host.

use std::borrow::Cow;

use hwtrace_capture::text::is_plain;
use hwtrace_plugin_api::{ContextId, NO_TIME, Packet, Unit};

use crate::collections::indices_of;
use crate::flow::Flow;

/// Consecutive items of one source. Only the field for the requested stream holds any.
#[derive(Default)]
pub struct Batch {
    /// An index into the schema's sources.
    pub source: usize,
    /// The unit that it is from.
    pub unit: Unit,
    pub flow: Flow,
    pub rows: Rows,
    pub listing: PacketListing,
}

impl Batch {
    /// How many flow items, rows or packets it holds.
    pub fn len(&self) -> usize {
        self.flow.len() + self.rows.len + self.listing.packets.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The time of an item, if times were asked for.
    #[inline]
    pub fn time(&self, item: usize) -> u64 {
        match item < self.flow.len() {
            true => self.flow.time(item),
            false => self.rows.times.get(item).copied().unwrap_or(NO_TIME),
        }
    }
}

/// The rows that pass the user's filters.
#[derive(Default)]
pub struct Rows {
    pub len: usize,
    /// One for each column of the table; empty unless asked for.
    pub columns: Vec<Cells>,
    /// Each row's own time, or else its chunk's. It is empty unless asked for.
    pub times: Vec<u64>,
    /// Empty unless asked for.
    pub contexts: Vec<ContextId>,
}

impl Rows {
    /// A row's value in a column that the table may lack, such as the one for a role.
    #[inline]
    pub fn get(&self, column: Option<usize>, row: usize) -> Option<u64> {
        self.columns[column?].get(row)
    }

    /// Empties the rows, to [`push`](Self::push) ones that have this many columns.
    pub fn reset(&mut self, columns: usize) {
        self.len = 0;
        self.contexts.clear();
        self.columns.resize_with(columns, Cells::default);
        for cells in &mut self.columns {
            cells.values.clear();
            cells.present.clear();
        }
    }

    #[inline]
    pub fn push<const N: usize>(&mut self, context: ContextId, row: [Option<u64>; N]) {
        self.len += 1;
        self.contexts.push(context);
        self.columns.iter_mut().zip(row).for_each(|(cells, value)| cells.push(value));
    }

    /// The rows for which `keep` is set, with only these `columns`.
    pub fn pick(&self, keep: &[bool], columns: &[usize]) -> Self {
        /// A vector that is empty, because nobody asked for it, stays empty.
        fn pick<T: Copy>(items: &[T], rows: &[u32]) -> Vec<T> {
            let rows = if items.is_empty() { &[] } else { rows };
            rows.iter().map(|&row| items[row as usize]).collect()
        }
        let rows = indices_of(keep.iter().copied());
        let cells = |(column, cells): (usize, &Cells)| {
            let rows = if columns.contains(&column) { &rows[..] } else { &[] };
            Cells { values: pick(&cells.values, rows), present: pick(&cells.present, rows) }
        };
        Self {
            len: rows.len(),
            columns: self.columns.iter().enumerate().map(cells).collect(),
            times: pick(&self.times, &rows),
            contexts: pick(&self.contexts, &rows),
        }
    }
}

/// One column of [`Rows`].
#[derive(Clone, Default)]
pub struct Cells {
    /// A value has no meaning where `present` is false.
    pub values: Vec<u64>,
    pub present: Vec<bool>,
}

impl Cells {
    /// Each row's value, or else `absent`.
    pub fn or(&self, absent: u64) -> Cow<'_, [u64]> {
        if self.present.iter().fold(true, |all, present| all & present) {
            return self.values.as_slice().into();
        }
        (0..self.values.len()).map(|row| self.get(row).unwrap_or(absent)).collect()
    }

    #[inline]
    pub fn push(&mut self, value: Option<u64>) {
        self.values.push(value.unwrap_or(0));
        self.present.push(value.is_some());
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<u64> {
        self.present[row].then(|| self.values[row])
    }
}

/// Packets from one chunk.
#[derive(Default)]
pub struct PacketListing {
    /// An index into the trace's chunks.
    pub chunk: usize,
    pub(crate) packets: Vec<Packet>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) text: Vec<u8>,
}

impl PacketListing {
    /// Whether the plugin's text for every packet is printable ASCII.
    pub fn is_plain_text(&self) -> bool {
        is_plain(&self.text)
    }

    /// Each packet's offset in the chunk, its bytes, and its meaning as the plugin wrote it.
    pub fn lines(&self) -> impl Iterator<Item = (u64, &[u8], &[u8])> {
        self.packets.iter().scan((&self.bytes[..], &self.text[..]), |(bytes, text), packet| {
            let own_bytes = bytes.split_off(..packet.bytes_len as usize)?;
            Some((packet.offset, own_bytes, text.split_off(..packet.text_len as usize)?))
        })
    }
}

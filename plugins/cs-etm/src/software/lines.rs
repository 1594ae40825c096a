//! Joins the characters that a program writes to each port into lines of text.
//!
//! Nothing in the trace says which writes are text, so a line counts as text if it looks like some.

use rustc_hash::FxHashMap;

use super::record::{Record, RecordKind};

/// A line ends if this many records pass with no write to its port.
pub const MAX_PAUSE: usize = 1024;
/// A line ends at the write that makes it this long.
const MAX_LINE_BYTES: usize = 4096;
const ESCAPE: u8 = 0x1b;

/// Records that have not yet been passed on, so that a later packet can still add to them.
#[derive(Default)]
pub struct RecentRecords {
    pub records: Vec<Record>,
    /// How many records came before the first of these.
    pub passed: usize,
}

impl RecentRecords {
    /// The number that the next record will have.
    pub fn end(&self) -> usize {
        self.passed + self.records.len()
    }

    /// A write can end one line and hold all of the next, and then has both.
    fn add_text(&mut self, number: usize, text: &str) {
        let text = text.trim_matches('\r');
        if text.is_empty() {
            return;
        }
        let own = &mut self.records[number - self.passed].text;
        *own =
            Some(own.take().map_or_else(|| text.into(), |first| format!("{first}\n{text}").into()));
    }
}

#[derive(Default)]
struct OpenLine {
    bytes: Vec<u8>,
    /// The number and the width of its last write.
    last_write: usize,
    bits: u8,
    /// Whether it is written one character to a wide word, which small numbers also look like.
    is_padded: bool,
}

impl OpenLine {
    /// Ends a line that has no newline, and so has to look more like text than one that does.
    fn close(&mut self, recent: &mut RecentRecords) {
        // One 16-bit number in eight looks like two characters.
        let least_len = if self.bits == 8 { 2 } else { 3 };
        if !self.is_padded
            && self.bytes.len() >= least_len
            && let Ok(text) = str::from_utf8(&self.bytes)
        {
            recent.add_text(self.last_write, text);
        }
        self.bytes.clear();
    }

    /// Adds the `text` of the newest record, which is `bits` wide.
    fn extend(&mut self, text: &[u8], bits: u8, recent: &mut RecentRecords) {
        let (number, is_padded) = (recent.end() - 1, 8 * text.len() < bits.into());
        // The last word of a packed line may be padded.
        let goes_on = is_padded == self.is_padded || (is_padded && bits == self.bits);
        if !goes_on || number - self.last_write > MAX_PAUSE {
            self.close(recent);
        }
        if self.bytes.is_empty() {
            self.is_padded = is_padded;
        }
        (self.last_write, self.bits) = (number, bits);
        for &byte in text {
            if byte != b'\n' {
                self.bytes.push(byte);
                continue;
            }
            let line = String::from_utf8_lossy(&self.bytes);
            recent.add_text(number, &line);
            self.bytes.clear();
        }
        if is_padded != self.is_padded || self.bytes.len() >= MAX_LINE_BYTES {
            self.close(recent);
        }
    }
}

/// The unfinished line of each master and port.
#[derive(Default)]
pub struct OpenLines(FxHashMap<(Option<u16>, u16), OpenLine>);

impl OpenLines {
    /// Follows the newest of the `recent` records. The last write of each line gets its text.
    #[inline]
    pub fn follow(&mut self, recent: &mut RecentRecords) {
        let Some(&Record { kind, master, port: Some(port), value, bits, is_marked, .. }) =
            recent.records.last()
        else {
            return;
        };
        // The cores that have an STM or an ITM store a string's first byte in a word's lowest.
        let bytes = value.to_le_bytes();
        let text = &bytes[..bytes.len() - value.leading_zeros() as usize / 8];
        let is_printable =
            |byte: &u8| !byte.is_ascii_control() || matches!(*byte, b'\t' | b'\n' | b'\r' | ESCAPE);
        let is_text =
            kind == RecordKind::Write && bits >= 8 && value != 0 && text.iter().all(is_printable);
        if is_text {
            self.0.entry((master, port)).or_default().extend(text, bits, recent);
        }
        if (!is_text || is_marked)
            && let Some(line) = self.0.get_mut(&(master, port))
        {
            line.close(recent);
        }
    }

    /// Ends the lines whose last writes come before the record with this `number`.
    pub fn close_before(&mut self, number: usize, recent: &mut RecentRecords) {
        let ended = self.0.extract_if(|_, line| line.last_write < number);
        ended.for_each(|(_, mut line)| line.close(recent));
    }
}

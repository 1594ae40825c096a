//! The entries of a procedure linkage table, as each instruction set's reader reports them.

use std::ops::Range;

use super::memory::{WORD_SIZE, words};

pub(crate) struct PltEntry {
    /// Where the entry is in its section.
    pub offsets: Range<u64>,
    /// The address of the GOT slot that it jumps through.
    pub slot: u64,
}

/// Reads a table of 32-bit instructions at `base`. `read` gets an address and the words from there
/// on. It returns how many of them belong together, and their GOT slot if they are an entry.
pub(super) fn scan_words(
    base: u64,
    code: &[u8],
    read: fn(u64, &[u32]) -> (usize, Option<u64>),
) -> Vec<PltEntry> {
    let words = Vec::from_iter(words(code));
    let (mut entries, mut next) = (Vec::new(), 0);
    while next < words.len() {
        let start = WORD_SIZE * next as u64;
        let (len, slot) = read(base.wrapping_add(start), &words[next..]);
        next += len;
        entries.extend(slot.map(|slot| PltEntry { offsets: start..WORD_SIZE * next as u64, slot }));
    }
    entries
}

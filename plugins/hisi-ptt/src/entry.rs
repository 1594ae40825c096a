//! The two layouts of a trace entry, as the kernel's `hisi-ptt.rst` gives them.

use std::fmt;

/// The layout of a trace's entries. All words are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryFormat {
    /// A word with part of header word 0 and the time, then header words 1 to 3.
    FourDw,
    /// A marker, the prefix, four header words, a reserved word and the time.
    EightDw,
}

impl EntryFormat {
    pub const fn entry_bytes(self) -> usize {
        match self {
            EntryFormat::FourDw => 16,
            EntryFormat::EightDw => 32,
        }
    }

    /// The largest time that an entry can hold.
    pub const fn time_mask(self) -> u32 {
        match self {
            EntryFormat::FourDw => 0x7ff,
            EntryFormat::EightDw => u32::MAX,
        }
    }

    /// The time fields of the whole entries in `buffer`.
    pub fn stamps(self, buffer: &[u8]) -> impl ExactSizeIterator<Item = u32> {
        let (word, mask) = (if self == EntryFormat::FourDw { 0 } else { 7 }, self.time_mask());
        let entries = buffer.chunks_exact(self.entry_bytes());
        entries.map(move |entry| u32::from_le_bytes(entry.as_chunks().0[word]) & mask)
    }

    /// The format that the first entries of `buffer` show, or `None` if it holds only zeros.
    ///
    /// In 8DW, every second group of 16 bytes starts with a marker. Only half of those are
    /// required, so that some entries may be damaged.
    pub fn detect(buffer: &[u8]) -> Option<EntryFormat> {
        let sample = buffer.chunks(16).filter(|slot| !is_padding(slot)).take(64);
        let (slots, marked) = sample.fold((0, 0), |(slots, marked), slot| {
            (slots + 1, marked + usize::from(has_marker(slot)))
        });
        (slots > 0).then_some(if 4 * marked >= slots {
            EntryFormat::EightDw
        } else {
            EntryFormat::FourDw
        })
    }

    /// How many bytes at the start of `buffer` are whole entries that hold TLPs.
    pub fn intact_bytes(self, buffer: &[u8]) -> usize {
        let entries = match self {
            EntryFormat::FourDw => {
                buffer.as_chunks::<16>().0.iter().take_while(|entry| **entry != [0; 16]).count()
            }
            EntryFormat::EightDw => {
                buffer.as_chunks::<32>().0.iter().take_while(|entry| has_marker(*entry)).count()
            }
        };
        entries * self.entry_bytes()
    }
}

impl fmt::Display for EntryFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}DW", self.entry_bytes() / 4)
    }
}

/// The whole words of `bytes`.
#[inline]
pub fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

/// Whether `bytes` are a part of the buffer that the hardware never wrote.
pub fn is_padding(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

/// Bits `high` down to `low` of a word, numbered as specifications do.
#[inline]
pub const fn bits(word: u32, high: u32, low: u32) -> u32 {
    word >> low & u32::MAX >> (31 - high + low)
}

#[inline]
fn has_marker(entry: &[u8]) -> bool {
    words(entry).next().is_some_and(|word| bits(word, 31, 11) == 0x1f_ffff)
}

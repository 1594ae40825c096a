//! The two layouts of a trace entry, as the kernel's `hisi-ptt.rst` gives them.

use std::fmt;

use crate::{Kind, Tlp};

/// The layout of a trace's entries. All words are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A word with part of header word 0 and the time, then header words 1 to 3.
    FourDw,
    /// A marker, the prefix, four header words, a reserved word and the time.
    EightDw,
}

impl Format {
    pub const fn entry_bytes(self) -> usize {
        match self {
            Format::FourDw => 16,
            Format::EightDw => 32,
        }
    }

    /// The largest time that an entry can hold.
    pub const fn time_mask(self) -> u32 {
        match self {
            Format::FourDw => 0x7ff,
            Format::EightDw => u32::MAX,
        }
    }

    /// The format that the first entries of `buffer` show; `None` if it holds only zeros.
    ///
    /// Every other 16 bytes of 8DW start with a marker. A vote lets some of them be damaged.
    pub fn detect(buffer: &[u8]) -> Option<Format> {
        let sample = buffer.chunks(16).filter(|slot| !is_padding(slot)).take(64);
        let (slots, marked) = sample.fold((0, 0), |(slots, marked), slot| {
            (slots + 1, marked + usize::from(has_marker(slot)))
        });
        (slots > 0).then_some(if 4 * marked >= slots { Format::EightDw } else { Format::FourDw })
    }

    /// How many bytes at the start of `buffer` are whole entries that hold TLPs.
    pub fn intact_bytes(self, buffer: &[u8]) -> usize {
        let entries = match self {
            Format::FourDw => {
                buffer.as_chunks::<16>().0.iter().take_while(|entry| **entry != [0; 16]).count()
            }
            Format::EightDw => {
                buffer.as_chunks::<32>().0.iter().take_while(|entry| has_marker(*entry)).count()
            }
        };
        entries * self.entry_bytes()
    }

    /// Replaces `tlps` with those of the whole entries in `buffer`.
    pub fn read(self, buffer: &[u8], tlps: &mut Vec<Tlp>) {
        tlps.clear();
        match self {
            Format::FourDw => tlps.extend(buffer.as_chunks().0.iter().map(read_4dw)),
            Format::EightDw => tlps.extend(buffer.as_chunks().0.iter().map(read_8dw)),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}DW", self.entry_bytes() / 4)
    }
}

/// The whole words of `bytes`.
#[inline]
pub fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

/// Whether `bytes` are buffer that the hardware never wrote.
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

#[inline]
fn word_array<const N: usize>(entry: &[u8]) -> [u32; N] {
    std::array::from_fn(|index| u32::from_le_bytes(entry.as_chunks().0[index]))
}

#[inline]
fn read_4dw(entry: &[u8; 16]) -> Tlp {
    let words: [u32; 4] = word_array(entry);
    let field = |high, low| bits(words[0], high, low);
    let (fmt_and_type, t9, t8, th) = (field(31, 25), field(24, 24), field(23, 23), field(22, 22));
    Tlp {
        words,
        head: fmt_and_type << 24 | t9 << 23 | t8 << 19 | th << 16 | field(20, 11),
        prefix: 0,
        stamp: field(10, 0),
        kind: Kind::of(fmt_and_type as u8),
        format: Format::FourDw,
    }
}

#[inline]
fn read_8dw(entry: &[u8; 32]) -> Tlp {
    let [_marker, prefix, head, dw1, dw2, dw3, _reserved, stamp] = word_array(entry);
    let kind = Kind::of(bits(head, 31, 24) as u8);
    Tlp { words: [head, dw1, dw2, dw3], head, prefix, stamp, kind, format: Format::EightDw }
}

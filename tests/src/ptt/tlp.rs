//! The headers of PCIe transaction layer packets.

const HAS_DATA: u8 = 0b010;
const FOUR_WORDS: u8 = 0b001;
const MEMORY: u8 = 0x00;
const COMPLETION: u8 = 0x0a;
const UNSUPPORTED_REQUEST: u32 = 1 << 13;

/// A traced header, with the fields of its first word apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tlp {
    pub fmt: u8,
    pub kind: u8,
    /// Bits 9:8 of the tag.
    pub tag_high: u8,
    /// TH.
    pub hints: bool,
    /// SO, which only 4DW entries hold.
    pub strongly_ordered: bool,
    /// In words: 1 to 1024, or 0 where the field is reserved.
    pub length: u16,
    /// Header words 1 to 3.
    pub words: [u32; 3],
    /// Only 8DW entries hold it.
    pub prefix: u32,
    pub time: u32,
}

impl Tlp {
    /// MRd of `length` words, with a four-word header if `address` needs one.
    pub fn read(requester: u16, tag: u16, address: u64, length: u16) -> Self {
        let byte_enables = if length > 1 { 0xff } else { 0x0f };
        let identity = u32::from(requester) << 16 | u32::from(tag & 0xff) << 8 | byte_enables;
        let (fmt, words) = match ((address >> 32) as u32, address as u32) {
            (0, low) => (0, [identity, low, 0]),
            (high, low) => (FOUR_WORDS, [identity, high, low]),
        };
        Self { fmt, kind: MEMORY, tag_high: (tag >> 8) as u8, length, words, ..Self::default() }
    }

    /// MWr of `length` words.
    pub fn write(requester: u16, address: u64, length: u16) -> Self {
        let read = Self::read(requester, 0, address, length);
        Self { fmt: read.fmt | HAS_DATA, ..read }
    }

    /// The CplD that answers this read in full.
    #[must_use]
    pub fn completion(&self, completer: u16) -> Self {
        let byte_count = (4 * u32::from(self.length)) & 0xfff;
        let low_address = self.words[1 + usize::from(self.fmt & FOUR_WORDS)] & 0x7f;
        let words =
            [u32::from(completer) << 16 | byte_count, self.words[0] & !0xff | low_address, 0];
        Self { fmt: HAS_DATA, kind: COMPLETION, words, ..*self }
    }

    /// The Cpl that answers this read with the status Unsupported Request.
    #[must_use]
    pub fn refusal(&self, completer: u16) -> Self {
        let mut refusal = Self { fmt: 0, length: 0, ..self.completion(completer) };
        refusal.words[0] |= UNSUPPORTED_REQUEST;
        refusal
    }

    #[must_use]
    pub fn at(self, time: u32) -> Self {
        Self { time, ..self }
    }
}

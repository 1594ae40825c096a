//! The positions of the fields in a record.
//!
//! A CPU writes only a few sequences of packets. Each sequence is parsed once, packet by packet,
//! into a layout. Any record with the same header bytes at the same offsets has the same layout.

use crate::packet::{PacketKind, SpePacket, address, counter, packets, word};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Pc,
    Target,
    Virtual,
    Physical,
    PreviousTarget,
    /// The first address whose index we do not know.
    ExtraAddress,
    TotalLatency,
    IssueLatency,
    TranslationLatency,
    /// The first counter whose index we do not know.
    ExtraCounter,
    ContextEl1,
    ContextEl2,
    /// The whole packet, since its header holds the class.
    Operation,
    Events,
    DataSource,
    Timestamp,
}

impl Field {
    const COUNT: usize = Field::Timestamp as usize + 1;

    fn of(kind: PacketKind) -> Option<Self> {
        Some(match kind {
            PacketKind::Address(address::PC) => Self::Pc,
            PacketKind::Address(address::TARGET) => Self::Target,
            PacketKind::Address(address::VIRTUAL) => Self::Virtual,
            PacketKind::Address(address::PHYSICAL) => Self::Physical,
            PacketKind::Address(address::PREVIOUS_TARGET) => Self::PreviousTarget,
            PacketKind::Address(_) => Self::ExtraAddress,
            PacketKind::Counter(counter::TOTAL) => Self::TotalLatency,
            PacketKind::Counter(counter::ISSUE) => Self::IssueLatency,
            PacketKind::Counter(counter::TRANSLATION) => Self::TranslationLatency,
            PacketKind::Counter(_) => Self::ExtraCounter,
            PacketKind::Context(0) => Self::ContextEl1,
            PacketKind::Context(1) => Self::ContextEl2,
            PacketKind::Operation => Self::Operation,
            PacketKind::Events => Self::Events,
            PacketKind::DataSource => Self::DataSource,
            PacketKind::Timestamp => Self::Timestamp,
            _ => return None,
        })
    }
}

/// Where one field is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FieldSlot {
    /// Which bits of the word at `offset` are the field's; 0 if the record lacks it.
    pub mask: u64,
    pub offset: u32,
    /// The index of an address or a counter.
    pub index: u8,
}

impl FieldSlot {
    /// The field of the record at `start`.
    #[inline]
    pub fn read(self, data: &[u8], start: usize) -> u64 {
        word(data, start + self.offset as usize) & self.mask
    }
}

/// The bytes that [`RecordLayout::differs`] compares at a time. Most CPUs pad records to this size.
pub const BLOCK: usize = 64;
/// The longest record whose layout is reused. A longer one is parsed every time.
pub const MAX_LAYOUT_LEN: usize = 2 * BLOCK;

/// The layout is aligned so that a comparison reads whole cache lines.
#[repr(C, align(64))]
pub struct RecordLayout {
    /// 0xff for each byte of a header or of padding.
    mask: [u8; MAX_LAYOUT_LEN],
    headers: [u8; MAX_LAYOUT_LEN],
    slots: [FieldSlot; Field::COUNT],
    /// The record's length, including any padding that [`Self::absorb_padding`] added.
    pub len: usize,
    /// Whether equal headers prove that a record has this layout.
    pub reusable: bool,
}

/// The result of parsing from the end of one record to the end of the next.
pub struct ParsedRecord {
    pub layout: RecordLayout,
    /// The packet that ended the record; none if the data ended first.
    pub last: Option<PacketKind>,
    /// Whether there is a bad packet, or a repeated field, which means parts of two records.
    pub damaged: bool,
    /// Where a second record seems to start. This happens if the first one's last packet is
    /// damaged.
    pub restart: Option<usize>,
}

impl RecordLayout {
    pub const EMPTY: Self = Self {
        mask: [0; MAX_LAYOUT_LEN],
        headers: [0; MAX_LAYOUT_LEN],
        slots: [FieldSlot { mask: 0, offset: 0, index: 0 }; Field::COUNT],
        len: 0,
        reusable: true,
    };

    /// Parses the record at `start`.
    pub fn parse(data: &[u8], start: usize) -> ParsedRecord {
        let mut parsed =
            ParsedRecord { layout: Self::EMPTY, last: None, damaged: false, restart: None };
        let mut first = None;
        for (at, packet) in packets(data, start) {
            let field = Field::of(packet.kind);
            let repeated = parsed.layout.push(&data[at..at + packet.len], packet, field);
            parsed.damaged |= repeated || packet.kind == PacketKind::Bad;
            if repeated && field == first {
                parsed.restart = Some(at);
            }
            first = first.or(field);
            if packet.ends_record() {
                parsed.last = Some(packet.kind);
                break;
            }
        }
        parsed.damaged |= u32::try_from(parsed.layout.len).is_err();
        parsed
    }

    /// Appends a packet. Returns whether it repeats a field that a record has only once.
    fn push(&mut self, bytes: &[u8], packet: SpePacket, field: Option<Field>) -> bool {
        let (start, header_len) = (self.len, packet.header_len());
        self.len += packet.len;
        self.reusable &= self.len <= MAX_LAYOUT_LEN && packet.kind != PacketKind::Alignment;
        if self.reusable {
            self.mask[start..][..header_len].fill(0xff);
            self.headers[start..][..header_len].copy_from_slice(&bytes[..header_len]);
        }
        let Some(field) = field else { return false };
        if self.has(field) {
            return !matches!(field, Field::ExtraAddress | Field::ExtraCounter);
        }
        let payload = |index| FieldSlot {
            mask: packet.payload_mask(),
            offset: (start + header_len) as u32,
            index,
        };
        self.slots[field as usize] = match packet.kind {
            PacketKind::Operation => FieldSlot { mask: 0xffff, offset: start as u32, index: 0 },
            PacketKind::Address(index) | PacketKind::Counter(index) => payload(index),
            _ => payload(0),
        };
        false
    }

    /// Extends the layout over the padding after the record at the start of `data`. A CPU pads its
    /// records to one length, so they then follow each other at a fixed stride.
    pub fn absorb_padding(&mut self, data: &[u8]) {
        let after = data.iter().take(MAX_LAYOUT_LEN).skip(self.len);
        for _ in after.take_while(|&&byte| byte == 0) {
            self.mask[self.len] = 0xff;
            self.len += 1;
        }
    }

    #[inline]
    pub fn slot(&self, field: Field) -> FieldSlot {
        self.slots[field as usize]
    }

    #[inline]
    pub fn has(&self, field: Field) -> bool {
        self.slot(field).mask != 0
    }

    /// 0 if the record that starts `window` has this layout's headers.
    #[inline(always)]
    pub fn differs(&self, window: &[u8; MAX_LAYOUT_LEN]) -> u64 {
        let word =
            |bytes: &[u8; MAX_LAYOUT_LEN], i: usize| u64::from_ne_bytes(bytes.as_chunks().0[i]);
        // There is no early exit and the length is fixed, so that this compiles to vector code.
        let block = |start: usize| {
            (start / 8..(start + BLOCK) / 8).fold(0, |sum, i| {
                sum | (word(window, i) & word(&self.mask, i) ^ word(&self.headers, i))
            })
        };
        block(0) | if self.len > BLOCK { block(BLOCK) } else { 0 }
    }
}

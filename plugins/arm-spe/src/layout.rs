//! Where a record keeps its fields.
//!
//! A CPU writes records in a few shapes. Each is parsed once, packet by packet, into a layout; any
//! record with the same header bytes in the same places has its fields there too.

use crate::packet::{Kind, Packet, address, counter, packets, word};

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

    fn of(kind: Kind) -> Option<Self> {
        Some(match kind {
            Kind::Address(address::PC) => Self::Pc,
            Kind::Address(address::TARGET) => Self::Target,
            Kind::Address(address::VIRTUAL) => Self::Virtual,
            Kind::Address(address::PHYSICAL) => Self::Physical,
            Kind::Address(address::PREVIOUS_TARGET) => Self::PreviousTarget,
            Kind::Address(_) => Self::ExtraAddress,
            Kind::Counter(counter::TOTAL) => Self::TotalLatency,
            Kind::Counter(counter::ISSUE) => Self::IssueLatency,
            Kind::Counter(counter::TRANSLATION) => Self::TranslationLatency,
            Kind::Counter(_) => Self::ExtraCounter,
            Kind::Context(0) => Self::ContextEl1,
            Kind::Context(1) => Self::ContextEl2,
            Kind::Operation => Self::Operation,
            Kind::Events => Self::Events,
            Kind::DataSource => Self::DataSource,
            Kind::Timestamp => Self::Timestamp,
            _ => return None,
        })
    }
}

/// Where one field is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    /// Which bits of the word at `offset` are the field's; 0 if the record lacks it.
    pub mask: u64,
    pub offset: u32,
    /// The index of an address or a counter.
    pub index: u8,
}

impl Slot {
    /// The field of the record at `start`.
    #[inline]
    pub fn read(self, data: &[u8], start: usize) -> u64 {
        word(data, start + self.offset as usize) & self.mask
    }
}

/// The bytes that [`Layout::differs`] compares at a time. Most CPUs pad records to this size.
const BLOCK: usize = 64;
/// A longer record is parsed every time.
pub const WINDOW: usize = 2 * BLOCK;

/// Aligned, so that a comparison reads whole cache lines.
#[repr(C, align(64))]
pub struct Layout {
    /// 0xff for each byte of a header or of padding.
    mask: [u8; WINDOW],
    headers: [u8; WINDOW],
    slots: [Slot; Field::COUNT],
    /// With any padding that was taken to be part of the record.
    pub len: usize,
    /// Whether equal headers prove that a record has this layout.
    pub reusable: bool,
}

/// What lies between the end of one record and the end of the next.
pub struct Parsed {
    pub layout: Layout,
    /// The packet that ended the record; none if the data ended first.
    pub last: Option<Kind>,
    /// It has a bad packet, or parts of two records.
    pub damaged: bool,
    /// Where a second record seems to start, as when damage hit the first one's last packet.
    pub restart: Option<usize>,
}

impl Layout {
    pub const EMPTY: Self = Self {
        mask: [0; WINDOW],
        headers: [0; WINDOW],
        slots: [Slot { mask: 0, offset: 0, index: 0 }; Field::COUNT],
        len: 0,
        reusable: true,
    };

    /// Parses the record at `start`.
    pub fn parse(data: &[u8], start: usize) -> Parsed {
        let mut parsed = Parsed { layout: Self::EMPTY, last: None, damaged: false, restart: None };
        let mut first = None;
        for (at, packet) in packets(data, start) {
            let field = Field::of(packet.kind);
            let repeated = parsed.layout.push(&data[at..at + packet.len], packet, field);
            parsed.damaged |= repeated || packet.kind == Kind::Bad;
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
    fn push(&mut self, bytes: &[u8], packet: Packet, field: Option<Field>) -> bool {
        let (start, header_len) = (self.len, packet.header_len());
        self.len += packet.len;
        self.reusable &= self.len <= WINDOW && packet.kind != Kind::Alignment;
        if self.reusable {
            self.mask[start..][..header_len].fill(0xff);
            self.headers[start..][..header_len].copy_from_slice(&bytes[..header_len]);
        }
        let Some(field) = field else { return false };
        if self.has(field) {
            return !matches!(field, Field::ExtraAddress | Field::ExtraCounter);
        }
        let payload = |index| Slot {
            mask: packet.payload_mask(),
            offset: (start + header_len) as u32,
            index,
        };
        self.slots[field as usize] = match packet.kind {
            Kind::Operation => Slot { mask: 0xffff, offset: start as u32, index: 0 },
            Kind::Address(index) | Kind::Counter(index) => payload(index),
            _ => payload(0),
        };
        false
    }

    /// Takes in the padding that follows the record at the start of `data`. A CPU pads records to
    /// one length, so the next is then a fixed stride away.
    pub fn absorb_padding(&mut self, data: &[u8]) {
        let after = data.iter().take(WINDOW).skip(self.len);
        for _ in after.take_while(|&&byte| byte == 0) {
            self.mask[self.len] = 0xff;
            self.len += 1;
        }
    }

    #[inline]
    pub fn slot(&self, field: Field) -> Slot {
        self.slots[field as usize]
    }

    #[inline]
    pub fn has(&self, field: Field) -> bool {
        self.slot(field).mask != 0
    }

    /// 0 if the record that starts `window` has this layout's headers.
    #[inline]
    pub fn differs(&self, window: &[u8; WINDOW]) -> u8 {
        // No early exit and a fixed length, so that this compiles to vector code.
        let block = |start: usize| {
            (start..start + BLOCK)
                .fold(0, |sum, i| sum | (window[i] & self.mask[i] ^ self.headers[i]))
        };
        block(0) | if self.len > BLOCK { block(BLOCK) } else { 0 }
    }
}

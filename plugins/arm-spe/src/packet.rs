//! Identifies the packet that starts at a given byte. This needs no state from earlier packets.

/// The longest packet: an alignment to 16 bytes.
pub const MAX_LEN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PacketKind {
    Padding,
    /// Padding whose length depends on where it starts.
    Alignment,
    End,
    Timestamp,
    Events,
    DataSource,
    /// With the register's index: 0 for `CONTEXTIDR_EL1`, 1 for `CONTEXTIDR_EL2`.
    Context(u8),
    Operation,
    Address(u8),
    Counter(u8),
    /// One byte that is not a valid header.
    Bad,
    /// A packet that the end of the data cuts short.
    Truncated,
}

/// Indexes of [`PacketKind::Address`].
pub mod address {
    pub const PC: u8 = 0;
    pub const TARGET: u8 = 1;
    pub const VIRTUAL: u8 = 2;
    pub const PHYSICAL: u8 = 3;
    pub const PREVIOUS_TARGET: u8 = 4;
}

/// Indexes of [`PacketKind::Counter`].
pub mod counter {
    pub const TOTAL: u8 = 0;
    pub const ISSUE: u8 = 1;
    pub const TRANSLATION: u8 = 2;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpePacket {
    pub kind: PacketKind,
    pub len: usize,
    pub payload_len: usize,
}

impl SpePacket {
    /// The packet that starts at `data[at]`.
    #[inline]
    pub fn at(data: &[u8], at: usize) -> Self {
        let bare = |kind, len| Self { kind, len, payload_len: 0 };
        let sized = |kind, header_len: usize, header: u8| {
            let payload_len = 1 << (header >> 4 & 3);
            Self { kind, len: header_len + payload_len, payload_len }
        };
        let header = data[at];
        let packet = match header {
            0x00 => bare(PacketKind::Padding, 1),
            0x01 => bare(PacketKind::End, 1),
            0x71 => sized(PacketKind::Timestamp, 1, header),
            0x42 | 0x52 | 0x62 | 0x72 => sized(PacketKind::Events, 1, header),
            0x43 | 0x53 | 0x63 | 0x73 => sized(PacketKind::DataSource, 1, header),
            0x48..=0x4b => sized(PacketKind::Operation, 1, header),
            0x64..=0x67 => sized(PacketKind::Context(header & 3), 1, header),
            0x98..=0x9f => sized(PacketKind::Counter(header & 7), 1, header),
            0xb0..=0xb7 => sized(PacketKind::Address(header & 7), 1, header),
            0x20..=0x23 => {
                let index = |second: u8| (header & 3) << 3 | second & 7;
                let alignment = 2 << (header & 3);
                match data.get(at + 1) {
                    Some(0) => bare(PacketKind::Alignment, alignment - at % alignment),
                    Some(&second @ 0x98..=0x9f) => {
                        sized(PacketKind::Counter(index(second)), 2, second)
                    }
                    Some(&second @ 0xb0..=0xb7) => {
                        sized(PacketKind::Address(index(second)), 2, second)
                    }
                    Some(_) => bare(PacketKind::Bad, 1),
                    None => bare(PacketKind::Truncated, 1),
                }
            }
            _ => bare(PacketKind::Bad, 1),
        };
        let left = data.len() - at;
        if packet.len > left { bare(PacketKind::Truncated, left) } else { packet }
    }

    pub fn header_len(self) -> usize {
        self.len - self.payload_len
    }

    /// The mask that selects the payload from a [`word`] read at its start.
    pub fn payload_mask(self) -> u64 {
        u64::MAX.unbounded_shr(64 - 8 * self.payload_len as u32)
    }

    pub fn ends_record(self) -> bool {
        matches!(self.kind, PacketKind::End | PacketKind::Timestamp)
    }
}

/// Each packet from `at` on, with its offset.
pub fn packets(data: &[u8], mut at: usize) -> impl Iterator<Item = (usize, SpePacket)> {
    std::iter::from_fn(move || {
        let (start, packet) = (at, (at < data.len()).then(|| SpePacket::at(data, at))?);
        at += packet.len;
        Some((start, packet))
    })
}

/// The little-endian word at `at`, with zeros for what lies past the end.
#[inline]
pub fn word(data: &[u8], at: usize) -> u64 {
    #[cold]
    fn last_word(data: &[u8], at: usize) -> u64 {
        data.iter().skip(at).rfold(0, |word, &byte| word << 8 | u64::from(byte))
    }
    match data.get(at..at + 8).and_then(<[u8]>::first_chunk) {
        Some(&bytes) => u64::from_le_bytes(bytes),
        None => last_word(data, at),
    }
}

/// The payload of an address packet.
#[derive(Clone, Copy)]
pub struct AddressPayload(pub u64);

impl AddressPayload {
    const TOP_BYTE: u64 = 0xff << 56;

    /// Bits 55:0, which are all that the packet has of the address.
    #[inline]
    pub fn low_bits(self) -> u64 {
        self.0 & !Self::TOP_BYTE
    }

    #[inline]
    pub fn non_secure(self) -> bool {
        self.0 >> 63 == 1
    }

    /// The exception level of a code address.
    #[inline]
    pub fn exception_level(self) -> u64 {
        self.0 >> 61 & 3
    }

    /// The full code address. The top byte is all ones for the kernel, which runs in the upper
    /// half.
    #[inline]
    pub fn code(self) -> u64 {
        self.restored(self.non_secure() & matches!(self.exception_level(), 1 | 2))
    }

    /// The full virtual data address. With 52-bit addresses, only bits 55:52 show that it is the
    /// kernel's.
    #[inline]
    pub fn data(self) -> u64 {
        self.restored(self.0 >> 52 & 0xf == 0xf)
    }

    /// The tag of a virtual data address.
    #[inline]
    pub fn tag(self) -> u64 {
        self.0 >> 56
    }

    /// For a physical address, whether the access was checked against its allocation tag.
    #[inline]
    pub fn checked(self) -> bool {
        self.0 >> 62 & 1 == 1
    }

    /// The allocation tag of a physical address.
    #[inline]
    pub fn physical_tag(self) -> u64 {
        self.0 >> 56 & 0xf
    }

    #[inline]
    fn restored(self, upper_half: bool) -> u64 {
        self.low_bits() | if upper_half { Self::TOP_BYTE } else { 0 }
    }
}

//! One formatter frame.
//!
//! A frame is 16 bytes. Each even byte is a new ID if its low bit is set, else data whose low bit
//! is kept in byte 15. The odd bytes before 15 are always data.

pub const FRAME_LEN: usize = 16;
pub const PAYLOAD_LEN: usize = 15;
pub const FSYNC: [u8; 4] = [0xff, 0xff, 0xff, 0x7f];
/// Four FSYNCs, which Linux writes where a buffer lost trace.
pub const BARRIER: Frame = Frame(0x7fff_ffff_7fff_ffff_7fff_ffff_7fff_ffff);
/// The low bit of each even byte.
const ID_FLAGS: u128 = 0x0001_0001_0001_0001_0001_0001_0001_0001;
/// A bit for each byte position of a frame that holds only data.
pub const ALL_DATA: u16 = (1 << PAYLOAD_LEN) - 1;
/// The trace ID of padding. Bytes whose ID is not known are dropped under it too.
pub const NULL_ID: u8 = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Frame(pub u128);

impl Frame {
    #[inline]
    pub fn has_ids(self) -> bool {
        self.0 & ID_FLAGS != 0
    }

    /// The bytes, with the low bit of each even one restored.
    #[inline]
    pub fn data(self) -> [u8; FRAME_LEN] {
        // Moves bit n of a nibble to bit 16 n.
        let spread = |nibble: u64| u128::from((nibble * 0x2000_4000_8001) & ID_FLAGS as u64);
        let low_bits = (self.0 >> 120) as u64;
        (self.0 | spread(low_bits & 0xf) | spread(low_bits >> 4) << 64).to_le_bytes()
    }

    /// Calls `each` with every trace ID in the frame and a mask of the byte positions that hold its
    /// data. `current` is the ID in force before the frame, and the one in force after it is
    /// returned.
    #[inline]
    pub fn split(self, mut current: u8, mut each: impl FnMut(u8, u16)) -> u8 {
        let bytes = self.0.to_le_bytes();
        let (mut flags, mut left) = (self.0 & ID_FLAGS, ALL_DATA);
        while flags != 0 {
            let at = flags.trailing_zeros() / 8;
            flags &= flags - 1;
            left &= !(1 << at);
            // The ID's bit in byte 15 says that the next byte still belongs to the old ID.
            let delay = u32::from(bytes[PAYLOAD_LEN] >> (at / 2) & 1);
            let before = left & ((2u32 << (at + delay)) - 1) as u16;
            each(current, before);
            left &= !before;
            current = bytes[at as usize] >> 1;
        }
        each(current, left);
        current
    }
}

//! Packs atoms into as few packets as it can.

/// The most atoms that one packet holds.
const ATOMS_PER_PACKET: u32 = 24;

/// Atoms that wait to share a packet.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Atoms {
    /// Set for E. The oldest is in bit 0.
    pub bits: u32,
    pub count: u32,
}

impl Atoms {
    /// Adds an atom, and returns a packet once no more can wait.
    pub fn push(&mut self, executed: bool) -> Option<u8> {
        self.bits |= u32::from(executed) << self.count;
        self.count += 1;
        if self.count == ATOMS_PER_PACKET { self.packet() } else { None }
    }

    /// Removes as many of the oldest atoms as one packet can hold.
    pub fn packet(&mut self) -> Option<u8> {
        let (atoms, waiting) = (self.bits, self.count);
        let run = atoms.trailing_ones().min(waiting.checked_sub(1)?);
        let (header, sent) = match (waiting, atoms & 0x1f, atoms & 0xf) {
            _ if run >= 3 => (0xc0 | (!atoms >> run & 1) << 5 | (run - 3), run + 1),
            (5.., 0b00000, _) => (0xd5, 5),
            (5.., 0b01010, _) => (0xd6, 5),
            (5.., 0b10101, _) => (0xd7, 5),
            (5.., 0b11110, _) => (0xf5, 5),
            (4.., _, 0b1110) => (0xdc, 4),
            (4.., _, 0b0000) => (0xdd, 4),
            (4.., _, 0b1010) => (0xde, 4),
            (4.., _, 0b0101) => (0xdf, 4),
            (3.., ..) => (0xf8 | atoms & 0b111, 3),
            (2, ..) => (0xd8 | atoms, 2),
            _ => (0xf6 | atoms, 1),
        };
        *self = Self { bits: atoms >> sent, count: waiting - sent };
        Some(header as u8)
    }
}

//! The atom packets, which are the one-byte headers from 0xc0 up.

use crate::flow::Atoms;

pub const FIRST_HEADER: u8 = 0xc0;

/// The number of the packet's atom format, from 1 to 6, and its atoms.
pub const fn decode(header: u8) -> (u8, Atoms) {
    let low = header as u32;
    match header {
        0xf6..=0xf7 => (1, Atoms::new(low & 1, 1)),
        0xd8..=0xdb => (2, Atoms::new(low & 3, 2)),
        0xf8..=0xff => (3, Atoms::new(low & 7, 3)),
        0xdc..=0xdf => (4, Atoms::new([0b1110, 0b0000, 0b1010, 0b0101][(low & 3) as usize], 4)),
        0xd5..=0xd7 => (5, Atoms::new([0b00000, 0b01010, 0b10101][(low & 3) as usize - 1], 5)),
        0xf5 => (5, Atoms::new(0b11110, 5)),
        _ => {
            // A run of E atoms, then one that bit 5 makes an N.
            let count = (low & 0x1f) + 4;
            (6, Atoms::new(((1 << count) - 1) >> (low >> 5 & 1), count))
        }
    }
}

/// [`decode`]'s atoms, by header.
pub static BY_HEADER: [Atoms; 256] = {
    let mut table = [Atoms::NONE; 256];
    let mut header = FIRST_HEADER as usize;
    while header < table.len() {
        table[header] = decode(header as u8).1;
        header += 1;
    }
    table
};

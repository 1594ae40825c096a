//! Writes a short protobuf message in one pass.
//!
//! A timeline has tens of millions of events. `prost` measures each before it writes it, and then
//! appends a byte at a time, which would be over a third of the command's CPU time.

use prost::encoding::WireType;

/// The most that a message and its key can take. It is under 128, so each length is one byte.
const ROOM: usize = 64;

pub struct ShortMessage<'m> {
    room: &'m mut [u8; ROOM],
    len: usize,
}

impl ShortMessage<'_> {
    /// Appends the field `tag`, a message whose fields `write` gives.
    #[inline(always)]
    pub fn append(out: &mut Vec<u8>, tag: u32, write: impl FnOnce(&mut ShortMessage<'_>)) {
        let start = out.len();
        out.extend_from_slice(&[0; ROOM]);
        let room = out.last_chunk_mut().expect("the room was just added");
        let mut outer = ShortMessage { room, len: 0 };
        outer.message(tag, |inner| write(inner));
        let end = start + outer.len;
        out.truncate(end);
    }

    #[inline(always)]
    pub fn message(&mut self, tag: u32, write: impl FnOnce(&mut Self)) {
        self.key(tag, WireType::LengthDelimited);
        self.len += 1;
        let start = self.len;
        write(self);
        self.room[start - 1] = (self.len - start) as u8;
    }

    #[inline(always)]
    pub fn number(&mut self, tag: u32, value: u64) {
        self.key(tag, WireType::Varint);
        self.varint(value);
    }

    #[inline(always)]
    pub fn double(&mut self, tag: u32, value: f64) {
        self.key(tag, WireType::SixtyFourBit);
        self.room[self.len..][..8].copy_from_slice(&value.to_le_bytes());
        self.len += 8;
    }

    #[inline(always)]
    fn key(&mut self, tag: u32, kind: WireType) {
        self.varint(u64::from(tag) << 3 | kind as u64);
    }

    #[inline(always)]
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.room[self.len] = value as u8 | 0x80;
            (self.len, value) = (self.len + 1, value >> 7);
        }
        self.room[self.len] = value as u8;
        self.len += 1;
    }
}

#[cfg(test)]
mod tests {
    use prost::encoding::{bytes, double, uint64};

    use super::*;

    #[test]
    fn the_bytes_are_those_of_prost() {
        for number in (0..64).flat_map(|bits| [1 << bits, u64::MAX >> bits]).chain([0]) {
            let (mut ours, mut fields, mut expected) = (vec![7], Vec::new(), vec![7]);
            ShortMessage::append(&mut ours, 1, |message| {
                message.number(8, number);
                message.double(44, number as f64);
            });
            uint64::encode(8, &number, &mut fields);
            double::encode(44, &(number as f64), &mut fields);
            bytes::encode(1, &fields, &mut expected);
            assert_eq!(ours, expected);
        }
    }
}

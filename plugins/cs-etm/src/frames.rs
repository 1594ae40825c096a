//! The CoreSight formatter's frames, which interleave the bytes of several trace IDs.
//!
//! A frame is 16 bytes. Each even byte is a new ID if its low bit is set, else data whose low bit
//! is kept in byte 15. The odd bytes before 15 are always data.

mod port;
#[cfg(test)]
mod tests;

use std::ops::Range;

/// How many trace IDs there are.
pub const IDS: usize = 128;
const FRAME_LEN: usize = 16;
const PAYLOAD_LEN: usize = 15;
const FSYNC: [u8; 4] = [0xff, 0xff, 0xff, 0x7f];
/// Four FSYNCs, which Linux writes where a buffer lost trace.
const BARRIER: Frame = Frame(0x7fff_ffff_7fff_ffff_7fff_ffff_7fff_ffff);
/// The low bit of each even byte.
const ID_FLAGS: u128 = 0x0001_0001_0001_0001_0001_0001_0001_0001;
/// The positions of a frame that holds no ID.
const ALL_DATA: u16 = (1 << PAYLOAD_LEN) - 1;
/// The ID of padding. It also owns the bytes whose source is not known.
const NULL_ID: u8 = 0;

/// How frames lie in a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Framing {
    /// Back to back from the first byte, as an ETB, ETF or ETR writes them.
    #[default]
    Memory,
    /// As a TPIU sends them: from the first FSYNC, with FSYNCs and HSYNCs as padding.
    Port,
    /// A port's bytes, in the 512-byte blocks of a DSTREAM probe.
    Dstream,
}

impl Framing {
    /// Tells a port's frames from memory's, where an FSYNC can only be part of a barrier.
    pub fn detect(data: &[u8]) -> Self {
        const SAMPLE_LEN: usize = 1 << 20;
        let frames = data[..data.len().min(SAMPLE_LEN)].as_chunks::<FRAME_LEN>().0;
        let mut fsyncs = memchr::memmem::find_iter(frames.as_flattened(), &FSYNC);
        let stray = fsyncs.any(|at| frames[at / FRAME_LEN] != BARRIER.0.to_le_bytes());
        if stray { Framing::Port } else { Framing::Memory }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Frame(u128);

impl Frame {
    #[inline]
    fn has_ids(self) -> bool {
        self.0 & ID_FLAGS != 0
    }

    /// The bytes, with the low bit of each even one restored.
    #[inline]
    fn data(self) -> [u8; FRAME_LEN] {
        // Moves bit n of a nibble to bit 16 n.
        let spread = |nibble: u64| u128::from((nibble * 0x2000_4000_8001) & ID_FLAGS as u64);
        let low_bits = (self.0 >> 120) as u64;
        (self.0 | spread(low_bits & 0xf) | spread(low_bits >> 4) << 64).to_le_bytes()
    }

    /// Calls `each` with every ID and its data positions, and returns the ID in force afterwards.
    #[inline]
    fn split(self, mut current: u8, mut each: impl FnMut(u8, u16)) -> u8 {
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

/// A buffer of frames. A range of it stands for the frames that start in that range.
#[derive(Clone, Copy, Debug)]
pub struct Frames<'a> {
    data: &'a [u8],
    framing: Framing,
}

impl<'a> Frames<'a> {
    pub fn new(data: &'a [u8], framing: Framing) -> Self {
        Self { data, framing }
    }

    /// Appends the bytes in `range` to the stream of their ID. Ranges that adjoin give one stream.
    ///
    /// Calls `done` with the IDs that got bytes: at each barrier, with `true`, and at the end.
    pub fn scatter(
        &self,
        range: Range<usize>,
        streams: &mut [Stream],
        mut done: impl FnMut(&[Stream], Ids, bool),
    ) {
        let (mut current, mut ids) = (self.id_at(range.start), Ids(0));
        self.for_each(range, |offset, frame| {
            if frame == BARRIER {
                current = NULL_ID;
                return done(streams, std::mem::take(&mut ids), true);
            }
            current = frame.split(current, |id, positions| {
                if id != NULL_ID && positions != 0 {
                    ids.0 |= 1 << id;
                    streams[usize::from(id)].push(offset, frame, positions);
                }
            });
        });
        done(streams, ids, false);
    }

    /// The ID in force at the first frame that starts at or after `offset`.
    fn id_at(&self, offset: usize) -> u8 {
        let (mut end, mut reach) = (offset.min(self.data.len()), 16 * FRAME_LEN);
        while end > 0 {
            let start = end.saturating_sub(reach);
            let mut last = None;
            self.for_each(start..end, |_, frame| {
                if frame.has_ids() {
                    last = Some(frame);
                }
            });
            match last {
                Some(BARRIER) => break,
                Some(frame) => return frame.split(NULL_ID, |_, _| {}),
                None => (end, reach) = (start, reach * 2),
            }
        }
        NULL_ID
    }

    #[inline]
    fn for_each(&self, range: Range<usize>, mut each: impl FnMut(usize, Frame)) {
        if self.framing != Framing::Memory {
            return port::Port::new(self.data, self.framing).for_each(range, &mut each);
        }
        let frames = self.data.as_chunks::<FRAME_LEN>().0;
        let indexes = frames.iter().enumerate().take(range.end.div_ceil(FRAME_LEN));
        for (index, bytes) in indexes.skip(range.start.div_ceil(FRAME_LEN)) {
            each(index * FRAME_LEN, Frame(u128::from_le_bytes(*bytes)));
        }
    }
}

/// A set of trace IDs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ids(pub u128);

impl Iterator for Ids {
    type Item = u8;

    fn next(&mut self) -> Option<u8> {
        let id = (self.0 != 0).then(|| self.0.trailing_zeros() as u8)?;
        self.0 &= self.0 - 1;
        Some(id)
    }
}

/// The bytes of one trace ID, and where in the buffer they were. It holds less than 4 GiB.
#[derive(Clone, Debug, Default)]
pub struct Stream {
    /// The bytes, then room for a frame's to be written whole.
    room: Vec<u8>,
    len: usize,
    runs: Vec<Run>,
    /// The offset of the frame that would extend the last run.
    run_end: Option<usize>,
}

/// Some positions of one frame, then all the data of the frames that follow it.
#[derive(Clone, Copy, Debug)]
struct Run {
    index: u32,
    offset: usize,
    positions: u16,
}

impl Stream {
    pub fn bytes(&self) -> &[u8] {
        &self.room[..self.len]
    }

    /// Gives back the memory that only further bytes would need.
    pub fn shrink(&mut self) {
        self.room.truncate(self.len);
        self.room.shrink_to_fit();
        self.runs.shrink_to_fit();
    }

    /// Where `bytes()[index]` was in the buffer. Padding inside its own frame is not counted.
    ///
    /// `hint` is the caller's to keep: it makes a walk through the bytes cheap.
    #[inline]
    pub fn offset_of(&self, index: usize, hint: &mut usize) -> usize {
        let starts_by =
            |nth: usize| self.runs.get(nth).is_some_and(|run| run.index as usize <= index);
        if !starts_by(*hint) || starts_by(*hint + 8) {
            *hint = self.runs.partition_point(|run| run.index as usize <= index).saturating_sub(1);
        }
        while starts_by(*hint + 1) {
            *hint += 1;
        }
        let Some(run) = self.runs.get(*hint) else { return 0 };
        let nth = index - run.index as usize;
        match nth.checked_sub(run.positions.count_ones() as usize) {
            Some(nth) => run.offset + (1 + nth / PAYLOAD_LEN) * FRAME_LEN + nth % PAYLOAD_LEN,
            None => {
                let rest = (0..nth).fold(run.positions, |rest, _| rest & (rest - 1));
                run.offset + rest.trailing_zeros() as usize
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, offset: usize, frame: Frame, mut positions: u16) {
        let index = self.len as u32;
        if positions != ALL_DATA || self.run_end != Some(offset) {
            self.runs.push(Run { index, offset, positions });
        }
        self.run_end = Some(offset + FRAME_LEN);
        if self.room.len() < self.len + 2 * FRAME_LEN {
            self.room.resize(self.len + self.len / 2 + 4 * FRAME_LEN, 0);
        }
        // Copies of a fixed size are single moves. The next one overwrites the excess.
        let data = u128::from_le_bytes(frame.data());
        while positions != 0 {
            let first = positions.trailing_zeros();
            let len = (positions >> first).trailing_ones();
            if let Some(slot) = self.room[self.len..].first_chunk_mut() {
                *slot = (data >> (first * 8)).to_le_bytes();
            }
            self.len += len as usize;
            positions &= u16::MAX << (first + len);
        }
    }
}

//! The CoreSight formatter's frames, which interleave the bytes of several trace IDs.

mod frame;
mod port;
#[cfg(test)]
mod tests;

use std::ops::Range;

use frame::{ALL_DATA, BARRIER, Frame, NULL_ID, PAYLOAD_LEN};
pub use frame::{FRAME_LEN, FSYNC};
use port::Port;

/// The number of trace IDs, which have 7 bits.
pub const IDS: usize = 128;
/// Trace IDs from here on are reserved for triggers and flushes.
pub const FIRST_RESERVED_ID: u8 = 0x70;

/// How formatter frames are laid out in a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Framing {
    /// Back to back from the first byte, as an ETB, ETF or ETR writes them.
    #[default]
    Memory,
    /// Back to back from this offset, as in a capture of a serial port that began inside a frame.
    From(u8),
    /// As a TPIU sends them: from the first FSYNC, with FSYNCs and HSYNCs as padding.
    Port,
    /// A port's bytes, in the 512-byte blocks of a DSTREAM probe.
    Dstream,
}

impl Framing {
    /// Tells trace port output from a memory buffer, in which FSYNCs occur only as barriers.
    pub fn detect(data: &[u8]) -> Self {
        const SAMPLE_LEN: usize = 1 << 20;
        let frames = data[..data.len().min(SAMPLE_LEN)].as_chunks::<FRAME_LEN>().0;
        let mut fsyncs = memchr::memmem::find_iter(frames.as_flattened(), &FSYNC);
        let stray = fsyncs.any(|at| frames[at / FRAME_LEN] != BARRIER.0.to_le_bytes());
        if stray { Framing::Port } else { Framing::Memory }
    }
}

/// A buffer of formatter frames. A frame belongs to the byte range in which it starts.
#[derive(Clone, Copy, Debug)]
pub struct Frames<'a> {
    data: &'a [u8],
    framing: Framing,
}

impl<'a> Frames<'a> {
    pub fn new(data: &'a [u8], framing: Framing) -> Self {
        Self { data, framing }
    }

    /// Appends the data of the frames in `range` to `streams`, which is indexed by trace ID.
    /// Deformatting adjacent ranges in turn gives the same streams as deformatting them at once.
    ///
    /// `done` is called at each barrier and at the end, with the IDs that have received bytes since
    /// its last call and with whether this is a barrier.
    pub fn deformat(
        &self,
        range: Range<usize>,
        streams: &mut [DeformattedStream],
        mut done: impl FnMut(&[DeformattedStream], TraceIdSet, bool),
    ) {
        let (mut current, mut ids) = (self.id_at(range.start), TraceIdSet(0));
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

    /// The IDs that have data in the frames in `range`.
    pub fn ids(&self, range: Range<usize>) -> TraceIdSet {
        let (mut current, mut ids) = (self.id_at(range.start), 0);
        self.for_each(range, |_, frame| {
            current = frame.split(current, |id, positions| ids |= u128::from(positions != 0) << id);
        });
        TraceIdSet(ids)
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
        let first = match self.framing {
            Framing::Memory => 0,
            Framing::From(offset) => usize::from(offset),
            Framing::Port | Framing::Dstream => {
                let has_footers = self.framing == Framing::Dstream;
                return Port { data: self.data, has_footers }.for_each(range, &mut each);
            }
        };
        let frames = self.data.get(first..).unwrap_or_default().as_chunks::<FRAME_LEN>().0;
        let [start, end] =
            [range.start, range.end].map(|at| at.saturating_sub(first).div_ceil(FRAME_LEN));
        for (index, bytes) in frames.iter().enumerate().take(end).skip(start) {
            each(first + index * FRAME_LEN, Frame(u128::from_le_bytes(*bytes)));
        }
    }
}

/// A set of trace IDs.
#[derive(Clone, Copy, Debug, Default)]
pub struct TraceIdSet(pub u128);

impl Iterator for TraceIdSet {
    type Item = u8;

    fn next(&mut self) -> Option<u8> {
        let id = (self.0 != 0).then(|| self.0.trailing_zeros() as u8)?;
        self.0 &= self.0 - 1;
        Some(id)
    }
}

/// The deformatted bytes of one trace ID, with their offsets in the buffer. It holds less than 4
/// GiB.
#[derive(Clone, Debug, Default)]
pub struct DeformattedStream {
    /// The first `len` bytes are data. The rest is spare, so that a whole frame can be copied in.
    storage: Vec<u8>,
    len: usize,
    runs: Vec<FrameRun>,
    /// The offset of the frame that would extend the last run.
    run_end: Option<usize>,
}

/// A stretch of the stream that starts at `index`: the bytes at `positions` in the frame at
/// `offset`, and then all 15 data bytes of each following frame, up to the start of the next run.
#[derive(Clone, Copy, Debug)]
struct FrameRun {
    index: u32,
    offset: usize,
    positions: u16,
}

impl DeformattedStream {
    pub fn bytes(&self) -> &[u8] {
        &self.storage[..self.len]
    }

    /// Frees the spare capacity, once no more bytes will be added.
    pub fn shrink(&mut self) {
        self.storage.truncate(self.len);
        self.storage.shrink_to_fit();
        self.runs.shrink_to_fit();
    }

    /// The offset of `bytes()[index]` in the buffer. Port padding inside its frame is not counted.
    ///
    /// `hint` remembers the last run that was used, so that look-ups in rising order need no
    /// search.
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
            self.runs.push(FrameRun { index, offset, positions });
        }
        self.run_end = Some(offset + FRAME_LEN);
        if self.storage.len() < self.len + 2 * FRAME_LEN {
            self.storage.resize(self.len + self.len / 2 + 4 * FRAME_LEN, 0);
        }
        // Always copying 16 bytes compiles to a single store. The next copy overwrites the excess.
        let data = u128::from_le_bytes(frame.data());
        while positions != 0 {
            let first = positions.trailing_zeros();
            let len = (positions >> first).trailing_ones();
            if let Some(slot) = self.storage[self.len..].first_chunk_mut() {
                *slot = (data >> (first * 8)).to_le_bytes();
            }
            self.len += len as usize;
            positions &= u16::MAX << (first + len);
        }
    }
}

//! The CoreSight formatter's frames, which interleave the bytes of several trace IDs.

mod deformatted;
mod frame;
mod port;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::OnceLock;

pub use deformatted::DeformattedStream;
use frame::{BARRIER, Frame, NULL_ID};
pub use frame::{FRAME_LEN, FSYNC};
use port::Port;

/// The number of trace IDs, which have 7 bits.
pub const IDS: usize = 128;
/// Trace IDs from here on are reserved for triggers and flushes.
pub const FIRST_RESERVED_ID: u8 = 0x70;
/// How many bytes before a range are searched for its ID, and for a port's FSYNC. A formatter
/// repeats both more often than this, unless it is idle or its memory was never written.
const LOOK_BACK: usize = 4 << 10;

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

/// An offset that is not inside a frame, and the ID that is in force there.
pub type Boundary = (usize, u8);

/// The first boundary at or after each multiple of [`LOOK_BACK`]. It is made, in one pass, only for
/// a buffer in which that search fails. Searching further back instead would take quadratic time.
pub type BoundaryIndex = OnceLock<Vec<Boundary>>;

/// A buffer of formatter frames. A frame belongs to the byte range in which it starts.
#[derive(Clone, Copy, Debug)]
pub struct Frames<'a> {
    data: &'a [u8],
    framing: Framing,
    index: &'a BoundaryIndex,
}

impl<'a> Frames<'a> {
    /// `index` must be used with no other data or framing.
    pub fn new(data: &'a [u8], framing: Framing, index: &'a BoundaryIndex) -> Self {
        Self { data, framing, index }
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
        let ((start, mut current), mut ids) = (self.boundary_at(range.start), TraceIdSet(0));
        self.for_each(start..range.end, |offset, frame| {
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
        let ((start, mut current), mut ids) = (self.boundary_at(range.start), 0);
        self.for_each(start..range.end, |_, frame| {
            current = frame.split(current, |id, positions| ids |= u128::from(positions != 0) << id);
        });
        TraceIdSet(ids)
    }

    /// The first boundary at or after `offset`.
    fn boundary_at(&self, offset: usize) -> Boundary {
        let (len, offset) = (self.data.len(), offset.min(self.data.len()));
        let first = || (self.align(0..len).unwrap_or(len), NULL_ID);
        let advance = |(start, id): Boundary, end| {
            let (end, last) = self.last_id(start..end);
            (end, last.unwrap_or(id))
        };
        let Some(near) = offset.checked_sub(LOOK_BACK) else { return advance(first(), offset) };
        if let Some(start) = self.align(near..offset)
            && let (end, Some(id)) = self.last_id(start..offset)
        {
            return (end, id);
        }
        let index = self.index.get_or_init(|| {
            let next = |boundary: &mut Boundary, end| {
                *boundary = advance(*boundary, end);
                Some(*boundary)
            };
            (0..=len).step_by(LOOK_BACK).scan(first(), next).collect()
        });
        advance(index[offset / LOOK_BACK], offset)
    }

    /// Where the frames in `range` end, and the ID that they leave in force if they give one.
    fn last_id(&self, range: Range<usize>) -> (usize, Option<u8>) {
        let mut last = None;
        let end = self.for_each(range, |_, frame| {
            if frame.has_ids() {
                last = Some(frame);
            }
        });
        (end, last.map(|it| if it == BARRIER { NULL_ID } else { it.split(NULL_ID, |_, _| {}) }))
    }

    /// An offset from `range.start` on that is not inside a frame. On a port, only an FSYNC in
    /// `range` shows one.
    fn align(&self, range: Range<usize>) -> Option<usize> {
        let first = if let Framing::From(offset) = self.framing { offset.into() } else { 0 };
        match self.port() {
            Some(port) => port.find_fsync(range),
            None => Some(first + range.start.saturating_sub(first).next_multiple_of(FRAME_LEN)),
        }
    }

    /// Visits the frames that start in `range`, and returns where they end. `range` must not start
    /// inside a frame.
    #[inline]
    fn for_each(&self, range: Range<usize>, mut each: impl FnMut(usize, Frame)) -> usize {
        if let Some(port) = self.port() {
            return port.for_each(range, &mut each);
        }
        let frames = self.data.get(range.start..).unwrap_or_default().as_chunks::<FRAME_LEN>().0;
        let count = range.len().div_ceil(FRAME_LEN);
        for (index, bytes) in frames.iter().take(count).enumerate() {
            each(range.start + index * FRAME_LEN, Frame(u128::from_le_bytes(*bytes)));
        }
        range.start + count * FRAME_LEN
    }

    fn port(&self) -> Option<Port<'a>> {
        let has_footers = self.framing == Framing::Dstream;
        (has_footers || self.framing == Framing::Port)
            .then_some(Port { data: self.data, has_footers })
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

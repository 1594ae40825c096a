//! The bytes of one trace ID, once they are out of their frames.

use super::frame::{ALL_DATA, FRAME_LEN, Frame, PAYLOAD_LEN};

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
    pub(super) fn push(&mut self, offset: usize, frame: Frame, mut positions: u16) {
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

//! Finding frames among the padding of a trace port.

use std::ops::Range;

use super::frame::{FRAME_LEN, FSYNC, Frame};

const HSYNC: [u8; 2] = [0xff, 0x7f];
const DSTREAM_BLOCK: usize = 512;
/// The rest of each block is a footer that the probe adds.
const DSTREAM_PAYLOAD: usize = 504;

/// The output of a trace port. An index counts only the port's bytes, and an offset also counts the
/// footers of a DSTREAM probe.
pub(super) struct Port<'a> {
    pub(super) data: &'a [u8],
    pub(super) has_footers: bool,
}

impl Port<'_> {
    /// The offset of the first FSYNC that starts in `range`.
    pub(super) fn find_fsync(&self, range: Range<usize>) -> Option<usize> {
        let mut indexes = self.index(range.start)..self.index(range.end);
        indexes.find(|&index| self.is_fsync(index)).map(|index| self.offset(index))
    }

    /// See [`Frames::for_each`](super::Frames::for_each).
    pub(super) fn for_each(
        &self,
        range: Range<usize>,
        each: &mut dyn FnMut(usize, Frame),
    ) -> usize {
        let (mut index, end) = (self.index(range.start), self.index(range.end));
        let (mut frame, mut filled, mut first) = ([0; FRAME_LEN], 0, index);
        while let Some(pair) = self.read::<2>(index) {
            if filled == 0 {
                first = index;
            }
            if first >= end {
                return self.offset(first);
            }
            // Most frames have no padding in or just after them, and can be taken whole.
            if filled == 0
                && let Some(bytes) = self.contiguous::<{ FRAME_LEN + FSYNC.len() }>(index)
                && !bytes.windows(2).fold(false, |found, pair| found | (pair == HSYNC))
            {
                frame.copy_from_slice(&bytes[..FRAME_LEN]);
                each(self.offset(first), Frame(u128::from_le_bytes(frame)));
                index += FRAME_LEN;
                continue;
            }
            // An FSYNC out of place means that the capture dropped bytes of this frame.
            if let Some(fsync) = (index..index + 2).find(|&index| self.is_fsync(index)) {
                (index, filled) = (fsync + FSYNC.len(), 0);
                continue;
            }
            index += pair.len();
            if pair != HSYNC {
                frame[filled..][..2].copy_from_slice(&pair);
                filled = (filled + 2) % FRAME_LEN;
                if filled == 0 {
                    each(self.offset(first), Frame(u128::from_le_bytes(frame)));
                }
            }
        }
        self.data.len()
    }

    fn is_fsync(&self, index: usize) -> bool {
        self.read(index) == Some(FSYNC)
    }

    /// The bytes from `index` on, unless a footer comes among them.
    fn contiguous<const N: usize>(&self, index: usize) -> Option<&[u8; N]> {
        let offset = self.offset(index);
        self.data.get(offset..)?.first_chunk().filter(|_| self.offset(index + N) == offset + N)
    }

    fn read<const N: usize>(&self, index: usize) -> Option<[u8; N]> {
        self.data.get(self.offset(index + N - 1))?;
        Some(std::array::from_fn(|n| self.data[self.offset(index + n)]))
    }

    fn offset(&self, index: usize) -> usize {
        match self.has_footers {
            true => index / DSTREAM_PAYLOAD * DSTREAM_BLOCK + index % DSTREAM_PAYLOAD,
            false => index,
        }
    }

    fn index(&self, offset: usize) -> usize {
        let (block, within) = (offset / DSTREAM_BLOCK, offset % DSTREAM_BLOCK);
        match self.has_footers {
            true => block * DSTREAM_PAYLOAD + within.min(DSTREAM_PAYLOAD),
            false => offset,
        }
    }
}

//! A source's bytes as a chain of pieces, which can be followed both ways across windows.

use std::collections::VecDeque;

use super::Windows;
use super::window::{Cut, Grid};

/// One source's share of a buffer.
#[derive(Clone, Copy)]
pub struct Lane<'a> {
    pub windows: &'a Windows,
    pub grid: Grid<'a>,
    pub lane: u8,
}

impl<'a> Lane<'a> {
    /// The pieces in one window. They are never empty.
    pub fn pieces(self, index: u32) -> impl DoubleEndedIterator<Item = Piece<'a>> {
        let (window, lane) =
            (self.windows.get(&self.grid, index, self.lane), usize::from(self.lane));
        (0..window.cuts[lane].len()).map(move |nth| {
            let cut = window.cuts[lane][nth].clone();
            Piece { lane: self, index, continues_later: cut.run == window.outline.last_run, cut }
        })
    }

    /// The pieces of the first of `windows` that has any, unless the run ends before that.
    fn nearest(
        self,
        windows: impl Iterator<Item = u32>,
    ) -> Option<impl DoubleEndedIterator<Item = Piece<'a>>> {
        for index in windows {
            let outline = self.windows.outline(&self.grid, index);
            if outline.lanes >> self.lane & 1 == 1 {
                return Some(self.pieces(index));
            }
            if outline.last_run != 0 {
                break;
            }
        }
        None
    }
}

/// The part of a run that lies in one window. A run ends with its chunk, or at a barrier.
#[derive(Clone)]
pub struct Piece<'a> {
    lane: Lane<'a>,
    /// The window's.
    pub index: u32,
    cut: Cut,
    continues_later: bool,
}

impl Piece<'_> {
    pub fn chunk(&self) -> usize {
        self.cut.chunk
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.cut.stream {
            Some(stream) => &stream.bytes()[self.cut.range.clone()],
            None => &self.lane.grid.chunks[self.cut.chunk].data[self.cut.range.clone()],
        }
    }

    /// Where `bytes()[index]` is in the chunk.
    fn offset_of(&self, index: usize, hint: &mut usize) -> usize {
        let index = self.cut.range.start + index;
        self.cut.stream.as_ref().map_or(index, |stream| stream.offset_of(index, hint))
    }

    fn chunk_start(&self) -> u64 {
        self.lane.grid.chunks[self.chunk()].file_offset
    }

    pub fn file_offset(&self) -> u64 {
        self.chunk_start() + self.offset_of(0, &mut 0) as u64
    }

    fn continues_earlier(&self) -> bool {
        self.cut.run == 0
    }

    /// The piece before this one in its run.
    pub fn previous(&self) -> Option<Self> {
        let windows = self.continues_earlier().then_some(0..self.index)?;
        self.lane.nearest(windows.rev())?.next_back().filter(|piece| piece.continues_later)
    }

    /// The piece after this one in its run.
    pub fn next(&self) -> Option<Self> {
        let windows = self.continues_later.then(|| self.index + 1..self.lane.grid.windows())?;
        self.lane.nearest(windows)?.next().filter(Self::continues_earlier)
    }
}

/// The way back from a position in a stream to the capture, for the bytes being decoded.
#[derive(Default)]
pub struct Trail<'a> {
    /// Each with the position of its first byte.
    pieces: VecDeque<(u64, Piece<'a>)>,
    hint: usize,
}

impl<'a> Trail<'a> {
    pub(super) fn push(&mut self, position: u64, piece: Piece<'a>) {
        self.pieces.push_back((position, piece));
    }

    pub(super) fn forget_before(&mut self, position: u64) {
        while self.pieces.get(1).is_some_and(|&(start, _)| start <= position) {
            self.pieces.pop_front();
        }
    }

    /// Where the byte at `position` is in its chunk. The stream's end stands for its last byte.
    #[inline]
    pub fn chunk_offset(&mut self, position: u64) -> usize {
        let after = match self.pieces.len() {
            1 => 1,
            _ => self.pieces.partition_point(|&(start, _)| start <= position).max(1),
        };
        let (start, piece) = &self.pieces[after - 1];
        let index = (position.saturating_sub(*start) as usize).min(piece.cut.range.len() - 1);
        piece.offset_of(index, &mut self.hint)
    }

    pub fn file_offset(&mut self, position: u64) -> u64 {
        self.pieces[0].1.chunk_start() + self.chunk_offset(position) as u64
    }
}

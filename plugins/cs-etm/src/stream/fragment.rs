//! A stream as a chain of fragments, which can be followed in both directions across windows.

use std::collections::VecDeque;

use super::cache::WindowCache;
use super::window::{Extent, Windowing};

/// The bytes of one source in a buffer.
#[derive(Clone, Copy)]
pub struct SourceStream<'a> {
    pub windows: &'a WindowCache,
    pub windowing: Windowing<'a>,
    pub stream_id: u8,
}

impl<'a> SourceStream<'a> {
    /// The stream's fragments in the window at `index`. No fragment is empty.
    pub fn fragments(self, index: u32) -> impl DoubleEndedIterator<Item = Fragment<'a>> {
        let (window, stream_id) =
            (self.windows.get(&self.windowing, index, self.stream_id), usize::from(self.stream_id));
        (0..window.extents[stream_id].len()).map(move |nth| {
            let extent = window.extents[stream_id][nth].clone();
            Fragment {
                stream: self,
                window: index,
                continues_later: extent.segment == window.summary.last_segment,
                extent,
            }
        })
    }

    /// The fragments of the first of `windows` that has any. Returns `None` if the segment ends in
    /// a window before that one.
    fn nearest(
        self,
        windows: impl Iterator<Item = u32>,
    ) -> Option<impl DoubleEndedIterator<Item = Fragment<'a>>> {
        for index in windows {
            let summary = self.windows.summary(&self.windowing, index);
            if summary.stream_ids >> self.stream_id & 1 == 1 {
                return Some(self.fragments(index));
            }
            if summary.last_segment != 0 {
                break;
            }
        }
        None
    }
}

/// The part of a segment that lies in one window.
#[derive(Clone)]
pub struct Fragment<'a> {
    stream: SourceStream<'a>,
    /// The index of the window.
    pub window: u32,
    extent: Extent,
    continues_later: bool,
}

impl Fragment<'_> {
    pub fn chunk(&self) -> usize {
        self.extent.chunk
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.extent.stream {
            Some(stream) => &stream.bytes()[self.extent.range.clone()],
            None => {
                &self.stream.windowing.chunks[self.extent.chunk].data[self.extent.range.clone()]
            }
        }
    }

    /// Where `bytes()[index]` is in the chunk.
    fn offset_of(&self, index: usize, hint: &mut usize) -> usize {
        let index = self.extent.range.start + index;
        self.extent.stream.as_ref().map_or(index, |stream| stream.offset_of(index, hint))
    }

    fn chunk_start(&self) -> u64 {
        self.stream.windowing.chunks[self.chunk()].file_offset
    }

    pub fn file_offset(&self) -> u64 {
        self.chunk_start() + self.offset_of(0, &mut 0) as u64
    }

    fn continues_earlier(&self) -> bool {
        self.extent.segment == 0
    }

    /// The fragment before this one in its segment.
    pub fn previous(&self) -> Option<Self> {
        let windows = self.continues_earlier().then_some(0..self.window)?;
        self.stream.nearest(windows.rev())?.next_back().filter(|fragment| fragment.continues_later)
    }

    /// The fragment after this one in its segment.
    pub fn next(&self) -> Option<Self> {
        let windows =
            self.continues_later.then(|| self.window + 1..self.stream.windowing.windows())?;
        self.stream.nearest(windows)?.next().filter(Self::continues_earlier)
    }
}

/// Maps the stream positions of the bytes being decoded back to offsets in their chunk and file.
#[derive(Default)]
pub struct OffsetMap<'a> {
    /// Each fragment comes with the stream position of its first byte.
    fragments: VecDeque<(u64, Fragment<'a>)>,
    hint: usize,
}

impl<'a> OffsetMap<'a> {
    pub fn push(&mut self, position: u64, fragment: Fragment<'a>) {
        self.fragments.push_back((position, fragment));
    }

    pub fn forget_before(&mut self, position: u64) {
        while self.fragments.get(1).is_some_and(|&(start, _)| start <= position) {
            self.fragments.pop_front();
        }
    }

    /// The offset in its chunk of the byte at `position`. A position past the end maps to the last
    /// byte.
    #[inline]
    pub fn chunk_offset(&mut self, position: u64) -> usize {
        let after = match self.fragments.len() {
            1 => 1,
            _ => self.fragments.partition_point(|&(start, _)| start <= position).max(1),
        };
        let (start, fragment) = &self.fragments[after - 1];
        let index = (position.saturating_sub(*start) as usize).min(fragment.extent.range.len() - 1);
        fragment.offset_of(index, &mut self.hint)
    }

    pub fn file_offset(&mut self, position: u64) -> u64 {
        self.fragments[0].1.chunk_start() + self.chunk_offset(position) as u64
    }
}

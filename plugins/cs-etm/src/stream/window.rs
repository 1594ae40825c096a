//! Divides a buffer into windows of equal size, and deformats a window for all its sources at once.

use std::ops::Range;
use std::sync::Arc;

use hwtrace_plugin_api::{BlockMap, Chunk};

use crate::frames::{Boundary, DeformattedStream, Frames, IDS};
use crate::topology::{OWN_STREAM, TraceBuffer};

/// Bounds the memory that one thread needs for frames.
const MAX_FRAMED_WINDOW: u64 = 2 << 20;
/// Each window needs a table of all trace IDs, which makes smaller windows wasteful.
const MIN_FRAMED_WINDOW: u64 = 64;

/// A buffer and the size of its windows.
#[derive(Clone, Copy)]
pub struct Windowing<'a> {
    pub buffer: &'a TraceBuffer,
    pub chunks: &'a [Chunk<'a>],
    pub(super) window_bytes: u64,
}

impl<'a> Windowing<'a> {
    pub fn new(buffer: &'a TraceBuffer, chunks: &'a [Chunk<'a>], unit_bytes: u64) -> Self {
        let wanted = match buffer.framing {
            // Each source has only a share of the window but needs a whole warm-up, so windows grow
            // with the number of sources.
            Some(_) => (unit_bytes.saturating_mul(buffer.sources.len().div_ceil(8) as u64))
                .clamp(MIN_FRAMED_WINDOW, MAX_FRAMED_WINDOW),
            None => unit_bytes.min(buffer.len()),
        };
        let least = buffer.len() / u64::from(u32::MAX) + 1;
        Self { buffer, chunks, window_bytes: wanted.max(least) }
    }

    pub fn windows(&self) -> u32 {
        self.buffer.len().div_ceil(self.window_bytes) as u32
    }

    /// The index of each chunk in a window, and the bytes of it that the window covers.
    pub fn parts(&self, window: u32) -> impl Iterator<Item = (usize, Range<usize>)> + use<'a> {
        let start = u64::from(window) * self.window_bytes;
        self.buffer.parts(start..start + self.window_bytes)
    }
}

/// Where the bytes of one fragment are stored.
#[derive(Clone)]
pub struct Extent {
    pub chunk: usize,
    /// The deformatted stream that `range` indexes, or `None` if it indexes the chunk itself.
    pub stream: Option<Arc<DeformattedStream>>,
    pub range: Range<usize>,
    /// The number of segment boundaries in the window before these bytes. Segment 0 continues from
    /// the previous window.
    pub segment: u32,
}

/// Enough about a window to skip it without deformatting it again.
#[derive(Clone, Copy, Default)]
pub struct WindowSummary {
    /// A bit for each stream ID that has bytes in the window.
    pub stream_ids: u128,
    /// The segment that continues in the next window, where it is segment 0.
    pub last_segment: u32,
}

#[derive(Clone, Default)]
pub struct Window {
    pub summary: WindowSummary,
    /// The extents of each stream, indexed by stream ID.
    pub extents: Vec<Vec<Extent>>,
}

impl Window {
    /// `boundaries` has each chunk's [`BoundaryIndex`](crate::frames::BoundaryIndex).
    pub fn read(
        windowing: &Windowing<'_>,
        index: u32,
        boundaries: &BlockMap<Vec<Boundary>>,
    ) -> Self {
        let ids = if windowing.buffer.framing.is_some() { IDS } else { 0 };
        let (mut streams, mut taken) = (vec![DeformattedStream::default(); ids], [0; IDS]);
        let (mut found, mut last_segment) = (Vec::new(), 0);
        for (chunk, range) in windowing.parts(index) {
            let data = windowing.chunks[chunk].data.as_slice();
            let mut segment = last_segment + u32::from(range.start == 0);
            if let Some(framing) = windowing.buffer.framing {
                let own_id = windowing.buffer.own_id(&windowing.chunks[chunk]);
                let frames = Frames::new(data, framing, boundaries.entry(chunk as u32));
                frames.deformat(range.clone(), &mut streams, |streams, ids, at_barrier| {
                    for id in ids {
                        let end = streams[usize::from(id)].bytes().len();
                        let range = std::mem::replace(&mut taken[usize::from(id)], end)..end;
                        let stream_id = if Some(id) == own_id { OWN_STREAM } else { id };
                        found.push((stream_id, id, Extent { chunk, stream: None, range, segment }));
                    }
                    segment += u32::from(at_barrier);
                });
            } else {
                found.push((
                    OWN_STREAM,
                    0,
                    Extent { chunk, stream: None, range: range.clone(), segment },
                ));
            }
            last_segment = segment + u32::from(range.end == data.len());
        }

        let share = |mut stream: DeformattedStream| {
            stream.shrink();
            (!stream.bytes().is_empty()).then(|| Arc::new(stream))
        };
        let streams: Vec<_> = streams.into_iter().map(share).collect();
        let (mut extents, mut stream_ids) = (vec![Vec::new(); ids.max(1)], 0);
        for (stream_id, id, extent) in found {
            let stream = streams.get(usize::from(id)).cloned().flatten();
            extents[usize::from(stream_id)].push(Extent { stream, ..extent });
            stream_ids |= 1 << stream_id;
        }
        Self { summary: WindowSummary { stream_ids, last_segment }, extents }
    }

    /// Whether this copy has the stream's bytes. The cache's sparse copies leave some streams out.
    pub fn has(&self, stream_id: u8) -> bool {
        self.summary.stream_ids >> stream_id & 1 == 0
            || !self.extents[usize::from(stream_id)].is_empty()
    }
}

//! A buffer in windows of equal size, each sorted by source once for all the sources in it.

use std::ops::Range;
use std::sync::Arc;

use hwtrace_plugin_api::Chunk;

use crate::frames::{Frames, IDS, Stream};
use crate::topology::{Buffer, OWN_LANE};

/// Bounds the memory that one thread needs for frames.
const MAX_FRAMED_WINDOW: u64 = 2 << 20;
/// Each window costs a table of all trace IDs.
const MIN_FRAMED_WINDOW: u64 = 64;

/// How a buffer is cut into windows. A unit is one source's part of one window.
#[derive(Clone, Copy)]
pub struct Grid<'a> {
    pub buffer: &'a Buffer,
    pub chunks: &'a [Chunk<'a>],
    pub(super) window_bytes: u64,
}

impl<'a> Grid<'a> {
    pub fn new(buffer: &'a Buffer, chunks: &'a [Chunk<'a>], unit_bytes: u64) -> Self {
        let wanted = match buffer.framing {
            // Each source has only a share of the window, and pays for its own warm-up.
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

/// One source's bytes from one chunk, with no loss among them.
#[derive(Clone)]
pub struct Cut {
    pub chunk: usize,
    /// What `range` is in; `None` for the chunk itself.
    pub stream: Option<Arc<Stream>>,
    pub range: Range<usize>,
    /// How many times decoding started afresh in the window before these bytes.
    pub run: u32,
}

/// What it takes to skip a window without reading it.
#[derive(Clone, Copy, Default)]
pub struct Outline {
    /// A bit for each lane that has bytes.
    pub lanes: u128,
    /// The run that goes on in the next window, as its run 0.
    pub last_run: u32,
}

#[derive(Clone, Default)]
pub struct Window {
    pub outline: Outline,
    /// For each lane.
    pub cuts: Vec<Vec<Cut>>,
}

impl Window {
    pub fn read(grid: &Grid<'_>, index: u32) -> Self {
        let ids = if grid.buffer.framing.is_some() { IDS } else { 0 };
        let (mut streams, mut taken) = (vec![Stream::default(); ids], [0; IDS]);
        let (mut found, mut last_run) = (Vec::new(), 0);
        for (chunk, range) in grid.parts(index) {
            let data = grid.chunks[chunk].data.as_slice();
            let mut run = last_run + u32::from(range.start == 0);
            if let Some(framing) = grid.buffer.framing {
                let own_id = grid.buffer.own_id(&grid.chunks[chunk]);
                let frames = Frames::new(data, framing);
                frames.scatter(range.clone(), &mut streams, |streams, ids, at_barrier| {
                    for id in ids {
                        let end = streams[usize::from(id)].bytes().len();
                        let range = std::mem::replace(&mut taken[usize::from(id)], end)..end;
                        let lane = if Some(id) == own_id { OWN_LANE } else { id };
                        found.push((lane, id, Cut { chunk, stream: None, range, run }));
                    }
                    run += u32::from(at_barrier);
                });
            } else {
                found.push((OWN_LANE, 0, Cut { chunk, stream: None, range: range.clone(), run }));
            }
            last_run = run + u32::from(range.end == data.len());
        }

        let share = |mut stream: Stream| {
            stream.shrink();
            (!stream.bytes().is_empty()).then(|| Arc::new(stream))
        };
        let streams: Vec<_> = streams.into_iter().map(share).collect();
        let (mut cuts, mut lanes) = (vec![Vec::new(); ids.max(1)], 0);
        for (lane, id, cut) in found {
            let stream = streams.get(usize::from(id)).cloned().flatten();
            cuts[usize::from(lane)].push(Cut { stream, ..cut });
            lanes |= 1 << lane;
        }
        Self { outline: Outline { lanes, last_run }, cuts }
    }

    /// Whether it holds all that the lane has in the window.
    pub fn has(&self, lane: u8) -> bool {
        self.outline.lanes >> lane & 1 == 0 || !self.cuts[usize::from(lane)].is_empty()
    }
}

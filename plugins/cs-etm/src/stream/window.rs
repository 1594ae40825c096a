//! A buffer in windows of equal size, each sorted by source once for all the sources in it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use hwtrace_plugin_api::Chunk;
use rustc_hash::FxHashMap;

use crate::frames::{Frames, IDS, Stream};
use crate::topology::{Buffer, OWN_LANE};

/// Bounds the memory that one thread needs for frames.
const MAX_FRAMED_WINDOW: u64 = 2 << 20;
/// About how many trace bytes the cache holds.
const CACHE_BYTES: u64 = 16 << 20;
const MAX_CACHED: u64 = 256;

/// How a buffer is cut into windows. A unit is one source's part of one window.
#[derive(Clone, Copy)]
pub struct Grid<'a> {
    pub buffer: &'a Buffer,
    pub chunks: &'a [Chunk<'a>],
    window_bytes: u64,
}

impl<'a> Grid<'a> {
    pub fn new(buffer: &'a Buffer, chunks: &'a [Chunk<'a>], unit_bytes: u64) -> Self {
        let wanted = match buffer.framing {
            // Each source has only a share of the window, and pays for its own warm-up.
            Some(_) => unit_bytes.saturating_mul(buffer.sources.len().div_ceil(8) as u64),
            None => unit_bytes,
        };
        let most = if buffer.framing.is_some() { MAX_FRAMED_WINDOW } else { buffer.len() };
        let least = buffer.len() / u64::from(u32::MAX) + 1;
        Self { buffer, chunks, window_bytes: wanted.min(most).max(least) }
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
pub struct Cut {
    pub chunk: usize,
    /// Which of the window's streams `range` is in; `None` if it is in the chunk itself.
    pub id: Option<u8>,
    pub range: Range<usize>,
    /// How many times decoding started afresh in the window before these bytes.
    pub run: u32,
}

/// What is worth keeping of a window that has left the cache.
#[derive(Clone, Copy, Default)]
pub struct Outline {
    /// A bit for each lane that has bytes.
    pub lanes: u128,
    /// The run that goes on in the next window, as its run 0.
    pub last_run: u32,
}

#[derive(Default)]
pub struct Window {
    pub outline: Outline,
    pub streams: Vec<Stream>,
    /// For each lane.
    pub cuts: Vec<Vec<Cut>>,
}

impl Window {
    fn read(grid: &Grid<'_>, index: u32) -> Self {
        let (buffer, mut window) = (grid.buffer, Self::default());
        let Self { outline, streams, cuts } = &mut window;
        let ids = if buffer.framing.is_some() { IDS } else { 0 };
        streams.resize_with(ids, Stream::default);
        cuts.resize_with(ids.max(1), Vec::new);
        let mut taken = [0; IDS];
        for (chunk, range) in grid.parts(index) {
            let data = grid.chunks[chunk].data.as_slice();
            let mut run = outline.last_run + u32::from(range.start == 0);
            let mut add = |lane: u8, cut| {
                outline.lanes |= 1 << lane;
                cuts[usize::from(lane)].push(cut);
            };
            if let Some(framing) = buffer.framing {
                let own_id = buffer.own_id(&grid.chunks[chunk]);
                let frames = Frames::new(data, framing);
                frames.scatter(range.clone(), streams, |streams, ids, at_barrier| {
                    for id in ids {
                        let end = streams[usize::from(id)].bytes.len();
                        let range = std::mem::replace(&mut taken[usize::from(id)], end)..end;
                        let lane = if Some(id) == own_id { OWN_LANE } else { id };
                        add(lane, Cut { chunk, id: Some(id), range, run });
                    }
                    run += u32::from(at_barrier);
                });
            } else {
                add(OWN_LANE, Cut { chunk, id: None, range: range.clone(), run });
            }
            outline.last_run = run + u32::from(range.end == data.len());
        }
        window
    }
}

/// The buffer's first source, the size of its windows, and the window.
type Key = (u32, u64, u32);
type Slot = Arc<OnceLock<Arc<Window>>>;

/// The deformatted windows that were used last, shared by all threads.
#[derive(Default)]
pub struct Windows {
    recent: Mutex<VecDeque<(Key, Slot)>>,
    outlines: Mutex<FxHashMap<Key, Outline>>,
}

impl Windows {
    pub fn get(&self, grid: &Grid<'_>, index: u32) -> Arc<Window> {
        if grid.buffer.framing.is_none() {
            return Arc::new(Window::read(grid, index));
        }
        let (slot, is_new) = self.slot(grid, index);
        // Rather than wait for the thread that reads this window, read the one both need next.
        if !is_new && slot.get().is_none() && index + 1 < grid.windows() {
            let (next, is_new) = self.slot(grid, index + 1);
            if is_new {
                self.fill(&next, grid, index + 1);
            }
        }
        self.fill(&slot, grid, index)
    }

    /// The outline of a window, if some thread has read it.
    pub fn outline(&self, grid: &Grid<'_>, index: u32) -> Option<Outline> {
        self.outlines.lock().unwrap_or_else(PoisonError::into_inner).get(&key(grid, index)).copied()
    }

    fn fill(&self, slot: &Slot, grid: &Grid<'_>, index: u32) -> Arc<Window> {
        Arc::clone(slot.get_or_init(|| {
            let window = Window::read(grid, index);
            let mut outlines = self.outlines.lock().unwrap_or_else(PoisonError::into_inner);
            outlines.insert(key(grid, index), window.outline);
            Arc::new(window)
        }))
    }

    /// The window's place in the cache, and whether this call made it.
    fn slot(&self, grid: &Grid<'_>, index: u32) -> (Slot, bool) {
        let key = key(grid, index);
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let found = recent.iter().position(|(known, _)| *known == key);
        let slot = found.and_then(|at| recent.remove(at)).map(|(_, slot)| slot).unwrap_or_default();
        recent.push_front((key, Arc::clone(&slot)));
        recent.truncate((CACHE_BYTES / grid.window_bytes).min(MAX_CACHED) as usize);
        (slot, found.is_none())
    }
}

fn key(grid: &Grid<'_>, index: u32) -> Key {
    (grid.buffer.sources.start, grid.window_bytes, index)
}

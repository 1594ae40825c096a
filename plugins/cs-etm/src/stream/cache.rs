//! A cache of deformatted windows, shared by all decoding threads.
//!
//! A window of frames holds several sources, and a work unit also reads neighbouring windows to
//! find its A-syncs. Without the cache, each window would be deformatted many times.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use hwtrace_plugin_api::BlockMap;
use rustc_hash::FxHashMap;

use super::window::{Extent, Window, WindowSummary, Windowing};
use crate::frames::Boundary;

/// The approximate limit on the trace bytes in complete windows.
const COMPLETE_BYTES: u64 = 16 << 20;
const MAX_COMPLETE: u64 = 256;
/// A stream is sparse in a window if it has less than 1/512 of the bytes. Its A-syncs are then
/// further apart than the complete windows in the cache reach.
const SPARSE_STREAM_SHARE: u64 = 512;
const MIN_SPARSE_STREAM_BYTES: usize = 64;
/// The approximate limit on the memory for the sparse streams of older windows.
const SPARSE_BYTES: usize = 16 << 20;

/// The buffer's first source, which identifies the buffer; the window size; and the window's index.
type WindowKey = (u32, u64, u32);
/// Filled by the first thread that needs the window, while any others wait.
type WindowSlot = Arc<OnceLock<Arc<Window>>>;

#[derive(Default)]
pub struct WindowCache {
    entries: Mutex<CacheEntries>,
    /// By chunk.
    boundaries: BlockMap<Vec<Boundary>>,
}

/// A window is cached in three forms, and the largest is evicted first: the complete window, then
/// the copy of its sparse streams. Its summary is a few bytes, and is never evicted.
#[derive(Default)]
struct CacheEntries {
    /// The most recently used window is at the front.
    complete: VecDeque<(WindowKey, WindowSlot)>,
    sparse: FxHashMap<WindowKey, Arc<Window>>,
    /// The key and size of each entry of `sparse`, oldest first.
    sparse_sizes: VecDeque<(WindowKey, usize)>,
    sparse_bytes: usize,
    summaries: FxHashMap<WindowKey, WindowSummary>,
}

impl WindowCache {
    /// The window at `index`. It holds all of `stream_id`'s bytes, but may lack other streams.
    pub fn get(&self, windowing: &Windowing<'_>, index: u32, stream_id: u8) -> Arc<Window> {
        if windowing.buffer.framing.is_none() {
            return Arc::new(Window::read(windowing, index, &self.boundaries));
        }
        let mut entries = self.lock();
        if let Some(window) =
            entries.sparse.get(&key(windowing, index)).filter(|sparse| sparse.has(stream_id))
        {
            return Arc::clone(window);
        }
        let (slot, is_new) = entries.slot(windowing, index);
        // Rather than wait while another thread deformats this window, deformat the next one, which
        // both will need.
        let would_wait = !is_new && slot.get().is_none() && index + 1 < windowing.windows();
        let next = would_wait.then(|| entries.slot(windowing, index + 1));
        drop(entries);
        if let Some((next, true)) = next {
            self.fill(&next, windowing, index + 1);
        }
        self.fill(&slot, windowing, index)
    }

    pub fn summary(&self, windowing: &Windowing<'_>, index: u32) -> WindowSummary {
        let known = self.lock().summaries.get(&key(windowing, index)).copied();
        known.unwrap_or_else(|| self.get(windowing, index, 0).summary)
    }

    fn lock(&self) -> MutexGuard<'_, CacheEntries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn fill(&self, slot: &WindowSlot, windowing: &Windowing<'_>, index: u32) -> Arc<Window> {
        Arc::clone(slot.get_or_init(|| {
            let window = Window::read(windowing, index, &self.boundaries);
            let sparse = sparse_streams(&window, windowing);
            let mut entries = self.lock();
            entries.summaries.insert(key(windowing, index), window.summary);
            if let Some((sparse, size)) = sparse {
                entries.keep_sparse(key(windowing, index), sparse, size);
            }
            Arc::new(window)
        }))
    }
}

impl CacheEntries {
    /// The slot of a complete window, now the most recently used, and whether it had to be created.
    fn slot(&mut self, windowing: &Windowing<'_>, index: u32) -> (WindowSlot, bool) {
        let key = key(windowing, index);
        let found = self.complete.iter().position(|(known, _)| *known == key);
        let slot = found.and_then(|at| self.complete.remove(at)).unwrap_or_default().1;
        self.complete.push_front((key, Arc::clone(&slot)));
        self.complete
            .truncate((COMPLETE_BYTES / windowing.window_bytes).clamp(2, MAX_COMPLETE) as usize);
        (slot, found.is_none())
    }

    fn keep_sparse(&mut self, key: WindowKey, window: Window, size: usize) {
        if self.sparse.insert(key, Arc::new(window)).is_none() {
            self.sparse_sizes.push_back((key, size));
            self.sparse_bytes += size;
        }
        while self.sparse_bytes > SPARSE_BYTES
            && let Some((oldest, size)) = self.sparse_sizes.pop_front()
        {
            self.sparse.remove(&oldest);
            self.sparse_bytes -= size;
        }
    }
}

/// A copy of `window` with only its sparse streams, and its approximate size in memory. Returns
/// `None` if no stream is sparse.
fn sparse_streams(window: &Window, windowing: &Windowing<'_>) -> Option<(Window, usize)> {
    let most = MIN_SPARSE_STREAM_BYTES.max((windowing.window_bytes / SPARSE_STREAM_SHARE) as usize);
    let len = |extents: &[Extent]| extents.iter().map(|extent| extent.range.len()).sum::<usize>();
    let sparse =
        |extents: &Vec<Extent>| if len(extents) < most { extents.clone() } else { Vec::new() };
    let extents: Vec<_> = window.extents.iter().map(sparse).collect();
    // The factor of 3 allows for the offsets that a stream stores besides its bytes.
    let size: usize =
        extents.iter().map(|extents| 3 * len(extents) + size_of_val(&extents[..])).sum();
    let overhead = size_of_val(&extents[..]);
    (size != 0).then_some((Window { summary: window.summary, extents }, size + overhead))
}

fn key(windowing: &Windowing<'_>, index: u32) -> WindowKey {
    (windowing.buffer.sources.start, windowing.window_bytes, index)
}

//! The deformatted windows that threads share.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

use super::window::{Cut, Grid, Outline, Window};

/// About how many trace bytes the whole windows in the cache hold.
const WHOLE_BYTES: u64 = 16 << 20;
const MAX_WHOLE: u64 = 256;
/// A source with less than this share of the bytes has its sync points further apart than the
/// whole windows reach.
const THIN_LANE_SHARE: u64 = 512;
const MIN_THIN_LANE_BYTES: usize = 64;
/// About how much memory the thin lanes of older windows take.
const THIN_BYTES: usize = 16 << 20;

/// The buffer's first source, the size of its windows, and the window.
type Key = (u32, u64, u32);
type Slot = Arc<OnceLock<Arc<Window>>>;

#[derive(Default)]
pub struct Windows(Mutex<Shelves>);

/// The less there is of a window, the longer it is kept.
#[derive(Default)]
struct Shelves {
    /// The one used last comes first.
    whole: VecDeque<(Key, Slot)>,
    thin: FxHashMap<Key, Arc<Window>>,
    /// The oldest comes first, with its size.
    thin_sizes: VecDeque<(Key, usize)>,
    thin_bytes: usize,
    outlines: FxHashMap<Key, Outline>,
}

impl Windows {
    /// A window that has at least this lane.
    pub fn get(&self, grid: &Grid<'_>, index: u32, lane: u8) -> Arc<Window> {
        if grid.buffer.framing.is_none() {
            return Arc::new(Window::read(grid, index));
        }
        let mut shelves = self.lock();
        if let Some(window) = shelves.thin.get(&key(grid, index)).filter(|thin| thin.has(lane)) {
            return Arc::clone(window);
        }
        let (slot, is_new) = shelves.slot(grid, index);
        // Rather than wait for the thread that reads this window, read the one both need next.
        let would_wait = !is_new && slot.get().is_none() && index + 1 < grid.windows();
        let next = would_wait.then(|| shelves.slot(grid, index + 1));
        drop(shelves);
        if let Some((next, true)) = next {
            self.fill(&next, grid, index + 1);
        }
        self.fill(&slot, grid, index)
    }

    pub fn outline(&self, grid: &Grid<'_>, index: u32) -> Outline {
        let known = self.lock().outlines.get(&key(grid, index)).copied();
        known.unwrap_or_else(|| self.get(grid, index, 0).outline)
    }

    fn lock(&self) -> MutexGuard<'_, Shelves> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn fill(&self, slot: &Slot, grid: &Grid<'_>, index: u32) -> Arc<Window> {
        Arc::clone(slot.get_or_init(|| {
            let window = Window::read(grid, index);
            let thin = thin_lanes(&window, grid);
            let mut shelves = self.lock();
            shelves.outlines.insert(key(grid, index), window.outline);
            if let Some((thin, size)) = thin {
                shelves.keep_thin(key(grid, index), thin, size);
            }
            Arc::new(window)
        }))
    }
}

impl Shelves {
    /// The window's place among the whole ones, and whether this call made it.
    fn slot(&mut self, grid: &Grid<'_>, index: u32) -> (Slot, bool) {
        let key = key(grid, index);
        let found = self.whole.iter().position(|(known, _)| *known == key);
        let slot = found.and_then(|at| self.whole.remove(at)).unwrap_or_default().1;
        self.whole.push_front((key, Arc::clone(&slot)));
        self.whole.truncate((WHOLE_BYTES / grid.window_bytes).clamp(2, MAX_WHOLE) as usize);
        (slot, found.is_none())
    }

    fn keep_thin(&mut self, key: Key, window: Window, size: usize) {
        if self.thin.insert(key, Arc::new(window)).is_none() {
            self.thin_sizes.push_back((key, size));
            self.thin_bytes += size;
        }
        while self.thin_bytes > THIN_BYTES
            && let Some((oldest, size)) = self.thin_sizes.pop_front()
        {
            self.thin.remove(&oldest);
            self.thin_bytes -= size;
        }
    }
}

/// A copy of `window` with only its thin lanes, if it has any, and about the memory that it takes.
fn thin_lanes(window: &Window, grid: &Grid<'_>) -> Option<(Window, usize)> {
    let most = MIN_THIN_LANE_BYTES.max((grid.window_bytes / THIN_LANE_SHARE) as usize);
    let len = |cuts: &[Cut]| cuts.iter().map(|cut| cut.range.len()).sum::<usize>();
    let thin = |cuts: &Vec<Cut>| if len(cuts) < most { cuts.clone() } else { Vec::new() };
    let cuts: Vec<_> = window.cuts.iter().map(thin).collect();
    // A stream has offsets as well as bytes.
    let size: usize = cuts.iter().map(|cuts| 3 * len(cuts) + size_of_val(&cuts[..])).sum();
    let overhead = size_of_val(&cuts[..]);
    (size != 0).then_some((Window { outline: window.outline, cuts }, size + overhead))
}

fn key(grid: &Grid<'_>, index: u32) -> Key {
    (grid.buffer.sources.start, grid.window_bytes, index)
}

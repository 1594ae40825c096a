//! A table by block id that threads fill in together.

use std::sync::OnceLock;

const FAN_OUT: usize = 1 << 10;

/// Entries that are each set once. They are allocated together, when the first one is needed.
type Level<T> = Box<[OnceLock<T>; FAN_OUT]>;

/// A value for each block id, worked out once and shared by all threads. Reading takes no lock.
///
/// It is a tree of small pages, so values never move, and memory follows the ids that are in use.
///
/// ```
/// let sizes = hwtrace_plugin_api::BlockMap::default();
/// assert_eq!(sizes.get_or_init(70_000, || 12), &12);
/// assert_eq!((sizes.get(70_000), sizes.get(70_001)), (Some(&12), None));
/// ```
pub struct BlockMap<T>(Level<Level<Level<T>>>);

fn level<T>() -> Level<T> {
    Box::new([const { OnceLock::new() }; FAN_OUT])
}

impl<T> Default for BlockMap<T> {
    fn default() -> Self {
        Self(level())
    }
}

impl<T> BlockMap<T> {
    /// The value for the block `id`, if a thread has set it.
    #[inline]
    pub fn get(&self, id: u32) -> Option<&T> {
        let [top, middle, leaf] = path(id);
        self.0.get(top)?.get()?[middle].get()?[leaf].get()
    }

    /// The value for the block `id`. If there is none, one thread calls `make` and others wait.
    #[inline]
    pub fn get_or_init(&self, id: u32, make: impl FnOnce() -> T) -> &T {
        self.entry(id).get_or_init(make)
    }

    /// The cell for the block `id`.
    ///
    /// # Panics
    /// If `id` is 2 to the 30 or more. No machine has the memory for that many blocks.
    #[inline]
    pub fn entry(&self, id: u32) -> &OnceLock<T> {
        let [top, middle, leaf] = path(id);
        &self.0[top].get_or_init(level)[middle].get_or_init(level)[leaf]
    }
}

#[inline]
fn path(id: u32) -> [usize; 3] {
    let id = id as usize;
    [id / FAN_OUT / FAN_OUT, id / FAN_OUT % FAN_OUT, id % FAN_OUT]
}

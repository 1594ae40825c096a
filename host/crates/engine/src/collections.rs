//! Small additions to vectors and maps, for the engine and the analyses.

use std::hash::Hash;
use std::ops::AddAssign;

use rustc_hash::FxHashMap;

/// The item at `index`. If there is none yet, `items` first grows with default values.
#[inline]
pub fn item_at<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
    if index >= items.len() {
        items.resize_with(index + 1, T::default);
    }
    &mut items[index]
}

/// The index of each flag that is set.
#[inline]
pub(crate) fn indices_of(flags: impl ExactSizeIterator<Item = bool>) -> Vec<u32> {
    // A branch on a flag would often be mispredicted. So every index is written, and the length
    // advances only past those that are set.
    let (mut indices, mut len) = (vec![0; flags.len()], 0);
    for (index, is_set) in (0..).zip(flags) {
        indices[len] = index;
        len += usize::from(is_set);
    }
    indices.truncate(len);
    indices
}

/// Adds each value in `more` to the sum for its key.
pub fn add_by_key<K: Eq + Hash, V: Default + AddAssign>(
    sums: &mut FxHashMap<K, V>,
    more: impl IntoIterator<Item = (K, V)>,
) {
    more.into_iter().for_each(|(key, value)| *sums.entry(key).or_default() += value);
}

/// Numbers distinct items in the order they come.
#[derive(Debug)]
pub struct Numbering<T> {
    numbers: FxHashMap<T, u32>,
    pub items: Vec<T>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self { numbers: FxHashMap::default(), items: Vec::new() }
    }
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    pub fn number(&mut self, item: T) -> u32 {
        *self.numbers.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() as u32 - 1
        })
    }
}

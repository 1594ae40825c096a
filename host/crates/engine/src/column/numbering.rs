//! Small numbers for keys of any type.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Numbers distinct items in the order they come.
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

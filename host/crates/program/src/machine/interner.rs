//! A table that threads add to while others read it.

use std::hash::Hash;
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;

/// Gives each distinct key a small id, from 0, and a value that never moves.
pub(super) struct Interner<K, V> {
    ids: Mutex<FxHashMap<K, u32>>,
    values: boxcar::Vec<V>,
}

impl<K: Eq + Hash, V> Interner<K, V> {
    pub fn new() -> Self {
        Self { ids: Mutex::default(), values: boxcar::Vec::new() }
    }

    pub fn intern(&self, key: K, make: impl FnOnce(&K) -> V) -> (u32, &V) {
        let mut ids = self.ids.lock().unwrap_or_else(PoisonError::into_inner);
        let id = *ids.entry(key).or_insert_with_key(|key| self.values.push(make(key)) as u32);
        (id, &self.values[id as usize])
    }

    pub fn get(&self, id: u32) -> Option<&V> {
        self.values.get(id as usize)
    }
}

//! Counts by key, which take memory for each key once, and not once for each thread.

use std::hash::{BuildHasher, Hash};
use std::mem::take;
use std::ops::AddAssign;
use std::sync::{Arc, Mutex};

use hwtrace_engine::Tuning;
use hwtrace_program::lock;
use rustc_hash::{FxBuildHasher, FxHashMap};

const SHARDS: usize = 64;
/// How much memory the keys of all the threads' own maps may take.
const OWN_BYTES: usize = 32 << 20;

/// One thread's counts. They move to maps that all its clones share when there are too many, and when
/// it is dropped. A clone starts with none of its own.
pub struct KeyCounts<K: Hash + Eq, V: Default + AddAssign = u64> {
    own: FxHashMap<K, V>,
    most: usize,
    shared: Arc<[Mutex<FxHashMap<K, V>>]>,
}

impl<K: Hash + Eq, V: Default + AddAssign> KeyCounts<K, V> {
    pub fn new(tuning: Tuning) -> Self {
        let most = OWN_BYTES / size_of::<(K, V)>() / tuning.threads.max(1);
        let shared = (0..SHARDS).map(|_| Mutex::default()).collect();
        Self { own: FxHashMap::default(), most, shared }
    }

    #[inline]
    pub fn add(&mut self, key: K, amount: V) {
        // `entry` is not inlined, and takes twice as long.
        match self.own.get_mut(&key) {
            Some(count) => *count += amount,
            None => self.add_new(key, amount),
        }
    }

    #[cold]
    fn add_new(&mut self, key: K, amount: V) {
        if self.own.len() >= self.most {
            self.share();
        }
        self.own.insert(key, amount);
    }

    fn share(&mut self) {
        for (key, count) in self.own.drain() {
            // A map places its keys by the lowest and highest bits of the same hash.
            let shard = &self.shared[(FxBuildHasher.hash_one(&key) >> 32) as usize % SHARDS];
            *lock(shard).entry(key).or_default() += count;
        }
    }

    /// Its own counts, and the shared ones unless a clone has taken them. A key may be in several.
    pub fn take_parts(&mut self) -> Vec<FxHashMap<K, V>> {
        let shared = self.shared.iter().map(|shard| take(&mut *lock(shard)));
        shared.chain([take(&mut self.own)]).filter(|part| !part.is_empty()).collect()
    }
}

impl<K: Hash + Eq, V: Default + AddAssign> Clone for KeyCounts<K, V> {
    fn clone(&self) -> Self {
        Self { own: FxHashMap::default(), most: self.most, shared: Arc::clone(&self.shared) }
    }
}

impl<K: Hash + Eq, V: Default + AddAssign> Drop for KeyCounts<K, V> {
    fn drop(&mut self) {
        self.share();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_that_move_to_the_shared_maps_are_kept() {
        let mut first = KeyCounts::<usize>::new(Tuning::default());
        first.most = 7;
        let mut tallies = vec![first; 3];
        (0..3000).for_each(|turn| tallies[turn % 3].add(turn % 100, 2));
        tallies.pop();
        let mut sums = [0; 100];
        for (key, count) in tallies.iter_mut().flat_map(KeyCounts::take_parts).flatten() {
            sums[key] += count;
        }
        assert_eq!(sums, [60; 100]);
    }
}

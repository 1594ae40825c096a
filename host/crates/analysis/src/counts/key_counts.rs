//! Counts by key, which take memory for each key once, and not once for each thread.

use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Mutex};

use hwtrace_engine::Tuning;
use hwtrace_program::lock;
use rustc_hash::{FxBuildHasher, FxHashMap};

const SHARDS: usize = 64;
/// How much memory the keys of all the threads' own maps may take.
const OWN_BYTES: usize = 32 << 20;

/// One thread's counts. When there are too many, they move to maps that all its clones share.
#[derive(Clone)]
pub(super) struct KeyCounts<K> {
    own: FxHashMap<K, u64>,
    most: usize,
    shared: Arc<[Mutex<FxHashMap<K, u64>>]>,
}

impl<K: Hash + Eq> KeyCounts<K> {
    pub fn new(tuning: Tuning) -> Self {
        let most = OWN_BYTES / size_of::<(K, u64)>() / tuning.threads.max(1);
        let shared = (0..SHARDS).map(|_| Mutex::default()).collect();
        Self { own: FxHashMap::default(), most, shared }
    }

    #[inline]
    pub fn count(&mut self, key: K) {
        // `entry` is not inlined, and takes twice as long.
        match self.own.get_mut(&key) {
            Some(count) => *count += 1,
            None => self.count_new(key),
        }
    }

    #[cold]
    fn count_new(&mut self, key: K) {
        if self.own.len() >= self.most {
            for (key, count) in self.own.drain() {
                // A map places its keys by the lowest and highest bits of the same hash.
                let shard = &self.shared[(FxBuildHasher.hash_one(&key) >> 32) as usize % SHARDS];
                *lock(shard).entry(key).or_default() += count;
            }
        }
        self.own.insert(key, 1);
    }

    /// Its own counts, and the shared ones unless a clone has taken them. A key may be in several.
    pub fn into_parts(self) -> impl Iterator<Item = FxHashMap<K, u64>> {
        let take = move |shard: usize| std::mem::take(&mut *lock(&self.shared[shard]));
        (0..SHARDS).map(take).chain([self.own]).filter(|part| !part.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_that_move_to_the_shared_maps_are_kept() {
        let mut tallies = vec![KeyCounts { most: 7, ..KeyCounts::new(Tuning::default()) }; 3];
        (0..3000).for_each(|turn| tallies[turn % 3].count(turn % 100));
        let mut sums = [0; 100];
        for (key, count) in tallies.into_iter().flat_map(KeyCounts::into_parts).flatten() {
            sums[key] += count;
        }
        assert_eq!(sums, [30; 100]);
    }
}

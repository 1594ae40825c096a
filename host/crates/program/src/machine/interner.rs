//! A table that threads add to while others read it.

use std::hash::{BuildHasher, Hash};
use std::sync::{Mutex, MutexGuard, PoisonError};

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

/// Enough that the threads of a large machine seldom want the same one.
const SHARDS: usize = 256;

/// Gives each distinct key a small id, from 0, and a value that never moves.
pub struct Interner<K, V = ()> {
    shards: Box<[InternerShard]>,
    entries: boxcar::Vec<(K, V)>,
}

/// The hashes and ids of some keys. The alignment avoids false sharing between locks.
#[derive(Default)]
#[repr(align(64))]
struct InternerShard(Mutex<HashTable<(u32, u32)>>);

impl<K, V> Default for Interner<K, V> {
    fn default() -> Self {
        let shards = (0..SHARDS).map(|_| InternerShard::default()).collect();
        Self { shards, entries: boxcar::Vec::new() }
    }
}

impl<K: Eq + Hash, V> Interner<K, V> {
    pub fn new() -> Self {
        Self::default()
    }

    /// `make` must not use this interner.
    pub fn intern(&self, key: K, make: impl FnOnce(&K) -> V) -> (u32, &V) {
        let (mut ids, hash) = self.shard(&key);
        let entry = ids.entry(
            FxBuildHasher.hash_one(hash),
            |&(_, id)| self.entries[id as usize].0 == key,
            |&(hash, _)| FxBuildHasher.hash_one(hash),
        );
        let add = || {
            let value = make(&key);
            (hash, self.entries.push((key, value)) as u32)
        };
        let (_, id) = *entry.or_insert_with(add).get();
        (id, &self.entries[id as usize].1)
    }

    pub fn find(&self, key: &K) -> Option<&V> {
        let (ids, hash) = self.shard(key);
        let is_key = |&(_, id): &(u32, u32)| self.entries[id as usize].0 == *key;
        self.get(ids.find(FxBuildHasher.hash_one(hash), is_key)?.1)
    }

    /// The shard that has `key`, and the hash that it has there.
    fn shard(&self, key: &K) -> (MutexGuard<'_, HashTable<(u32, u32)>>, u32) {
        let hash = FxBuildHasher.hash_one(key);
        let shard = &self.shards[(hash >> 32) as usize % SHARDS];
        (shard.0.lock().unwrap_or_else(PoisonError::into_inner), hash as u32)
    }

    pub fn key(&self, id: u32) -> Option<&K> {
        Some(&self.entries.get(id as usize)?.0)
    }

    pub fn get(&self, id: u32) -> Option<&V> {
        Some(&self.entries.get(id as usize)?.1)
    }
}

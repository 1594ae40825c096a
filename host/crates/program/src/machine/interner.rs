//! A table that threads add to while others read it.

use std::hash::{BuildHasher, Hash};
use std::sync::{Mutex, MutexGuard};

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::sync::lock;

/// Enough that the threads of a large machine seldom want the same one.
const SHARDS: usize = 256;

/// Finds ids by the hashes of their keys, which the caller keeps. Each shard has a lock of its own.
pub struct IdIndex(Box<[IdShard]>);

/// The hashes and ids of some keys. The alignment avoids false sharing between locks.
#[derive(Default)]
#[repr(align(64))]
struct IdShard(Mutex<HashTable<(u32, u32)>>);

impl Default for IdIndex {
    fn default() -> Self {
        Self((0..SHARDS).map(|_| IdShard::default()).collect())
    }
}

impl IdIndex {
    /// The id that has `key`, or else the one that `add` gives it. A key must always come with the
    /// same `shard`, which may be any number. The low bits of its hash give its place in the shard.
    #[inline]
    pub fn find_or_add<K>(
        &self,
        (shard, hash): (u64, u32),
        key: K,
        has_key: impl Fn(u32, &K) -> bool,
        add: impl FnOnce(K) -> u32,
    ) -> u32 {
        let mut ids = self.lock(shard);
        let is_same = |&(its_hash, id): &_| its_hash == hash && has_key(id, &key);
        let entry = ids.entry(widened(hash), is_same, |&(hash, _)| widened(hash));
        entry.or_insert_with(|| (hash, add(key))).get().1
    }

    fn find(&self, shard: u64, hash: u32, is_key: impl Fn(u32) -> bool) -> Option<u32> {
        Some(self.lock(shard).find(widened(hash), |&(_, id)| is_key(id))?.1)
    }

    #[inline]
    fn lock(&self, shard: u64) -> MutexGuard<'_, HashTable<(u32, u32)>> {
        lock(&self.0[shard as usize % SHARDS].0)
    }
}

/// A `HashTable` reads both ends of a 64-bit hash.
#[inline]
fn widened(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// Gives each distinct key a small id, from 0, and a value that never moves.
pub struct Interner<K, V = ()> {
    ids: IdIndex,
    entries: boxcar::Vec<(K, V)>,
}

impl<K, V> Default for Interner<K, V> {
    fn default() -> Self {
        Self { ids: IdIndex::default(), entries: boxcar::Vec::new() }
    }
}

impl<K: Eq + Hash, V> Interner<K, V> {
    pub fn new() -> Self {
        Self::default()
    }

    /// `make` must not use this interner.
    pub fn intern(&self, key: K, make: impl FnOnce(&K) -> V) -> (u32, &V) {
        let (hash, has_key) =
            (FxBuildHasher.hash_one(&key), |id, key: &K| self.key(id) == Some(key));
        let id = self.ids.find_or_add((hash >> 32, hash as u32), key, has_key, |key| {
            let value = make(&key);
            self.entries.push((key, value)) as u32
        });
        (id, &self.entries[id as usize].1)
    }

    pub fn find(&self, key: &K) -> Option<&V> {
        let hash = FxBuildHasher.hash_one(key);
        self.get(self.ids.find(hash >> 32, hash as u32, |id| self.key(id) == Some(key))?)
    }

    pub fn key(&self, id: u32) -> Option<&K> {
        Some(&self.entries.get(id as usize)?.0)
    }

    pub fn get(&self, id: u32) -> Option<&V> {
        Some(&self.entries.get(id as usize)?.1)
    }
}

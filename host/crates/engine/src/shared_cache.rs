//! A cache of bounded size that all threads fill, and read without a lock.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use hwtrace_program::lock;
use rustc_hash::FxBuildHasher;

const FIRST_SLOTS: usize = 1 << 9;
/// The cache starts afresh when it would need more slots than this, or its values hold more bytes.
const MAX_SLOTS: usize = 1 << 19;
const MAX_BYTES: usize = 48 << 20;

/// A hash table that only gains entries. A full one is replaced, and goes with its last reader.
struct CacheTable<K, V> {
    /// Their number is a power of two.
    slots: Box<[OnceLock<(K, V)>]>,
    len: AtomicUsize,
    bytes: AtomicUsize,
}

impl<K: Hash + Eq + Clone, V: Clone> CacheTable<K, V> {
    fn new(slots: usize) -> Self {
        let slots = (0..slots).map(|_| OnceLock::new()).collect();
        Self { slots, len: 0.into(), bytes: 0.into() }
    }

    #[inline(always)]
    fn first_place(&self, key: &K) -> usize {
        FxBuildHasher.hash_one(key) as usize & (self.slots.len() - 1)
    }

    /// The slot that has `key`, or else the empty one that is to get it.
    #[inline(always)]
    fn slot(&self, key: &K) -> Option<&OnceLock<(K, V)>> {
        let (first, len) = (self.first_place(key), self.slots.len());
        for tries in 0..len {
            let slot = &self.slots[(first + tries) & (len - 1)];
            match slot.get() {
                Some((other, _)) if other != key => {}
                _ => return Some(slot),
            }
        }
        None
    }

    fn insert(&self, entry: &(K, V)) {
        // Another thread may fill the slot first.
        while self.slot(&entry.0).is_some_and(|it| it.get_or_init(|| entry.clone()).0 != entry.0) {}
        self.len.fetch_add(1, Relaxed);
    }

    fn is_full(&self) -> bool {
        self.len.load(Relaxed) >= self.slots.len() / 2 || self.bytes.load(Relaxed) >= MAX_BYTES
    }

    /// The table to use once this one is full.
    fn successor(&self) -> Self {
        let (slots, bytes) = (self.slots.len(), self.bytes.load(Relaxed));
        if slots == MAX_SLOTS || bytes >= MAX_BYTES {
            return Self::new(slots);
        }
        let larger = Self { bytes: bytes.into(), ..Self::new(4 * slots) };
        self.slots.iter().filter_map(OnceLock::get).for_each(|entry| larger.insert(entry));
        larger
    }
}

/// It is `None` until it is needed.
type SharedTable<K, V> = Option<Arc<CacheTable<K, V>>>;

/// One thread's handle to a cache. A clone is another handle to the same cache.
///
/// ```
/// let mut one = hwtrace_engine::SharedCache::default();
/// let mut other = one.clone();
/// one.insert("key", 7, 0);
/// assert_eq!((other.get(&"key"), one.get(&"other")), (Some(&7), None));
/// ```
pub struct SharedCache<K, V> {
    current: Arc<Mutex<SharedTable<K, V>>>,
    /// The table that this handle reads. Another thread may have replaced it.
    table: SharedTable<K, V>,
}

impl<K, V> Default for SharedCache<K, V> {
    fn default() -> Self {
        Self { current: Arc::default(), table: None }
    }
}

impl<K, V> Clone for SharedCache<K, V> {
    fn clone(&self) -> Self {
        Self { current: Arc::clone(&self.current), table: None }
    }
}

impl<K: Hash + Eq + Clone, V: Clone> SharedCache<K, V> {
    #[inline(always)]
    pub fn get(&mut self, key: &K) -> Option<&V> {
        self.open();
        self.peek(key)
    }

    /// Prepares for [`peek`](Self::peek).
    #[inline(always)]
    pub fn open(&mut self) {
        if self.table.is_none() {
            self.take_current();
        }
    }

    /// As [`get`](Self::get), for several values at once. It finds none unless the handle is open.
    #[inline(always)]
    pub fn peek(&self, key: &K) -> Option<&V> {
        let (found, value) = self.table.as_ref()?.slot(key)?.get()?;
        // Another thread may have filled an empty slot since.
        (found == key).then_some(value)
    }

    /// A value that is likely to be that of `key`. No branch waits for a comparison of keys, so in a
    /// loop the cache misses of many calls overlap. It finds none unless the handle is open.
    #[inline(always)]
    pub fn guess(&self, key: &K) -> Option<&V> {
        let table = self.table.as_ref()?;
        table.slots[table.first_place(key)].get().map(|(_, value)| value)
    }

    /// Adds a value that holds `bytes` of memory besides its own.
    pub fn insert(&mut self, key: K, value: V, bytes: usize) {
        if self.table.as_ref().is_none_or(|table| table.is_full()) {
            self.take_current();
        }
        if let Some(table) = &self.table {
            table.insert(&(key, value));
            table.bytes.fetch_add(bytes, Relaxed);
        }
    }

    /// Lets go of the table. Call it before a thread may be idle, so that it keeps no old one alive.
    pub fn release(&mut self) {
        self.table = None;
    }

    #[cold]
    fn take_current(&mut self) {
        let mut current = lock(&self.current);
        let table = current.get_or_insert_with(|| Arc::new(CacheTable::new(FIRST_SLOTS)));
        if table.is_full() {
            *table = Arc::new(table.successor());
        }
        self.table = Some(Arc::clone(table));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_outlive_growth_but_not_the_limit_on_bytes() {
        let mut cache = SharedCache::default();
        std::thread::scope(|scope| {
            for mut cache in [cache.clone(), cache.clone()] {
                scope.spawn(move || {
                    for key in (0..20_000).cycle().take(40_000) {
                        match cache.get(&key) {
                            Some(&value) => assert_eq!(value, 3 * key),
                            None => cache.insert(key, 3 * key, 100),
                        }
                    }
                });
            }
        });
        assert!((0..20_000).filter(|key| cache.get(key).is_some()).count() > 19_900);
        cache.insert(-1, 0, MAX_BYTES);
        cache.insert(-2, 0, 0);
        assert_eq!([-1, -2].map(|key| cache.get(&key).copied()), [None, Some(0)]);
    }
}

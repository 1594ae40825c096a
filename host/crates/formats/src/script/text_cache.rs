//! A cache for text that is costly to format and often repeated.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// A cache starts afresh beyond this much text, or this many keys, so that memory stays flat.
const MAX_BYTES: usize = 32 << 20;
const MAX_KEYS: usize = 400_000;

pub struct TextCache<K> {
    spans: FxHashMap<K, (u32, u32)>,
    text: Vec<u8>,
}

impl<K> Default for TextCache<K> {
    fn default() -> Self {
        Self { spans: FxHashMap::default(), text: Vec::new() }
    }
}

impl<K: Hash + Eq> TextCache<K> {
    /// Appends the text for `key`, which `make` appends the first time.
    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>, key: K, make: impl FnOnce(&mut Vec<u8>)) {
        match self.spans.get(&key) {
            Some(&(start, end)) => out.extend_from_slice(&self.text[start as usize..end as usize]),
            None => self.add(out, key, make),
        }
    }

    /// Brings the text of `keys` into the processor's cache.
    #[inline]
    pub fn warm(&self, keys: impl Iterator<Item = K>) {
        let ends = |&(start, end): &(u32, u32)| {
            let text = &self.text[start as usize..end as usize];
            Some(text.first()? ^ text.last()?)
        };
        let read = keys.filter_map(|key| self.spans.get(&key).and_then(ends));
        std::hint::black_box(read.fold(0, |all, bytes| all ^ bytes));
    }

    #[cold]
    fn add(&mut self, out: &mut Vec<u8>, key: K, make: impl FnOnce(&mut Vec<u8>)) {
        if self.text.len() > MAX_BYTES || self.spans.len() > MAX_KEYS {
            self.text.clear();
            self.spans.clear();
        }
        let start = self.text.len();
        make(&mut self.text);
        out.extend_from_slice(&self.text[start..]);
        self.spans.insert(key, (start as u32, self.text.len() as u32));
    }
}

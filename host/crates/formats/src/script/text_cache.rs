//! A cache for text that is costly to format and often repeated.

use std::hash::Hash;
use std::sync::Arc;

use hwtrace_engine::SharedCache;

/// The text for each key, and something about that text. Clones share it.
#[derive(Clone)]
pub struct TextCache<K, About = ()>(SharedCache<K, (Arc<[u8]>, About)>);

impl<K, About> Default for TextCache<K, About> {
    fn default() -> Self {
        Self(SharedCache::default())
    }
}

impl<K: Hash + Eq + Clone, About: Copy> TextCache<K, About> {
    /// Appends the text for `key`, which `make` appends the first time.
    #[inline(always)]
    pub fn write(
        &mut self,
        out: &mut Vec<u8>,
        key: K,
        make: impl FnOnce(&mut Vec<u8>) -> About,
    ) -> About {
        let Some((text, about)) = self.0.get(&key) else { return self.add(out, key, make) };
        out.extend_from_slice(text);
        *about
    }

    /// Passes the text of each key to `take`, up to the first key that has none, and returns that.
    /// Looking up several before any is used lets their cache misses overlap.
    #[inline(always)]
    pub fn for_known(
        &mut self,
        mut keys: impl Iterator<Item = K>,
        mut take: impl FnMut(&[u8], &About),
    ) -> Option<K> {
        const AT_ONCE: usize = 32;
        self.0.open();
        loop {
            let (mut found, mut len, mut unknown) = ([None; AT_ONCE], 0, None);
            while len < AT_ONCE
                && let Some(key) = keys.next()
            {
                found[len] = self.0.peek(&key);
                if found[len].is_none() {
                    unknown = Some(key);
                    break;
                }
                len += 1;
            }
            let found = found[..len].iter().flatten();
            touch(found.clone().copied());
            found.for_each(|(text, about)| take(text, about));
            if len < AT_ONCE {
                return unknown;
            }
        }
    }

    /// Brings the text of `keys` into the processor's cache.
    #[inline]
    pub fn warm(&mut self, keys: impl Iterator<Item = K>) {
        self.0.open();
        touch(keys.filter_map(|key| self.0.guess(&key)));
    }

    /// See [`SharedCache::release`].
    pub fn release(&mut self) {
        self.0.release();
    }

    #[cold]
    fn add(
        &mut self,
        out: &mut Vec<u8>,
        key: K,
        make: impl FnOnce(&mut Vec<u8>) -> About,
    ) -> About {
        let start = out.len();
        let about = make(out);
        self.0.insert(key, (out[start..].into(), about), out.len() - start);
        about
    }
}

/// Reads both ends of each text, which brings it into the processor's cache.
#[inline(always)]
fn touch<'t, About: 't>(texts: impl Iterator<Item = &'t (Arc<[u8]>, About)>) {
    let ends = texts.filter_map(|(text, _)| Some(text.first()? ^ text.last()?));
    std::hint::black_box(ends.fold(0, |all, bytes| all ^ bytes));
}

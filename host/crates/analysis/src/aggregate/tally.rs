//! Counts rows by a key of several words, and totals some of their values.
//!
//! All that depends on a row only through its key, such as which measures count it, is worked out
//! later and once for each bin.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rustc_hash::FxBuildHasher;

/// How the values of a column are folded into one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Reduction {
    /// The highest value, or else the sum.
    pub is_max: bool,
    pub is_signed: bool,
}

impl Reduction {
    #[inline]
    pub fn widen(self, raw: u64) -> i128 {
        if self.is_signed { raw.cast_signed().into() } else { raw.into() }
    }

    #[inline]
    pub fn apply(self, total: i128, more: i128) -> i128 {
        if self.is_max { total.max(more) } else { total.wrapping_add(more) }
    }

    /// The total of `count` rows that all have one value.
    #[inline]
    pub fn repeat(self, raw: u64, count: u64) -> i128 {
        self.widen(raw) * i128::from(if self.is_max { 1 } else { count })
    }
}

#[inline]
pub(super) fn from_words([low, high]: [u64; 2]) -> i128 {
    i128::from(high.cast_signed()) << 64 | i128::from(low)
}

#[inline]
pub(super) fn to_words(total: i128) -> [u64; 2] {
    [total as u64, (total >> 64) as u64]
}

/// A hash table of bins. A bin is a key, a count, and two words for each reduction's total.
pub(super) struct Tally {
    key_len: usize,
    reductions: Vec<Reduction>,
    /// The bins, one after another.
    words: Vec<u64>,
    /// The hash and the number of each bin. With the hash at hand, the table grows without a cache
    /// miss for each bin.
    index: HashTable<(u32, u32)>,
}

impl Tally {
    pub fn new(key_len: usize, reductions: Vec<Reduction>) -> Self {
        Self { key_len, reductions, words: Vec::new(), index: HashTable::new() }
    }

    /// The number of words in a bin.
    #[inline]
    pub fn bin_len(&self) -> usize {
        self.key_len + 1 + 2 * self.reductions.len()
    }

    pub fn bins(&self) -> impl ExactSizeIterator<Item = &[u64]> {
        self.words.chunks_exact(self.bin_len())
    }

    /// Adds bins that lie one after another.
    pub fn add_bins(&mut self, bins: &[u64]) {
        let (bin_len, Self { key_len, reductions, words, index }) = (self.bin_len(), self);
        let spread = |hash: u32| FxBuildHasher.hash_one(hash);
        if index.is_empty() {
            *index = HashTable::with_capacity(bins.len() / bin_len);
            words.reserve(bins.len());
        }
        for bin in bins.chunks_exact(bin_len) {
            let (key, measures) = bin.split_at(*key_len);
            let hash = FxBuildHasher.hash_one(key) as u32;
            let is_same = |&(_, number): &(u32, u32)| {
                words[number as usize * bin_len..].iter().zip(key).all(|(a, b)| a == b)
            };
            let start = match index.entry(spread(hash), is_same, |&(hash, _)| spread(hash)) {
                Entry::Occupied(known) => known.get().1 as usize * bin_len,
                Entry::Vacant(new) => {
                    new.insert((hash, (words.len() / bin_len) as u32));
                    words.extend_from_slice(bin);
                    continue;
                }
            };
            let own = &mut words[start + key.len()..][..measures.len()];
            own[0] += measures[0];
            let totals = own[1..].as_chunks_mut().0.iter_mut().zip(measures[1..].as_chunks().0);
            for ((total, &more), reduction) in totals.zip(&*reductions) {
                *total = to_words(reduction.apply(from_words(*total), from_words(more)));
            }
        }
    }
}

/// Fibonacci hashing, which spreads consecutive keys most evenly. The high bits are mixed best.
#[inline(always)]
pub(super) fn hash(words: impl IntoIterator<Item = u64>) -> u64 {
    let mix =
        |hash: u64, word: u64| (hash.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    words.into_iter().fold(0, mix)
}

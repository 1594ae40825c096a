//! Counts rows by a key of several words, and totals some of their values.
//!
//! All that depends on a row only through its key, such as which measures count it, is worked out
//! later and once for each bin.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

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
    /// Where each bin starts in `words`.
    starts: HashTable<usize>,
}

impl Tally {
    pub fn new(key_len: usize, reductions: Vec<Reduction>) -> Self {
        Self { key_len, reductions, words: Vec::new(), starts: HashTable::new() }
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
        let Self { key_len, reductions, words, starts } = self;
        // The keys of one shard share some bits of their hash, so it is mixed once more.
        let hash_of = |bin: &[u64]| {
            hash(bin[..*key_len].iter().copied())
                .wrapping_mul(0xf135_7aea_2e62_a9c5)
                .rotate_left(26)
        };
        let bins = bins.chunks_exact(*key_len + 1 + 2 * reductions.len());
        if starts.is_empty() {
            *starts = HashTable::with_capacity(bins.len());
            words.reserve(bins.len() * (*key_len + 1 + 2 * reductions.len()));
        }
        for bin in bins {
            let (key, measures) = bin.split_at(*key_len);
            let is_same = |&start: &usize| words[start..].iter().zip(key).all(|(a, b)| a == b);
            let start = match starts.entry(hash_of(bin), is_same, |&it| hash_of(&words[it..])) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    new.insert(words.len());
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

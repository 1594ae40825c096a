//! A cache for the lookups that are made for every row.

use std::hint::select_unpredictable;
use std::sync::Arc;

/// A cell, which may be absent, and the outer number that scopes it, such as a context.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C, packed(4))]
pub(super) struct Pair {
    value: u64,
    /// The outer number, shifted left by one bit that says whether the cell is present.
    tag: u32,
}

impl Pair {
    /// Marks an empty slot. No real pair equals it, since an absent cell has the value 0.
    const NONE: Self = Self { value: 1, tag: 0 };

    #[inline]
    pub fn new(outer: u32, value: u64, present: bool) -> Self {
        Self { tag: outer << 1 | u32::from(present), value: value * u64::from(present) }
    }

    pub fn outer(self) -> u32 {
        self.tag >> 1
    }

    pub fn cell(self) -> Option<u64> {
        (self.tag & 1 != 0).then_some(self.value)
    }

    /// Compares without a branch.
    #[inline]
    fn is(self, other: Self) -> bool {
        (self.value ^ other.value) | u64::from(self.tag ^ other.tag) == 0
    }
}

/// One thread's direct-mapped cache of a number for each pair. It grows while it keeps missing.
///
/// With a hashbrown map, the lookups for SPE records take twice as long on a busy machine, since
/// neighbouring instructions do not share cache lines there.
///
/// A clone starts empty, and all the clones divide one allowance of memory between them.
pub(super) struct PairCache {
    /// Its length is a power of two.
    slots: Vec<(Pair, u32)>,
    misses: usize,
    /// Counts the clones.
    clones: Arc<()>,
}

impl Default for PairCache {
    fn default() -> Self {
        Self::among(Arc::default())
    }
}

impl Clone for PairCache {
    fn clone(&self) -> Self {
        Self::among(Arc::clone(&self.clones))
    }
}

impl PairCache {
    const MIN_SLOTS: usize = 1 << 8;
    const MAX_SLOTS: usize = 1 << 18;
    const SLOTS_OF_ALL_CLONES: usize = 3 * Self::MAX_SLOTS;

    fn among(clones: Arc<()>) -> Self {
        Self { slots: vec![(Pair::NONE, 0); Self::MIN_SLOTS], misses: 0, clones }
    }

    /// Appends the number of the `pair` for each of `values`. It is faster than a call of
    /// [`get_or`](Self::get_or) for each, since its first loop has no branch.
    #[inline]
    pub fn extend(
        &mut self,
        numbers: &mut Vec<u64>,
        values: &[u64],
        pair: impl Fn(u64) -> Pair + Copy,
        mut find: impl FnMut(Pair) -> u32,
    ) {
        const MISSED: u64 = 1 << 32;
        let (start, slots) = (numbers.len(), &self.slots[..]);
        numbers.extend(values.iter().map(move |&value| {
            let pair = pair(value);
            let (known, number) = slots[slot(pair, slots.len())];
            select_unpredictable(known.is(pair), number.into(), MISSED)
        }));
        for (numbers, values) in numbers[start..].chunks_mut(16).zip(values.chunks(16)) {
            if numbers.iter().fold(0, |all, number| all | number) >= MISSED {
                for (number, &value) in numbers.iter_mut().zip(values).filter(|it| *it.0 >= MISSED)
                {
                    let pair = pair(value);
                    *number = self.get_or(pair, || find(pair)).into();
                }
            }
        }
    }

    #[inline(always)]
    pub fn get_or(&mut self, pair: Pair, find: impl FnOnce() -> u32) -> u32 {
        let (known, number) = self.slots[slot(pair, self.slots.len())];
        if known.is(pair) { number } else { self.miss(pair.value, pair.tag, find) }
    }

    /// Takes the fields in registers. A whole pair would make `get_or` spill it for every row.
    #[cold]
    #[inline(never)]
    fn miss(&mut self, value: u64, tag: u32, find: impl FnOnce() -> u32) -> u32 {
        let pair = Pair { value, tag };
        self.misses += 1;
        if self.misses > self.slots.len() / 4 {
            self.grow();
        }
        let (index, number) = (slot(pair, self.slots.len()), find());
        self.slots[index] = (pair, number);
        number
    }

    fn grow(&mut self) {
        self.misses = 0;
        let allowance = Self::SLOTS_OF_ALL_CLONES / Arc::strong_count(&self.clones);
        let len = 4 * self.slots.len();
        if len <= allowance.min(Self::MAX_SLOTS) {
            let known = std::mem::replace(&mut self.slots, vec![(Pair::NONE, 0); len]);
            for entry in known.into_iter().filter(|(pair, _)| !pair.is(Pair::NONE)) {
                self.slots[slot(entry.0, len)] = entry;
            }
        }
    }
}

/// Neighbouring instructions get neighbouring slots, and so share cache lines. The blocks that they
/// make up are spread by Fibonacci hashing.
#[inline(always)]
fn slot(pair: Pair, slots: usize) -> usize {
    let far = (pair.value & !0x3c).rotate_right(6) ^ u64::from(pair.tag) << 40;
    let hash = far.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - slots.trailing_zeros());
    (hash ^ pair.value >> 2 & 15) as usize
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::collections::Numbering;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 24,
            rng_seed: RngSeed::Fixed(7),
            ..ProptestConfig::default()
        })]

        /// Keys at a fixed stride are the worst case for a multiplicative hash.
        #[test]
        fn pairs_get_the_numbers_that_a_map_gives(
            stride in prop_oneof![(0..64u32).prop_map(|power| 1u64 << power), any::<u64>()],
            keys in prop::collection::vec((0..3u32, prop::option::weighted(0.9, 0..4000u64)), 0..9000),
        ) {
            let (mut cache, mut map) = (PairCache::default(), Numbering::default());
            let mut other = cache.clone();
            for (outer, cell) in keys {
                let cell = cell.map(|cell| cell.wrapping_mul(stride));
                let pair = Pair::new(outer, cell.unwrap_or(stride), cell.is_some());
                let expected = map.number((outer, cell));
                prop_assert_eq!((pair.outer(), pair.cell()), (outer, cell));
                prop_assert_eq!(cache.get_or(pair, || expected), expected);
                let mut numbers = Vec::new();
                other.extend(&mut numbers, cell.as_slice(), |_| pair, |_| expected);
                prop_assert_eq!(numbers, Vec::from_iter(cell.map(|_| u64::from(expected))));
            }
        }
    }

    #[test]
    fn clones_share_one_allowance() {
        let mut caches = vec![PairCache::default(); 192];
        for address in 0..100_000 {
            caches[0].get_or(Pair::new(0, 4 * address, true), || 0);
        }
        assert_eq!(caches[0].slots.len(), 4096);
    }
}

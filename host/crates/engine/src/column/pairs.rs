//! Hash tables for the lookups that are made for every row.

/// A cell, which may be absent, and the outer number that scopes it: a group or a context.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct Pair {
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

    /// The first slot to try. The rotation turns consecutive pages into consecutive keys, which
    /// Fibonacci hashing spreads most evenly.
    #[inline]
    fn slot(self, slots: usize) -> usize {
        let key = self.value.rotate_right(12) ^ u64::from(self.tag) << 32;
        (((key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) * slots as u64) >> 32) as usize
    }
}

/// Numbers pairs in the order they come, for a lookup on every row.
///
/// Nearly every pair is in the first slot that it tries. With hashbrown's table instead, a report of
/// two million PTT packets takes 14% more CPU time.
pub struct PairNumbering {
    /// Indexes into `pairs`. Its length is a power of two.
    slots: Vec<u32>,
    pairs: Vec<Pair>,
}

impl Default for PairNumbering {
    fn default() -> Self {
        Self { slots: vec![Self::VACANT; 1 << 10], pairs: Vec::new() }
    }
}

impl PairNumbering {
    const VACANT: u32 = u32::MAX;
    /// A table up to this size stays in the CPU's cache, so it is kept sparse to avoid collisions.
    const CHEAP_SLOTS: usize = 1 << 16;

    /// The pairs, indexed by their numbers.
    pub fn pairs(&self) -> &[Pair] {
        &self.pairs
    }

    #[inline]
    pub fn number(&mut self, pair: Pair) -> u32 {
        let number = self.slots[pair.slot(self.slots.len())];
        match self.pairs.get(number as usize) {
            Some(found) if found.is(pair) => number,
            _ => self.find_or_add(pair.value, pair.tag),
        }
    }

    /// Takes the fields in registers. A whole pair would make `number` spill it for every row.
    #[cold]
    #[inline(never)]
    fn find_or_add(&mut self, value: u64, tag: u32) -> u32 {
        let pair = Pair { value, tag };
        let slot = self.probe(pair, |number| self.pairs[number as usize].is(pair));
        if self.slots[slot] != Self::VACANT {
            return self.slots[slot];
        }
        let number = self.pairs.len() as u32;
        self.pairs.push(pair);
        self.slots[slot] = number;
        let slots_per_pair = if self.slots.len() < Self::CHEAP_SLOTS { 32 } else { 4 };
        if self.pairs.len() * slots_per_pair > self.slots.len() {
            self.grow();
        }
        number
    }

    /// The first of `pair`'s slots that is vacant or `is_match`. Triangular probing reaches all.
    fn probe(&self, pair: Pair, is_match: impl Fn(u32) -> bool) -> usize {
        let (mut slot, mut step) = (pair.slot(self.slots.len()), 0);
        while self.slots[slot] != Self::VACANT && !is_match(self.slots[slot]) {
            step += 1;
            slot = (slot + step) & (self.slots.len() - 1);
        }
        slot
    }

    fn grow(&mut self) {
        self.slots.fill(Self::VACANT);
        self.slots.resize(2 * self.slots.len(), Self::VACANT);
        for (number, &pair) in (0..).zip(&self.pairs) {
            let slot = self.probe(pair, |_| false);
            self.slots[slot] = number;
        }
    }
}

/// A direct-mapped cache of a number for each pair, for when there are too many pairs to keep.
/// It grows, up to a fixed size, while it keeps missing.
pub(super) struct PairCache {
    slots: Vec<(Pair, u32)>,
    misses: usize,
}

impl Default for PairCache {
    fn default() -> Self {
        Self::with_slots(1 << 11)
    }
}

impl PairCache {
    const MAX_SLOTS: usize = 1 << 17;

    fn with_slots(slots: usize) -> Self {
        Self { slots: vec![(Pair::NONE, 0); slots], misses: 0 }
    }

    #[inline]
    pub fn get_or(&mut self, pair: Pair, find: impl FnOnce() -> u32) -> u32 {
        let (known, number) = self.slots[self.slot(pair)];
        if known.is(pair) { number } else { self.miss(pair, find) }
    }

    /// Neighbouring instructions get neighbouring slots, and so share cache lines.
    #[inline]
    fn slot(&self, pair: Pair) -> usize {
        const NEAR: u64 = 0xfc;
        let far = Pair { value: pair.value & !NEAR, ..pair };
        far.slot(self.slots.len()) ^ (pair.value & NEAR) as usize >> 2
    }

    #[cold]
    #[inline(never)]
    fn miss(&mut self, pair: Pair, find: impl FnOnce() -> u32) -> u32 {
        self.misses += 1;
        if self.misses > 2 * self.slots.len() && self.slots.len() < Self::MAX_SLOTS {
            *self = Self::with_slots(4 * self.slots.len());
        }
        let (slot, number) = (self.slot(pair), find());
        self.slots[slot] = (pair, number);
        number
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::column::numbering::Numbering;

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
            let (mut own, mut cache) = (PairNumbering::default(), PairCache::default());
            let mut map = Numbering::default();
            for (outer, cell) in keys {
                let cell = cell.map(|cell| cell.wrapping_mul(stride));
                let pair = Pair::new(outer, cell.unwrap_or(stride), cell.is_some());
                let expected = map.number((outer, cell));
                prop_assert_eq!(own.number(pair), expected);
                prop_assert_eq!(cache.get_or(pair, || expected), expected);
            }
            let pairs = own.pairs().iter().map(|pair| (pair.outer(), pair.cell()));
            prop_assert_eq!(Vec::from_iter(pairs), map.items);
        }
    }
}

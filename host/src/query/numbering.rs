//! Small numbers for keys, found in a few nanoseconds.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Numbers distinct items in the order they come.
pub struct Numbering<T> {
    numbers: FxHashMap<T, u32>,
    pub items: Vec<T>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self { numbers: FxHashMap::default(), items: Vec::new() }
    }
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    pub fn number(&mut self, item: T) -> u32 {
        *self.numbers.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() as u32 - 1
        })
    }

    pub fn number_all(&mut self, items: impl ExactSizeIterator<Item = T>) -> Vec<u32> {
        self.numbers.reserve(items.len().saturating_sub(self.items.len()));
        items.map(|item| self.number(item)).collect()
    }
}

/// A cell within a group or a context. It compares without a branch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Pair {
    /// The outer number, then whether the cell is present, then a set bit.
    tag: u32,
    value: u64,
}

impl Pair {
    #[inline]
    pub fn new(outer: u32, value: u64, present: bool) -> Self {
        Self { tag: outer << 2 | u32::from(present) << 1 | 1, value: value * u64::from(present) }
    }

    pub fn outer(self) -> u32 {
        self.tag >> 2
    }

    pub fn cell(self) -> Option<u64> {
        (self.tag & 2 != 0).then_some(self.value)
    }
}

const MIN_SLOTS: usize = 1 << 11;
const MAX_SLOTS: usize = 1 << 17;
/// A pair's value and tag, and its number. No pair has the tag 0.
type Slot = (u64, u32, u32);
/// Not all zeros: a page of those is first mapped to be read, and then copied to be written.
const EMPTY: Slot = (0, 0, u32::MAX);

/// A cache of the numbers of pairs, with one slot for each. It is several times quicker than a map,
/// and grows while it keeps missing.
pub(super) struct Recent {
    slots: Vec<Slot>,
    misses: usize,
}

impl Default for Recent {
    fn default() -> Self {
        Self { slots: vec![EMPTY; MIN_SLOTS], misses: 0 }
    }
}

impl Recent {
    #[inline]
    pub fn get_or(&mut self, pair: Pair, find: impl FnOnce() -> u32) -> u32 {
        let (value, tag, number) = self.slots[self.index(pair)];
        if (value ^ pair.value) | u64::from(tag ^ pair.tag) == 0 {
            number
        } else {
            self.miss(pair, find)
        }
    }

    #[inline]
    fn index(&self, pair: Pair) -> usize {
        // Neighbouring instructions get neighbouring slots, and so share cache lines. Consecutive
        // pages are consecutive numbers, which the golden ratio spreads most evenly.
        const NEAR: u64 = 0xfc;
        let far = (pair.value & !NEAR).rotate_right(12) ^ u64::from(pair.tag) << 32;
        let far = (far.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) * self.slots.len() as u64;
        (far >> 32 ^ (pair.value & NEAR) >> 2) as usize
    }

    #[cold]
    #[inline(never)]
    fn miss(&mut self, pair: Pair, find: impl FnOnce() -> u32) -> u32 {
        self.misses += 1;
        if self.misses > 2 * self.slots.len() && self.slots.len() < MAX_SLOTS {
            *self = Self { slots: vec![EMPTY; 4 * self.slots.len()], misses: 0 };
        }
        let (index, number) = (self.index(pair), find());
        self.slots[index] = (pair.value, pair.tag, number);
        number
    }
}

/// A [`Numbering`] of pairs that is looked up once a row.
#[derive(Default)]
pub(super) struct PairNumbering {
    recent: Recent,
    pub all: Numbering<Pair>,
}

impl PairNumbering {
    #[inline]
    pub fn number(&mut self, pair: Pair) -> u32 {
        self.recent.get_or(pair, || self.all.number(pair))
    }
}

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

const RECENT_BITS: u32 = 15;

/// A cache of the numbers of pairs, with one slot for each. It is several times quicker than a map.
pub(super) struct Recent(Box<[(u64, u32, u32); 1 << RECENT_BITS]>);

impl Default for Recent {
    /// Zeros are empty slots, so pages that are never used cost nothing.
    fn default() -> Self {
        Self(vec![(0, 0, 0); 1 << RECENT_BITS].try_into().expect("the lengths agree"))
    }
}

impl Recent {
    #[inline]
    pub fn get_or(&mut self, pair: Pair, find: impl FnOnce() -> u32) -> u32 {
        // Neighbouring instructions get neighbouring slots, and so share cache lines.
        const NEAR: u64 = 0xfc;
        let far =
            (pair.value & !NEAR ^ u64::from(pair.tag) << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = &mut self.0[(far >> (64 - RECENT_BITS) ^ (pair.value & NEAR) >> 2) as usize];
        if (slot.0 ^ pair.value) | u64::from(slot.1 ^ pair.tag) != 0 {
            *slot = (pair.value, pair.tag, out_of_line(find));
        }
        slot.2
    }
}

#[cold]
#[inline(never)]
fn out_of_line(find: impl FnOnce() -> u32) -> u32 {
    find()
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

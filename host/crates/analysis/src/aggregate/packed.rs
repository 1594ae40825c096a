//! The table that one thread consults for every row of a view.
//!
//! Few bits of a key ever change, so those are packed, nearly always into one word. A second word
//! holds both the count and a sum. A row then costs one addition in one cache line.

use std::cmp::Reverse;
use std::hint::black_box;
use std::iter::once;
use std::ops::Range;

use super::tally::{Reduction, hash, to_words};

/// This many rows are taken at a time, so that their packed keys stay in the first-level cache.
const STRIP_LEN: usize = 512;
/// A slot's last word has the count in this many bits, and the sum above them.
const COUNT_BITS: u32 = 24;
/// A column with larger values than this is not summed in place.
const MAX_SUMMED: u64 = (1 << (64 - COUNT_BITS)) / STRIP_LEN as u64 - 1;
/// For `false` and `true`. Arithmetic on a `bool` would be compiled to a branch.
const MASKS: [u64; 2] = [0, u64::MAX];
const MIN_SLOTS: usize = 1 << 6;
/// Up to this many slots, the table is kept so sparse that hardly any keys collide.
const SPARSE_SLOTS: usize = 1 << 13;

/// One word of each row's key, or each row's operand for a total.
#[derive(Clone, Copy)]
pub(super) enum BinColumn<'c> {
    Bytes(&'c [u8]),
    Words(&'c [u64]),
}

impl BinColumn<'_> {
    fn rows(self, rows: Range<usize>) -> Self {
        match self {
            Self::Bytes(bytes) => Self::Bytes(&bytes[rows]),
            Self::Words(words) => Self::Words(&words[rows]),
        }
    }

    fn first(self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes[0].into(),
            Self::Words(words) => words[0],
        }
    }

    /// The bits in which any value differs from `base`.
    fn changes(self, base: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.iter().fold(0, |bits, it| bits | it ^ base as u8).into(),
            Self::Words(words) => words.iter().fold(0, |bits, it| bits | it ^ base),
        }
    }
}

/// Where a column is in a packed key.
#[derive(Clone, Copy, Default)]
struct PackedField {
    /// The run of bits that is kept. All the others are as in `base`.
    mask: u64,
    base: u64,
    word: usize,
    shift: u32,
}

impl PackedField {
    /// Adds `values` to `keys`, and returns the bits in which any of them differs from `base`.
    fn pack<T: Copy + Into<u64>>(self, values: &[T], keys: &mut [u64]) -> u64 {
        // The compiler makes a loop for each direction, and one shift is far quicker than two.
        let distance = self.shift.cast_signed() - self.mask.trailing_zeros().cast_signed();
        let bits = distance.unsigned_abs() % 64;
        keys.iter_mut().zip(values).fold(0, |changes, (key, &value)| {
            let kept = value.into() & self.mask;
            *key |= if distance < 0 { kept >> bits } else { kept << bits };
            changes | value.into() ^ self.base
        })
    }

    #[inline]
    fn unpack(self, key: &[u64]) -> u64 {
        let bits = (key[self.word] >> self.shift).unbounded_shl(self.mask.trailing_zeros());
        self.base & !self.mask | bits & self.mask
    }
}

/// Counts rows as a [`Tally`](super::tally::Tally) does, within a bound on its size.
#[derive(Clone)]
pub(super) struct PackedTally {
    reductions: Vec<Reduction>,
    /// One for each column, from the first row on.
    fields: Vec<PackedField>,
    /// The column that is summed in place. Any other operand is packed into the key.
    summed: Option<usize>,
    /// The number of words in a packed key.
    width: usize,
    /// A power of two of slots, each a key and a last word that is 0 if the slot is vacant.
    /// The first is kept for the key 0.
    slots: Vec<u64>,
    max_slots: usize,
    len: usize,
    /// No slot's count and sum are above these.
    count_bound: u64,
    sum_bound: u64,
}

impl PackedTally {
    pub fn new(key_len: usize, reductions: Vec<Reduction>, max_slots: usize) -> Self {
        let summed = reductions.iter().position(|it| !it.is_max && !it.is_signed);
        Self {
            summed: summed.map(|operand| key_len + operand),
            reductions,
            fields: Vec::new(),
            width: 1,
            slots: vec![0; 2 * MIN_SLOTS],
            max_slots,
            len: 0,
            count_bound: 0,
            sum_bound: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Gives each bin to `take`, in the form that a `Tally` has, and empties the table.
    pub fn drain(&mut self, mut take: impl FnMut(&mut [u64])) {
        let (keys, mut bin) = (self.fields.len().saturating_sub(self.reductions.len()), Vec::new());
        for slot in self.slots.chunks_exact(self.width + 1).filter(|slot| slot[self.width] != 0) {
            let (sum, count) =
                (slot[self.width] >> COUNT_BITS, slot[self.width] % (1 << COUNT_BITS));
            bin.clear();
            bin.extend(self.fields[..keys].iter().map(|field| field.unpack(slot)));
            bin.push(count);
            for (column, reduction) in (keys..).zip(&self.reductions) {
                bin.extend(to_words(match self.summed == Some(column) {
                    true => sum.into(),
                    false => reduction.repeat(self.fields[column].unpack(slot), count),
                }));
            }
            take(&mut bin);
        }
        self.slots.fill(0);
        self.len = 0;
    }

    /// Adds the rows for which `keep` is set. `columns` are the words of the key, and then the
    /// operands. `empty` must [`drain`](Self::drain) the table.
    pub fn add(&mut self, columns: &[BinColumn<'_>], keep: &[bool], empty: &dyn Fn(&mut Self)) {
        let (mut strip, mut keys, mut amounts) = (Vec::new(), Vec::new(), Vec::new());
        for (start, keep) in (0..).step_by(STRIP_LEN).zip(keep.chunks(STRIP_LEN)) {
            strip.clear();
            strip.extend(columns.iter().map(|column| column.rows(start..start + keep.len())));
            while !self.pack(&strip, &mut keys, keep.len(), empty) {}
            amounts.clear();
            match self.summed.map(|column| strip[column]) {
                Some(BinColumn::Words(words)) => {
                    amounts.extend(words.iter().map(|it| it << COUNT_BITS | 1))
                }
                _ => amounts.resize(keep.len(), 1),
            }
            // A row that is left out adds 0 to the key 0, so that no branch depends on it.
            if !keep.iter().fold(true, |all, keep| all & keep) {
                for words in keys.chunks_mut(keep.len()).chain([&mut amounts[..]]) {
                    words
                        .iter_mut()
                        .zip(keep)
                        .for_each(|(word, &keep)| *word &= MASKS[usize::from(keep)]);
                }
            }
            // A width that is a constant gives a much faster loop.
            match self.width {
                1 => self.add_packed(1, &keys, &amounts, empty),
                2 => self.add_packed(2, &keys, &amounts, empty),
                width => self.add_packed(width, &keys, &amounts, empty),
            }
        }
    }

    /// Packs the keys of so many `rows`. If they do not fit or could overflow a slot, it empties the
    /// table and makes room for them, and returns false.
    fn pack(
        &mut self,
        strip: &[BinColumn<'_>],
        keys: &mut Vec<u64>,
        rows: usize,
        empty: &dyn Fn(&mut Self),
    ) -> bool {
        if self.fields.is_empty() {
            let constant =
                |column: &BinColumn| PackedField { base: column.first(), ..Default::default() };
            self.fields = strip.iter().map(constant).collect();
        }
        keys.clear();
        keys.resize(self.width * rows, 0);
        let highest = self.summed.map_or(0, |column| strip[column].changes(0));
        let summed = self.summed.filter(|_| highest <= MAX_SUMMED);
        let most = summed.map_or(0, |_| highest * STRIP_LEN as u64);
        let mask = |(column, field): (usize, &PackedField)| {
            let changes = match strip[column] {
                _ if summed == Some(column) => 0,
                values if field.mask == 0 => values.changes(field.base),
                BinColumn::Bytes(bytes) => field.pack(bytes, &mut keys[field.word * rows..]),
                BinColumn::Words(words) => field.pack(words, &mut keys[field.word * rows..]),
            };
            if changes & !field.mask == 0 {
                return field.mask;
            }
            // Values that have grown tend to grow further, so two more bits are kept.
            let bits = changes | field.mask;
            u64::MAX >> bits.leading_zeros().saturating_sub(2) & u64::MAX << bits.trailing_zeros()
        };
        let masks = Vec::from_iter(self.fields.iter().enumerate().map(mask));
        let fits = masks.iter().eq(self.fields.iter().map(|field| &field.mask))
            && summed == self.summed
            && (self.count_bound + STRIP_LEN as u64) >> COUNT_BITS == 0
            && (self.sum_bound + most) >> (64 - COUNT_BITS) == 0;
        if !fits {
            empty(self);
            let (slots, mut word, mut shift) = (self.slots.len() / (self.width + 1), 0, 0);
            for (field, mask) in self.fields.iter_mut().zip(masks).rev().filter(|it| it.1 != 0) {
                if shift + mask.count_ones() > 64 {
                    (word, shift) = (word + 1, 0);
                }
                *field = PackedField { mask, word, shift, ..*field };
                shift += mask.count_ones();
            }
            (self.summed, self.width, self.count_bound, self.sum_bound) = (summed, word + 1, 0, 0);
            self.slots.resize(slots * (self.width + 1), 0);
            return false;
        }
        self.count_bound += STRIP_LEN as u64;
        self.sum_bound += most;
        true
    }

    /// `keys` has the first word of each row's key, then the second, and so on.
    #[inline(always)]
    fn add_packed(
        &mut self,
        width: usize,
        keys: &[u64],
        amounts: &[u64],
        empty: &dyn Fn(&mut Self),
    ) {
        let (rows, table) = (amounts.len(), &mut self.slots[..]);
        let (keys, slots) = (&keys[..width * rows], table.len() / (width + 1));
        let key = |row: usize| (0..width).map(move |word| keys[word * rows + row]);
        let mut firsts = [0; STRIP_LEN];
        for (row, first) in firsts[..rows].iter_mut().enumerate() {
            *first = first_slot(key(row), slots) as u32;
        }
        if slots > SPARSE_SLOTS {
            // A loop that only reads lets the cache misses of many rows overlap.
            let read = firsts[..rows].iter().map(|&first| table[first as usize * (width + 1)]);
            black_box(read.fold(0, |all, word| all ^ word));
        }
        let mut missed = Vec::new();
        for (row, (&amount, &first)) in amounts.iter().zip(&firsts).enumerate() {
            let slot = &mut table[first as usize * (width + 1)..][..width + 1];
            if key(row).zip(&*slot).all(|(own, &found)| own == found) {
                slot[width] += amount;
            } else {
                cold_path();
                missed.push(row);
            }
        }
        for row in missed {
            if put(&mut self.slots, width, key(row), amounts[row]) {
                self.count_new_bin(empty);
            }
        }
    }

    #[inline(never)]
    fn count_new_bin(&mut self, empty: &dyn Fn(&mut Self)) {
        self.len += 1;
        let slots = self.slots.len() / (self.width + 1);
        let can_grow = slots < self.max_slots;
        let room = if slots < SPARSE_SLOTS && can_grow {
            slots / 32
        } else {
            slots / 8 * if can_grow { 2 } else { 5 }
        };
        if self.len > room && !can_grow {
            empty(self);
        } else if self.len > room {
            let (width, old) = (self.width, self.slots.clone());
            // Fresh zeroed pages would be read before they are written, and then each write would
            // have the kernel interrupt all the other cores. So the zeros are written here.
            self.slots.clear();
            self.slots.resize((self.max_slots / slots).min(4) * old.len(), 0);
            let mut bins = Vec::from_iter(old.chunks_exact(width + 1).filter(|it| it[width] != 0));
            // The commonest keys go first, so that they get the first slots that they try.
            bins.sort_unstable_by_key(|bin| Reverse((bin[width] % (1 << COUNT_BITS)).ilog2() / 2));
            for bin in bins {
                put(&mut self.slots, width, bin[..width].iter().copied(), bin[width]);
            }
        }
    }
}

/// Adds `amount` to the slot for `key`, and returns whether that was vacant.
#[inline(always)]
fn put(
    table: &mut [u64],
    width: usize,
    key: impl Iterator<Item = u64> + Clone,
    amount: u64,
) -> bool {
    let slots = table.len() / (width + 1);
    let mut index = first_slot(key.clone(), slots);
    // Triangular probing reaches every slot.
    for step in 1.. {
        let (found, total) = table[index * (width + 1)..][..width + 1].split_at_mut(width);
        if total[0] == 0 && index != 0 || key.clone().eq(found.iter().copied()) {
            found.iter_mut().zip(key).for_each(|(found, own)| *found = own);
            total[0] += amount;
            return total[0] == amount;
        }
        index = (index + step) & (slots - 1);
    }
    unreachable!("the table is never full")
}

#[inline(always)]
fn first_slot(mut key: impl Iterator<Item = u64>, slots: usize) -> usize {
    // Four consecutive keys share a cache line.
    let near = key.next().unwrap_or(0);
    let far = hash(once(near >> 2).chain(key));
    (far >> (64 - slots.trailing_zeros()) ^ near & 3) as usize
}

/// Tells the compiler that a branch is rare, as `std::hint::cold_path` does from Rust 1.95.
#[cold]
fn cold_path() {}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::BTreeMap;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::aggregate::tally::Tally;

    /// The sorted bins for a key of `key_len` copies of `keys`, added `repeats` times over.
    fn bins(
        key_len: usize,
        reductions: &[Reduction],
        keys: &[u64],
        values: &[u64],
        keep: &[bool],
        repeats: usize,
    ) -> Vec<Vec<u64>> {
        let tally = RefCell::new(Tally::new(key_len, reductions.to_vec()));
        let empty = |packed: &mut PackedTally| packed.drain(|bin| tally.borrow_mut().add_bins(bin));
        let mut packed = PackedTally::new(key_len, reductions.to_vec(), 128);
        let columns = [
            vec![BinColumn::Words(keys); key_len],
            vec![BinColumn::Words(values); reductions.len()],
        ]
        .concat();
        for start in (0..repeats).flat_map(|_| (0..keys.len()).step_by(50)) {
            let rows = start..keys.len().min(start + 50);
            let batch = Vec::from_iter(columns.iter().map(|column| column.rows(rows.clone())));
            packed.add(&batch, &keep[rows], &empty);
        }
        empty(&mut packed);
        let mut bins = Vec::from_iter(tally.borrow().bins().map(<[u64]>::to_vec));
        bins.sort_unstable();
        bins
    }

    #[test]
    fn a_sum_outgrows_its_slot() {
        let sum = Reduction { is_max: false, is_signed: false };
        let bins = bins(1, &[sum], &[7; 50], &[MAX_SUMMED; 50], &[true; 50], 100);
        assert_eq!(bins, [[7, 5000, 5000 * MAX_SUMMED, 0]]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 128,
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn bins_of_any_shape_hold_what_a_map_does(
            key_len in 1..8usize,
            reductions in vec(any::<(bool, bool)>(), 0..4),
            stride in prop_oneof![(0..64u32).prop_map(|power| 1u64 << power), any::<u64>()],
            rows in vec((0..200u64, 0..999u64, prop::bool::weighted(0.9)), 1..900),
            outlier: (prop::sample::Index, u64),
        ) {
            let reductions = Vec::from_iter(
                reductions.into_iter().map(|(is_max, is_signed)| Reduction { is_max, is_signed }),
            );
            // Keys start small, so that they must be packed anew on the way.
            let key = |(place, row): (u64, &(u64, _, _))| row.0.min(place / 3).wrapping_mul(stride);
            let keys = Vec::from_iter((0..).zip(&rows).map(key));
            let (mut values, keep): (Vec<_>, Vec<_>) = rows.iter().map(|row| (row.1, row.2)).unzip();
            *outlier.0.get_mut(&mut values) = outlier.1;

            let mut by_key = BTreeMap::<_, Vec<_>>::new();
            for row in (0..rows.len()).filter(|&row| keep[row]) {
                by_key.entry(keys[row]).or_default().push(values[row]);
            }
            let expected = by_key.into_iter().map(|(key, values)| {
                let total = |it: &Reduction| {
                    let values = values.iter().map(|&value| it.widen(value));
                    to_words(if it.is_max { values.max().unwrap() } else { values.sum() })
                };
                let totals = reductions.iter().flat_map(total).collect();
                [vec![key; key_len], vec![values.len() as u64], totals].concat()
            });
            prop_assert_eq!(bins(key_len, &reductions, &keys, &values, &keep, 1), Vec::from_iter(expected));
        }
    }
}

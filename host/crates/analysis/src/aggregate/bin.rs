//! What the words of a view's bins mean.
//!
//! Two rows share a bin if they are in the same group, pass the same filters, and agree in the
//! columns that percentiles are taken of. So a measure counts either all of a bin's rows or none.

use std::cmp::Ordering;

use super::tally::{from_words, hash};

/// A key starts with its flags, eight to a word: one for each filter, and then one for the presence
/// of each cell. Then come the number of the place if the view has such keys, the cells, and last
/// the values for the histograms.
pub(super) struct BinLayout {
    filters: usize,
    first_histogram: usize,
    place: Option<usize>,
    first_cell: usize,
    /// For each word of a key, the bits that say which group it is of.
    group_bits: Vec<u64>,
}

impl BinLayout {
    pub fn new(filters: usize, histograms: usize, has_place: bool, cells: usize) -> Self {
        let mut group_bits = vec![0; (filters + cells).div_ceil(8)];
        (filters..filters + cells).for_each(|flag| group_bits[flag / 8] |= 1 << (flag % 8));
        let place = has_place.then_some(group_bits.len());
        let first_cell = group_bits.len() + usize::from(has_place);
        let first_histogram = first_cell + cells;
        group_bits.resize(first_histogram, u64::MAX);
        group_bits.resize(first_histogram + histograms, 0);
        Self { filters, first_histogram, place, first_cell, group_bits }
    }

    #[inline]
    pub fn key_len(&self) -> usize {
        self.group_bits.len()
    }

    pub fn place(&self, bin: &[u64]) -> Option<u64> {
        self.place.map(|word| bin[word])
    }

    #[inline]
    pub fn passes(&self, bin: &[u64], filter: usize) -> bool {
        bin[filter / 8] >> (filter % 8) & 1 == 1
    }

    #[inline]
    pub fn histogram_value(&self, bin: &[u64], histogram: usize) -> u64 {
        bin[self.first_histogram + histogram]
    }

    #[inline]
    pub fn cell(&self, bin: &[u64], cell: usize) -> Option<u64> {
        self.passes(bin, self.filters + cell).then(|| bin[self.cell_word(cell)])
    }

    #[inline]
    pub fn cell_word(&self, cell: usize) -> usize {
        self.first_cell + cell
    }

    #[inline]
    pub fn count(&self, bin: &[u64]) -> u64 {
        bin[self.key_len()]
    }

    #[inline]
    pub fn total(&self, bin: &[u64], total: usize) -> i128 {
        from_words(bin[self.key_len() + 1..].as_chunks().0[total])
    }

    #[inline]
    fn group(&self, bin: &[u64]) -> impl Iterator<Item = u64> {
        bin.iter().zip(&self.group_bits).map(|(word, bits)| word & bits)
    }

    #[inline]
    pub fn group_hash(&self, bin: &[u64]) -> u64 {
        hash(self.group(bin))
    }

    #[inline]
    pub fn compare_groups(&self, one: &[u64], other: &[u64]) -> Ordering {
        self.group(one).cmp(self.group(other))
    }

    /// Moves a bin into the group that all bins then share.
    pub fn forget_group(&self, bin: &mut [u64]) {
        bin.iter_mut().zip(&self.group_bits).for_each(|(word, bits)| *word &= !bits);
    }
}

//! Counts, for each group, the rows that meet each of several conditions.
//!
//! Eight conditions share a word, a byte each, so that one addition counts a row for them all.

use rustc_hash::FxHashMap;

const PER_WORD: usize = 8;
/// A word is emptied as soon as one of its bytes reaches 128.
const NEARLY_FULL: u64 = 0x8080_8080_8080_8080;

/// Bit n of the index, moved to byte n.
static SPREAD: [u64; 256] = {
    let (mut words, mut bits) = ([0; 256], 1);
    while bits < words.len() {
        words[bits] = words[bits >> 1] << 8 | bits as u64 & 1;
        bits += 1;
    }
    words
};

pub struct Counters {
    packs: Vec<PackedCounts>,
}

/// Up to eight conditions' counts, by group.
#[derive(Clone, Default)]
struct PackedCounts {
    recent: Vec<u64>,
    /// The counts that were moved out of full words. When groups are many, few fill a word.
    earlier: FxHashMap<u32, [u64; PER_WORD]>,
}

impl PackedCounts {
    /// Adds each word to its group. No byte in a word may exceed 128.
    #[inline(never)]
    fn add(&mut self, groups: &[u32], words: impl Iterator<Item = u64>) {
        let recent = self.recent.as_mut_slice();
        for (&group, more) in groups.iter().zip(words) {
            let word = &mut recent[group as usize];
            *word += more;
            if *word & NEARLY_FULL != 0 {
                let counts = std::mem::take(word).to_le_bytes().map(u64::from);
                add_counts(&mut self.earlier, group, counts);
            }
        }
    }
}

impl Counters {
    pub fn new(conditions: usize) -> Self {
        Self { packs: vec![PackedCounts::default(); conditions.div_ceil(PER_WORD)] }
    }

    pub fn make_room(&mut self, groups: usize) {
        self.packs.iter_mut().for_each(|pack| pack.recent.resize(groups, 0));
    }

    /// `groups` has each row's group, and `met` whether each row meets each condition.
    pub fn add(&mut self, groups: &[u32], met: &[Vec<bool>]) {
        for (pack, conditions) in self.packs.iter_mut().zip(met.chunks(PER_WORD)) {
            let mut rows = vec![0u8; groups.len()];
            for met in conditions.iter().rev() {
                rows.iter_mut()
                    .zip(met)
                    .for_each(|(bits, &met)| *bits = *bits << 1 | u8::from(met));
            }
            pack.add(groups, rows.into_iter().map(|bits| SPREAD[usize::from(bits)]));
        }
    }

    /// Adds `other`, whose group `g` is group `groups[g]` here.
    pub fn merge(&mut self, other: &Self, groups: &[u32]) {
        for (own, other) in self.packs.iter_mut().zip(&other.packs) {
            own.add(groups, other.recent.iter().copied());
            for (&group, &counts) in &other.earlier {
                add_counts(&mut own.earlier, groups[group as usize], counts);
            }
        }
    }

    pub fn get(&self, group: usize, condition: usize) -> u64 {
        let (pack, byte) = (&self.packs[condition / PER_WORD], condition % PER_WORD);
        let earlier = pack.earlier.get(&(group as u32)).map_or(0, |counts| counts[byte]);
        earlier + u64::from(pack.recent[group].to_le_bytes()[byte])
    }
}

#[cold]
fn add_counts(earlier: &mut FxHashMap<u32, [u64; PER_WORD]>, group: u32, more: [u64; PER_WORD]) {
    let counts = earlier.entry(group).or_default();
    counts.iter_mut().zip(more).for_each(|(count, more)| *count += more);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_outgrow_their_bytes_and_survive_a_merge() {
        let groups: Vec<u32> = (0..3000).map(|row| row % 2).collect();
        let met: Vec<Vec<_>> =
            (1..=11).map(|n| (0..3000).map(|row| row % n == 0).collect()).collect();
        let mut counters = [Counters::new(11), Counters::new(11)];
        for counters in &mut counters {
            counters.make_room(2);
            counters.add(&groups, &met);
        }
        let [mut own, other] = counters;
        assert_eq!([0, 1, 10].map(|condition| own.get(1, condition)), [1500, 0, 136]);
        own.merge(&other, &[1, 1]);
        assert_eq!([0, 1, 10].map(|condition| own.get(1, condition)), [4500, 1500, 136 + 273]);
    }
}

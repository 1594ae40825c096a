//! Counts, for each group, the rows that meet each of several conditions.
//!
//! Eight conditions share a word, a byte each, so that one addition counts a row for them all.

const LANES: usize = 8;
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
    banks: Vec<Bank>,
}

/// Up to eight conditions' counts, by group.
#[derive(Clone, Default)]
struct Bank {
    recent: Vec<u64>,
    earlier: Vec<[u64; LANES]>,
}

impl Counters {
    pub fn new(conditions: usize) -> Self {
        Self { banks: vec![Bank::default(); conditions.div_ceil(LANES)] }
    }

    pub fn make_room(&mut self, groups: usize) {
        for bank in &mut self.banks {
            bank.recent.resize(groups, 0);
            bank.earlier.resize(groups, [0; LANES]);
        }
    }

    /// `groups` has each row's group, and `met` whether each row meets each condition.
    pub fn add(&mut self, groups: &[u32], met: &[Vec<bool>]) {
        for (bank, conditions) in self.banks.iter_mut().zip(met.chunks(LANES)) {
            let mut rows = vec![0u8; groups.len()];
            for met in conditions.iter().rev() {
                rows.iter_mut()
                    .zip(met)
                    .for_each(|(bits, &met)| *bits = *bits << 1 | u8::from(met));
            }
            let recent = bank.recent.as_mut_slice();
            for (&group, bits) in groups.iter().zip(rows) {
                let word = &mut recent[group as usize];
                *word += SPREAD[usize::from(bits)];
                if *word & NEARLY_FULL != 0 {
                    add_word(&mut bank.earlier[group as usize], std::mem::take(word));
                }
            }
        }
    }

    /// Adds `other`, whose group `g` is group `groups[g]` here.
    pub fn merge(&mut self, other: &Self, groups: &[u32]) {
        for (own, other) in self.banks.iter_mut().zip(&other.banks) {
            for ((&group, earlier), &recent) in groups.iter().zip(&other.earlier).zip(&other.recent)
            {
                let counts = &mut own.earlier[group as usize];
                counts.iter_mut().zip(earlier).for_each(|(count, more)| *count += more);
                add_word(counts, recent);
            }
        }
    }

    pub fn get(&self, group: usize, condition: usize) -> u64 {
        let (bank, lane) = (&self.banks[condition / LANES], condition % LANES);
        bank.earlier[group][lane] + u64::from(bank.recent[group].to_le_bytes()[lane])
    }
}

fn add_word(counts: &mut [u64; LANES], word: u64) {
    counts.iter_mut().zip(word.to_le_bytes()).for_each(|(count, more)| *count += u64::from(more));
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

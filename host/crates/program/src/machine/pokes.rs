//! The kernel's changes to its own code during the recording, from `TEXT_POKE` records. Only the
//! pages that it changed get new versions.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::timeline::Timeline;

const PAGE: u64 = 4096;

struct Poke {
    address: u64,
    old: Vec<u8>,
    new: Vec<u8>,
}

pub(super) struct Pokes {
    /// How many pokes have been made.
    pub made: Timeline<usize>,
    pokes: Vec<Poke>,
    /// The pokes that touch each page, in order.
    pages: BTreeMap<u64, Vec<usize>>,
}

/// One version of a page that was patched.
pub(super) struct PokedPage<'a> {
    /// How many of the page's pokes have been made.
    pub version: usize,
    indexes: &'a [usize],
    pokes: &'a [Poke],
}

impl Pokes {
    pub fn new() -> Self {
        Self { made: Timeline::new(0), pokes: Vec::new(), pages: BTreeMap::new() }
    }

    pub fn add(&mut self, time: u64, address: u64, old: &[u8], new: &[u8]) {
        let len = old.len().max(new.len()).max(1) as u64;
        for page in address / PAGE..=address.saturating_add(len - 1) / PAGE {
            self.pages.entry(page).or_default().push(self.pokes.len());
        }
        self.pokes.push(Poke { address, old: old.into(), new: new.into() });
        self.made.set(time, self.pokes.len());
    }

    /// The addresses of the patched page at `address`, and its version after `made` pokes. If that
    /// page is never patched, the addresses are all those between the nearest pages that are.
    pub fn around(
        &self,
        address: u64,
        made: usize,
    ) -> (RangeInclusive<u64>, Option<PokedPage<'_>>) {
        let page = address / PAGE;
        if let Some(indexes) = self.pages.get(&page) {
            let version = indexes.partition_point(|&index| index < made);
            let patch = PokedPage { version, indexes, pokes: &self.pokes };
            return (page * PAGE..=page * PAGE + (PAGE - 1), Some(patch));
        }
        let start = self.pages.range(..page).next_back().map_or(0, |(page, _)| (page + 1) * PAGE);
        let last = self.pages.range(page..).next().map_or(u64::MAX, |(page, _)| page * PAGE - 1);
        (start..=last, None)
    }
}

impl PokedPage<'_> {
    /// Patches `code`, which is at `start`, to this version. A copy from kcore may already have
    /// some of the pokes, so all are undone first.
    pub fn apply(&self, start: u64, code: &mut [u8]) {
        let pokes = self.indexes.iter().map(|&index| &self.pokes[index]);
        let undone = pokes.clone().rev().map(|poke| (poke.address, &poke.old));
        let made = pokes.take(self.version).map(|poke| (poke.address, &poke.new));
        for (address, bytes) in undone.chain(made) {
            let from = bytes.iter().skip(start.saturating_sub(address) as usize);
            let to = code.iter_mut().skip(address.saturating_sub(start) as usize);
            to.zip(from).for_each(|(to, from)| *to = *from);
        }
    }
}

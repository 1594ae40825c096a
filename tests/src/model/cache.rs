//! A toy memory system: a TLB, three direct-mapped caches, and lines that threads share.

use rustc_hash::FxHashMap;

use crate::programs::Access;
use crate::spe::event;

/// What an access met. The sources are those of a Neoverse core.
#[derive(Clone, Copy)]
pub(super) struct Outcome {
    pub events: u64,
    pub source: u16,
    pub latency: u16,
    pub translation_latency: u16,
}

impl Outcome {
    /// The line came from another CPU's cache.
    pub const PEER: Self =
        Self { events: event::L1D_REFILL, source: 9, latency: 90, translation_latency: 1 };
}

/// The number of lines at each level, and the events, source and latency of a miss there.
const LEVELS: [(usize, u64, u16, u16); 3] = [
    (1 << 10, event::L1D_REFILL, 8, 12),
    (1 << 13, event::LLC_ACCESS, 11, 60),
    (1 << 16, event::LLC_MISS, 14, 240),
];
const TLB_ENTRIES: usize = 48;

pub(super) struct Caches {
    tlb: Vec<u64>,
    levels: [Vec<u64>; 3],
}

impl Caches {
    pub fn new() -> Self {
        Self { tlb: vec![0; TLB_ENTRIES], levels: LEVELS.map(|(lines, ..)| vec![0; lines]) }
    }

    pub fn access(&mut self, physical_address: u64) -> Outcome {
        let mut outcome = Outcome { events: 0, source: 0, latency: 4, translation_latency: 1 };
        if !hits(&mut self.tlb, physical_address >> 12) {
            (outcome.events, outcome.translation_latency) = (event::TLB_WALK, 25);
        }
        for (lines, (_, events, source, latency)) in self.levels.iter_mut().zip(LEVELS) {
            if hits(lines, physical_address >> 6) {
                break;
            }
            outcome = Outcome { events: outcome.events | events, source, latency, ..outcome };
        }
        outcome
    }
}

/// The model runs one CPU after another, so it cannot tell how their accesses would interleave. It
/// takes them to alternate: each store costs every other thread that uses the line one miss.
#[derive(Default)]
pub(super) struct Coherence {
    /// The stores to each line.
    stores: FxHashMap<u64, u64>,
    /// How many of a line's stores a thread has made, or has had its miss for.
    seen: FxHashMap<(u64, u32), u64>,
}

impl Coherence {
    /// Whether this access of thread `tid` finds its line in another CPU's cache.
    pub fn misses(&mut self, tid: u32, access: &Access) -> bool {
        let line = access.address >> 6;
        let stores = self.stores.entry(line).or_default();
        let seen = self.seen.entry((line, tid)).or_default();
        let misses = seen < stores;
        *seen += u64::from(misses) + u64::from(access.store);
        *stores += u64::from(access.store);
        misses
    }
}

fn hits(entries: &mut [u64], tag: u64) -> bool {
    std::mem::replace(&mut entries[tag as usize % entries.len()], tag) == tag
}

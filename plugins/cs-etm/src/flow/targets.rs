//! A direct-mapped cache from the target addresses in a trace to their blocks.

use super::link::Link;
use super::pc::Pc;

const MIN_SLOTS: usize = 1 << 12;
const MAX_SLOTS: usize = 1 << 19;

#[derive(Clone, Copy)]
struct TargetEntry {
    pc: Pc,
    space: u32,
    link: Link,
}

const EMPTY: TargetEntry = TargetEntry { pc: Pc(0), space: 0, link: Link::NONE };

/// The cache doubles whenever it has missed as often as it has entries, so that it suits both a
/// small loop and megabytes of hot code.
pub struct TargetCache {
    slots: Vec<TargetEntry>,
    misses: usize,
}

impl TargetCache {
    pub fn new() -> Self {
        Self { slots: vec![EMPTY; MIN_SLOTS], misses: 0 }
    }

    #[inline(always)]
    pub fn view(&self) -> TargetCacheView<'_> {
        TargetCacheView(&self.slots)
    }

    pub fn insert(&mut self, pc: Pc, space: u32, link: Link) {
        self.misses += 1;
        if self.misses > self.slots.len() && self.slots.len() < MAX_SLOTS {
            let larger = vec![EMPTY; 2 * self.slots.len()];
            let old = std::mem::replace(&mut self.slots, larger);
            old.into_iter().filter(|slot| slot.link != Link::NONE).for_each(|slot| self.put(slot));
            self.misses = 0;
        }
        self.put(TargetEntry { pc, space, link });
    }

    fn put(&mut self, slot: TargetEntry) {
        let index = self.view().index(slot.pc, slot.space);
        self.slots[index] = slot;
    }
}

#[derive(Clone, Copy)]
pub struct TargetCacheView<'t>(&'t [TargetEntry]);

impl TargetCacheView<'_> {
    #[inline(always)]
    fn index(self, pc: Pc, space: u32) -> usize {
        let hash = (pc.0 ^ u64::from(space)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        hash as usize & self.0.len().wrapping_sub(1)
    }

    #[inline(always)]
    pub fn get(self, pc: Pc, space: u32) -> Option<Link> {
        let slot = self.0.get(self.index(pc, space))?;
        (slot.pc == pc && slot.space == space && slot.link != Link::NONE).then_some(slot.link)
    }
}

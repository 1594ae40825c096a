//! What a protocol's fast packet loop can feed.
//!
//! Normal decoding takes two passes over a few thousand steps at a time. The packet loop first
//! fills [`Slots`] with atoms and targets, without following them. Then `lanes` follows the graph,
//! from several targets at once. So a cache miss in the graph stalls neither the packet loop nor
//! the other lanes.

use std::ops::RangeInclusive;

use hwtrace_plugin_api::{Event, EventKind, Host, Residence, Step};

use super::atoms::Atoms;
use super::blocks::BlockReader;
use super::context::holds_at;
use super::link::Link;
use super::output::SLOTS;
use super::pc::Pc;
use crate::topology::Timebase;

/// Takes the packets that make up nearly all of a trace. The walker gets whatever it refuses.
pub trait FastPath {
    /// Takes as many of `atoms` as it can, and returns the rest.
    fn atoms(&mut self, atoms: Atoms) -> Atoms;

    /// Takes a target address if it can, and returns whether it did. So do the next two.
    fn jump(&mut self, pc: Pc) -> bool;

    fn timestamp(&mut self, _ticks: u64) -> bool {
        false
    }

    fn cycles(&mut self, _cycles: u64) -> bool {
        false
    }
}

/// The fast path during a loss. It discards atoms until an address that may have code.
pub struct SkipState {
    /// Addresses that are known to have no code.
    pub(super) missing: Option<RangeInclusive<u64>>,
    /// The last address in `missing` that the trace gave.
    pub(super) latest: Option<u64>,
}

impl FastPath for SkipState {
    #[inline(always)]
    fn atoms(&mut self, _: Atoms) -> Atoms {
        Atoms::NONE
    }

    #[inline(always)]
    fn jump(&mut self, pc: Pc) -> bool {
        let is_missing = self.missing.as_ref().is_some_and(|range| range.contains(&pc.address()));
        if is_missing {
            self.latest = Some(pc.address());
        }
        is_missing
    }
}

/// Takes this many atoms, and the packets before the last of them. When the graph could be followed
/// only part of the way, this finds the packet at which the walker must take over.
pub struct AtomCount(pub usize);

impl FastPath for AtomCount {
    fn atoms(&mut self, atoms: Atoms) -> Atoms {
        let count = self.0.min(atoms.len());
        self.0 -= count;
        atoms.skip(count)
    }

    fn jump(&mut self, _: Pc) -> bool {
        self.0 > 0
    }

    fn timestamp(&mut self, _: u64) -> bool {
        self.0 > 0
    }

    fn cycles(&mut self, _: u64) -> bool {
        self.0 > 0
    }
}

/// Bit n of the index, as element n.
static SPREAD: [[Step; 8]; 256] = {
    let (mut table, mut index) = ([[Step(0); 8]; 256], 0);
    while index < 8 * table.len() {
        table[index / 8][index % 8] = Step((index as u32 / 8) >> (index % 8) & 1);
        index += 1;
    }
    table
};

/// Writes a slot for each atom. Bit 0 is the atom. If the trace gave an address before it, the slot
/// also holds [`Link::INDIRECT`] and the link of the block there.
pub struct Slots<'s, 'a> {
    pub(super) slots: &'s mut [Step; SLOTS],
    pub(super) len: usize,
    /// No packet is taken once `len` has reached this.
    pub(super) limit: usize,
    /// What the next slot gets besides its atom; 0 unless the last packet was an address.
    pub(super) target: u32,
    pub(super) blocks: &'s mut BlockReader<'a>,
    pub(super) host: &'s mut Host<'a>,
    pub(super) residence: &'s Residence,
    /// `None` if the next timestamp may change the thread or its maps, whatever its value.
    pub(super) timebase: Option<&'s Timebase>,
    /// Each event with the index of the slot that it comes before, if the host wants times.
    pub(super) events: Option<&'s mut Vec<(usize, Event)>>,
}

impl FastPath for Slots<'_, '_> {
    #[inline(always)]
    fn atoms(&mut self, atoms: Atoms) -> Atoms {
        let room = self.slots.get_mut(self.len..).filter(|_| self.len < self.limit);
        let Some(room) = room.and_then(<[Step]>::first_chunk_mut::<32>) else { return atoms };
        // Slots past the last atom get rubbish, which the next packet overwrites.
        let ([first, others @ ..], []) = room.as_chunks_mut::<8>() else { return atoms };
        let [bits, more_bits @ ..] = atoms.0.to_le_bytes();
        *first = SPREAD[usize::from(bits)];
        first[0] = Step(std::mem::take(&mut self.target) | atoms.0 & 1);
        if atoms.len() > 8 {
            others.iter_mut().zip(more_bits).for_each(|(to, bits)| *to = SPREAD[usize::from(bits)]);
        }
        self.len += atoms.len();
        Atoms::NONE
    }

    #[inline(always)]
    fn jump(&mut self, pc: Pc) -> bool {
        if self.target != 0 {
            return false;
        }
        let link = self.blocks.find(self.host, self.residence, pc);
        if link != Link::NONE {
            self.target = Link::INDIRECT.0 | link.0;
        }
        link != Link::NONE
    }

    #[inline(always)]
    fn timestamp(&mut self, ticks: u64) -> bool {
        let Some(timebase) = self.timebase else { return false };
        match timebase.time(ticks) {
            Some(time) => holds_at(self.residence, time) && self.note(EventKind::TIME, time),
            None => timebase.is_foreign(),
        }
    }

    #[inline(always)]
    fn cycles(&mut self, cycles: u64) -> bool {
        self.note(EventKind::CYCLES, cycles)
    }
}

impl Slots<'_, '_> {
    #[inline(always)]
    fn note(&mut self, kind: EventKind, value: u64) -> bool {
        if let Some(events) = &mut self.events {
            events.push((self.len, Event::new(kind, value)));
        }
        true
    }
}

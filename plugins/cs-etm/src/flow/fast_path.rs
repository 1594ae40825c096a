//! What a protocol's fast packet loop can feed.
//!
//! Normal decoding feeds a [`ReadAhead`](super::read_ahead::ReadAhead), or a
//! [`Cursor`](super::cursor::Cursor) for the traces that cannot be followed in lanes.

use std::ops::RangeInclusive;

use hwtrace_plugin_api::{Event, EventKind, Residence};

use super::atoms::Atoms;
use super::context::holds_at;
use super::pc::Pc;
use crate::topology::Timebase;

/// Takes the packets that make up nearly all of a trace. The walker gets whatever it refuses.
pub trait FastPath {
    /// Takes as many of `atoms` as it can, and returns the rest if there are any.
    fn atoms(&mut self, atoms: Atoms) -> Option<Atoms>;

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
    fn atoms(&mut self, _: Atoms) -> Option<Atoms> {
        None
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
    fn atoms(&mut self, atoms: Atoms) -> Option<Atoms> {
        let count = self.0.min(atoms.len());
        self.0 -= count;
        (count < atoms.len()).then(|| atoms.skip(count))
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

/// Takes the timestamps and cycle counts that change neither the thread nor its maps.
pub struct Timing<'t> {
    pub(super) residence: &'t Residence,
    /// `None` if the next timestamp may change those, whatever its value.
    pub(super) timebase: Option<&'t Timebase>,
    /// Each event with the index of the slot that it comes before, if the host wants times.
    pub(super) events: Option<&'t mut Vec<(usize, Event)>>,
}

impl Timing<'_> {
    #[inline(always)]
    pub(super) fn timestamp(&mut self, slot: usize, ticks: u64) -> bool {
        let Some(timebase) = self.timebase else { return false };
        match timebase.time(ticks) {
            Some(time) => holds_at(self.residence, time) && self.note(slot, EventKind::TIME, time),
            None => timebase.is_foreign(),
        }
    }

    #[inline(always)]
    pub(super) fn note(&mut self, slot: usize, kind: EventKind, value: u64) -> bool {
        if let Some(events) = &mut self.events {
            events.push((slot, Event::new(kind, value)));
        }
        true
    }
}

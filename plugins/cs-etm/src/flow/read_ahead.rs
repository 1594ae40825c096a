//! The first of two passes over a few thousand steps.
//!
//! The packet loop only notes atoms and targets. They are looked up afterwards, and `lanes` then
//! follows the graph. So a cache miss stalls neither the packet loop nor the other lookups.

use hwtrace_plugin_api::{EventKind, Step};

use super::atoms::Atoms;
use super::fast_path::{FastPath, Timing};
use super::output::{MAX_TARGETS, SLACK, SLOTS};
use super::pc::Pc;

/// The eight atoms of each byte, one to a slot: element n is bit n of the index.
static SPREAD: [[Step; 8]; 256] = {
    let (mut table, mut index) = ([[Step(0); 8]; 256], 0);
    while index < 8 * table.len() {
        table[index / 8][index % 8] = Step((index as u32 / 8) >> (index % 8) & 1);
        index += 1;
    }
    table
};

/// Writes each atom into the slot that its step will have.
pub struct ReadAhead<'r> {
    pub(super) slots: &'r mut [Step; SLOTS],
    pub(super) len: usize,
    /// No packet is taken once `len` has reached this.
    pub(super) limit: usize,
    /// Each address that the trace gave, with the index of the slot that it comes before.
    pub(super) targets: &'r mut [(usize, Pc); MAX_TARGETS],
    pub(super) targets_len: usize,
    pub(super) timing: Timing<'r>,
}

impl FastPath for ReadAhead<'_> {
    #[inline(always)]
    fn atoms(&mut self, atoms: Atoms) -> Option<Atoms> {
        if self.len >= self.limit.min(SLOTS - SLACK) {
            return Some(atoms);
        }
        // Slots past the last atom get rubbish, which the next packet overwrites.
        let (room, bits) = (&mut self.slots[self.len..][..SLACK], atoms.bits.to_le_bytes());
        room[..8].copy_from_slice(&SPREAD[usize::from(bits[0])]);
        if atoms.len() > 8 {
            for byte in 1..4 {
                room[8 * byte..][..8].copy_from_slice(&SPREAD[usize::from(bits[byte])]);
            }
        }
        self.len += atoms.len();
        None
    }

    #[inline(always)]
    fn jump(&mut self, pc: Pc) -> bool {
        let Some(target) = self.targets.get_mut(self.targets_len) else { return false };
        (*target, self.targets_len) = ((self.len, pc), self.targets_len + 1);
        true
    }

    #[inline(always)]
    fn timestamp(&mut self, ticks: u64) -> bool {
        self.timing.timestamp(self.len, ticks)
    }

    #[inline(always)]
    fn cycles(&mut self, cycles: u64) -> bool {
        self.timing.note(self.len, EventKind::CYCLES, cycles)
    }
}

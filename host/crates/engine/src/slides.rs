//! Run-time addresses for blocks that processes share.

use hwtrace_plugin_api::{Block, ContextId};
use hwtrace_program::machine::Machine;

const ENTRIES: usize = 256;

/// One thread's cache of [`Machine::slide`], for an analysis that sets
/// [`Needs::shares_blocks`](crate::Needs::shares_blocks).
#[derive(Clone)]
pub struct Slides<'a> {
    machine: &'a Machine,
    recent: Box<[(ContextId, u32, u64); ENTRIES]>,
}

impl<'a> Slides<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        Self { machine, recent: Box::new([(ContextId::default(), u32::MAX, 0); ENTRIES]) }
    }

    /// What to add, with wrapping, to the addresses of a block of `region` that ran in `context`.
    #[inline]
    pub fn of(&mut self, context: ContextId, region: u32) -> u64 {
        let place = context.0.wrapping_mul(37).wrapping_add(region) as usize % ENTRIES;
        let entry = &mut self.recent[place];
        if (entry.0, entry.1) != (context, region) {
            *entry = (context, region, self.machine.slide(context, region));
        }
        entry.2
    }

    /// `block` at the addresses where it ran in `context`. Its region stays the shared one, whose
    /// mapping may not hold those addresses.
    #[inline]
    pub fn place(&mut self, context: ContextId, block: &Block) -> Block {
        block.moved_by(self.of(context, block.region))
    }
}

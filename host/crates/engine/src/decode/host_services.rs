//! Answers a decoder's calls to the host.

use std::cell::Cell;

use hwtrace_plugin_api::{
    Block, ContextId, HostTarget, OFFERS_RELATIVE_FLOW, Region, Residence, Whereabouts,
};
use hwtrace_program::machine::{InstructionSizes, Mapping};

use super::pass::Pass;
use crate::plugin::in_host;

pub(super) struct HostServices<'s, 'a> {
    pub pass: &'s Pass<'a>,
    /// The call that defines a block cannot fail, so an invalid block is left here.
    pub bad_block: &'s Cell<Option<Block>>,
}

impl<'h, 'a: 'h> HostTarget<'h> for HostServices<'_, 'a> {
    fn locate(&mut self, whereabouts: &Whereabouts) -> Residence {
        self.pass.locator().locate(whereabouts)
    }

    fn region(&mut self, context: ContextId, address: u64) -> Region<'h> {
        let machine = &self.pass.input.machine;
        // This may have to download the binary.
        in_host(|| match self.pass.is_relative() {
            true => machine.shared_region(context, address),
            false => machine.region(context, address),
        })
    }

    fn define_block(&mut self, block: &Block) -> u32 {
        let machine = &self.pass.input.machine;
        let origin = machine.start_of(block.region).filter(|_| self.pass.is_relative());
        let block = block.moved_by(origin.unwrap_or(0));
        let len = block.end.wrapping_sub(block.start);
        let inside = |mapping: &Mapping| {
            (mapping.start..mapping.end).contains(&block.start) && len <= mapping.end - block.start
        };
        let sizes_fit = (1..=len).contains(&block.instructions.into())
            && (1..=len).contains(&block.last_size.into());
        if sizes_fit && machine.mapping_of(block.region).is_some_and(inside) {
            let sizes = machine.instruction_sizes(&block);
            if matches!(sizes, InstructionSizes::Unknown) {
                self.pass.input.lacks_sizes.get_or_init(|| self.pass.needs.trace);
            }
            if !matches!(sizes, InstructionSizes::Contradicted) {
                let allows_gaps = self.pass.trace.schema.offers(OFFERS_RELATIVE_FLOW);
                return self.pass.input.blocks.define(&block, allows_gaps);
            }
        }
        self.bad_block.update(|first| first.or(Some(block)));
        u32::MAX
    }
}

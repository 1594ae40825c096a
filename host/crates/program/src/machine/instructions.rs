//! Where the instructions of a block start.

use hwtrace_plugin_api::{Block, Isa};

use super::Machine;
use crate::code::is_wide_t32;

impl Machine {
    /// The address of each instruction in a block.
    pub fn instruction_addresses(&self, block: &Block) -> impl Iterator<Item = u64> + use<'_> {
        let Block { start, end, isa, instructions, region, .. } = *block;
        let even_size = (end - start) / u64::from(instructions);
        let code = (isa == Isa::T32).then(|| self.mapping_of(region)?.code_at(start)).flatten();
        let size_at = move |address: u64| {
            let first = code.and_then(|code| code.get((address - start) as usize..)?.first_chunk());
            match first {
                Some(&first) if is_wide_t32(u16::from_le_bytes(first)) => 4,
                Some(_) => 2,
                None => even_size,
            }
        };
        std::iter::successors(Some(start), move |&address| address.checked_add(size_at(address)))
            .take(instructions as usize)
    }
}

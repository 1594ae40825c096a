//! Questions about the instructions in and around a decoded block.

use hwtrace_plugin_api::{Block, Isa};

use super::Machine;
use crate::isa::{self, a64};

impl Machine {
    /// The address of each instruction in a block.
    pub fn instruction_addresses(&self, block: &Block) -> impl Iterator<Item = u64> + use<'_> {
        let Block { start, end, isa, instructions, region, .. } = *block;
        let even_size = (end - start) / u64::from(instructions);
        let code = (isa == Isa::T32).then(|| self.mapping_of(region)?.code_at(start)).flatten();
        let size_at = move |address: u64| {
            code.and_then(|code| isa::t32_size(code.get((address - start) as usize..)?))
                .unwrap_or(even_size)
        };
        std::iter::successors(Some(start), move |&address| address.checked_add(size_at(address)))
            .take(instructions as usize)
    }

    /// Whether the system call that ends `block` could change the code of its process. It is false
    /// only if the block shows which call that is.
    pub fn call_may_map_code(&self, block: &Block) -> bool {
        let mapping = self.mapping_of(block.region).filter(|_| block.isa == Isa::A64);
        let len = (block.end - block.start) as usize;
        let code = mapping.and_then(|mapping| mapping.code_at(block.start)?.get(..len));
        code.is_none_or(a64::system_call_may_map_code)
    }

    /// Whether the instruction just before `block` is a system call.
    pub fn follows_system_call(&self, block: &Block) -> bool {
        let mapping = self.mapping_of(block.region);
        mapping.is_some_and(|code| isa::follows_system_call(block.isa, code, block.start))
    }
}

//! Questions about the instructions in and around a decoded block.

use std::sync::atomic::Ordering;

use hwtrace_plugin_api::{Block, Isa};

use super::{Machine, Mapping};
use crate::isa::{self, ForeignIsa, Instruction, a64};

/// What is known of the sizes of a block's instructions.
pub enum InstructionSizes {
    /// They follow from the block alone, or from an instruction set that the host knows.
    Implied,
    Listed(Vec<u8>),
    Unknown,
    /// The plugin's instruction set says otherwise than its block.
    Contradicted,
}

impl Machine {
    /// The address of each instruction in a block. Where their sizes are unknown, this spaces them
    /// evenly, which is good only for sharing out a count.
    pub fn instruction_addresses(&self, block: &Block) -> impl Iterator<Item = u64> + use<'_> {
        let Block { start, isa, instructions, region, .. } = *block;
        let even_size = (block.last_address() - start) / u64::from(instructions - 1).max(1);
        let code = (isa == Isa::T32).then(|| self.mapping_of(region)?.code_at(start)).flatten();
        let mut listed = match self.instruction_sizes(block) {
            InstructionSizes::Implied => Vec::new(),
            InstructionSizes::Listed(sizes) => sizes,
            InstructionSizes::Unknown | InstructionSizes::Contradicted => {
                self.has_estimated.store(true, Ordering::Relaxed);
                Vec::new()
            }
        }
        .into_iter();
        let mut size_at = move |address: u64| {
            let of_thumb = || isa::t32_size(code?.get((address - start) as usize..)?);
            listed.next().map(u64::from).or_else(of_thumb).unwrap_or(even_size)
        };
        std::iter::successors(Some(start), move |&address| address.checked_add(size_at(address)))
            .take(instructions as usize)
    }

    /// Whether [`instruction_addresses`](Self::instruction_addresses) has had to space a block evenly.
    pub fn has_estimated_addresses(&self) -> bool {
        self.has_estimated.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn instruction_sizes(&self, block: &Block) -> InstructionSizes {
        if block.isa.is_arm() { InstructionSizes::Implied } else { self.foreign_sizes(block) }
    }

    fn foreign_sizes(&self, block: &Block) -> InstructionSizes {
        let (mapping, len) = (self.mapping_of(block.region), block.end - block.start);
        let (count, last_size) = (u64::from(block.instructions), u64::from(block.last_size));
        let code = || mapping?.code_at(block.start);
        if let Some((isa, code)) = self.foreign_isa(block.isa).and_then(|it| Some((it, code()?))) {
            let sizes = isa.sizes(code, count as usize);
            let sum: u64 = sizes.iter().copied().map(u64::from).sum();
            return match (sizes.len() as u64, sum, sizes.last())
                == (count, len, Some(&block.last_size))
            {
                true => InstructionSizes::Listed(sizes),
                false => InstructionSizes::Contradicted,
            };
        }
        let fixed = || isa::fixed_size(mapping?.image().ok()?.architecture());
        match count <= 2 || (len == count * last_size && fixed() == Some(last_size)) {
            true => InstructionSizes::Implied,
            false => InstructionSizes::Unknown,
        }
    }

    fn foreign_isa(&self, isa: Isa) -> Option<&dyn ForeignIsa> {
        self.foreign_isas.iter().find(|it| it.isa() == isa).map(AsRef::as_ref)
    }

    /// The first `limit` instructions of `code`, which is from `mapping`; none if their instruction
    /// set is not known. `isa` is [`Isa::OTHER`] if the trace does not say.
    pub fn disassemble(
        &self,
        (mapping, isa): (Option<&Mapping>, Isa),
        code: &[u8],
        address: u64,
        limit: usize,
    ) -> Vec<Instruction> {
        let is_unsaid = isa == Isa::OTHER && self.foreign_isa(isa).is_none();
        let likely = || mapping?.only_isa().or(self.foreign_isas.first().map(|it| it.isa()));
        match if is_unsaid { likely().unwrap_or(isa) } else { isa } {
            isa if isa.is_arm() => isa::disassemble(isa, code, address, limit),
            isa => self
                .foreign_isa(isa)
                .map_or_else(Vec::new, |it| it.disassemble(code, address, limit)),
        }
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

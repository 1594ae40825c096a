//! The instructions of one function, numbered in order of address.

use std::ops::Range;

use crate::code::ObjectFile;
use crate::code::dwarf::FunctionData;
use crate::isa::a64::{
    INSTRUCTION_SIZE, InstructionEffect, NextInstruction, WRITTEN_BY_CALL, effect_of,
};

/// The most instructions that are read of one function: 16 MiB of code.
const MAX_INSTRUCTIONS: usize = 1 << 22;

pub(super) struct FunctionBody {
    pub addresses: Vec<u64>,
    pub words: Vec<u32>,
    pub effects: Vec<InstructionEffect>,
    pub entry: usize,
}

impl FunctionBody {
    pub fn read(image: &ObjectFile, function: &FunctionData<'_>) -> Option<Self> {
        let of_range = |range: &Range<u64>| {
            let code = image.bytes_at(range.start).unwrap_or_default();
            range
                .clone()
                .step_by(INSTRUCTION_SIZE as usize)
                .zip(code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)))
        };
        let mut code =
            Vec::from_iter(function.code.iter().flat_map(of_range).take(MAX_INSTRUCTIONS));
        code.sort_unstable();
        code.dedup();
        let effect = |&(address, word): &(u64, u32)| {
            let mut effect = effect_of(word, address);
            let callee = || function.calls.get(&address.wrapping_add(INSTRUCTION_SIZE));
            if effect.next == NextInstruction::AfterCall && callee().is_some_and(|it| !it.returns) {
                effect.next = NextInstruction::None;
            }
            // GCC keeps values across a call in any register that it knows the callee to leave alone.
            if effect.next == NextInstruction::AfterCall && function.is_from_gcc {
                effect.clobbered &= WRITTEN_BY_CALL;
            }
            effect
        };
        let effects = code.iter().map(effect).collect();
        let (addresses, words): (Vec<_>, _) = code.into_iter().unzip();
        let entry = addresses.binary_search(&function.code.first()?.start).ok()?;
        Some(Self { addresses, words, effects, entry })
    }

    pub fn index_of(&self, address: u64) -> Option<usize> {
        self.addresses.binary_search(&address).ok()
    }

    /// The instructions that start in `code`.
    pub fn within(&self, code: &Range<u64>) -> Range<usize> {
        let [start, end] =
            [code.start, code.end].map(|it| self.addresses.partition_point(|&at| at < it));
        start..end
    }

    /// The address after an instruction.
    pub fn end_of(&self, instruction: usize) -> u64 {
        self.addresses[instruction].wrapping_add(INSTRUCTION_SIZE)
    }

    /// The instructions of the function that can run after one, apart from those that it reaches
    /// through a register.
    pub fn successors(&self, instruction: usize) -> impl Iterator<Item = usize> {
        let (falls_through, target) = match self.effects[instruction].next {
            NextInstruction::Jump(target) => (false, Some(target)),
            NextInstruction::Branch(target) => (true, Some(target)),
            NextInstruction::Indirect(_) | NextInstruction::None => (false, None),
            _ => (true, None),
        };
        let is_adjacent = self.addresses.get(instruction + 1) == Some(&self.end_of(instruction));
        let following = (falls_through && is_adjacent).then_some(instruction + 1);
        following.into_iter().chain(target.and_then(|target| self.index_of(target)))
    }
}

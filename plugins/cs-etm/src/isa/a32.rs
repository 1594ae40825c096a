//! A32 waypoints.

use hwtrace_plugin_api::{Branch, Isa};

use super::instruction::{Instruction, InstructionKind, call_if, return_if};
use crate::bits::{bits, signed};

const ALWAYS: u32 = 0xe;
const UNCONDITIONAL_SPACE: u32 = 0xf;
pub(super) const SP: u32 = 13;
pub(super) const LR: u32 = 14;
pub(super) const PC: u32 = 15;

pub(super) fn decode(word: u32, address: u32) -> Instruction {
    let target = address.wrapping_add(8).wrapping_add_signed(signed(word, 24) * 4);
    let (condition, group, bit24) = (word >> 28, bits(word, 27, 25), bits(word, 24, 24));
    let instruction = match (condition, group) {
        // BLX (immediate)
        (UNCONDITIONAL_SPACE, 0b101) => {
            Instruction::direct(Branch::CALL, (target | bit24 << 1).into(), Isa::T32)
        }
        // RFE
        (UNCONDITIONAL_SPACE, 0b100) if word & 0x0050_0000 == 0x0010_0000 => {
            Instruction::indirect(Branch::EXCEPTION_RETURN)
        }
        (UNCONDITIONAL_SPACE, _) if word >> 20 == 0xf57 => Instruction::of(barrier(word)),
        (UNCONDITIONAL_SPACE, _) => Instruction::of(InstructionKind::Plain),
        // B, BL
        (_, 0b101) => Instruction::direct(call_if(bit24 == 1), target.into(), Isa::A32),
        // WFE, WFI
        _ if word & 0x0fff_fffe == 0x0320_f002 => Instruction::of(InstructionKind::Wait),
        _ => pc_write(word).map_or(Instruction::of(cp15_barrier(word)), Instruction::indirect),
    };
    instruction.conditional(condition < ALWAYS)
}

/// The branch that a load or data-processing instruction makes, if it writes the PC.
fn pc_write(word: u32) -> Option<Branch> {
    let set = |bit| bits(word, bit, bit) == 1;
    let (base, to_pc) = (bits(word, 19, 16), bits(word, 15, 12) == PC);
    let pops = base == SP && !set(24) && set(23);
    // Opcodes 10xx compare, or are not data processing at all.
    let has_result = bits(word, 24, 23) != 0b10;
    match bits(word, 27, 25) {
        0b000 if bits(word, 27, 20) == 0x12 => match bits(word, 7, 4) {
            1 => Some(return_if(bits(word, 3, 0) == LR)),
            2 => Some(Branch::JUMP),
            3 => Some(Branch::CALL),
            _ => None,
        },
        // ERET
        0b000 if word & 0x0ff0_00f0 == 0x0160_0060 => Some(Branch::EXCEPTION_RETURN),
        // Multiplies, and the halfword, doubleword and exclusive transfers
        0b000 if set(7) && set(4) => None,
        0b000 | 0b001 if to_pc && has_result && set(20) => Some(Branch::EXCEPTION_RETURN),
        0b000 | 0b001 if to_pc && has_result => Some(return_if(word << 4 == 0x1a0f_00e0)),
        // Media instructions
        0b011 if set(4) => None,
        // LDR
        0b010 | 0b011 if to_pc && set(20) && !set(22) => Some(return_if(pops)),
        // LDM
        0b100 if set(20) && set(15) && set(22) => Some(Branch::EXCEPTION_RETURN),
        0b100 if set(20) && set(15) => Some(return_if(pops)),
        _ => None,
    }
}

/// A member of the barrier group, which T32 numbers in the same way.
pub(super) fn barrier(word: u32) -> InstructionKind {
    match bits(word, 7, 4) {
        4 | 5 => InstructionKind::DataBarrier,
        6 => InstructionKind::Isb,
        _ => InstructionKind::Plain,
    }
}

/// Armv6 wrote barriers as `MCR p15, 0, Rt, c7, ...`, which T32 encodes in the same way.
pub(super) fn cp15_barrier(word: u32) -> InstructionKind {
    match word & 0x0fff_0fff {
        0x0e07_0f9a | 0x0e07_0fba => InstructionKind::DataBarrier,
        0x0e07_0f95 => InstructionKind::Isb,
        _ => InstructionKind::Plain,
    }
}

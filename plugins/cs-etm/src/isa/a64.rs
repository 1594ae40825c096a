//! A64 waypoints.

use hwtrace_plugin_api::{Branch, Isa};

use super::instruction::{Instruction, InstructionKind, call_if};
use crate::bits::{bits, signed};

#[inline]
pub(super) fn decode(word: u32, address: u64) -> Instruction {
    // Every waypoint is in the group "branches, exception generating and system".
    match bits(word, 28, 26) {
        0b101 => control(word, address),
        _ if word >> 16 == 0 => Instruction::of(InstructionKind::Invalid),
        _ => Instruction::of(InstructionKind::Plain),
    }
}

fn control(word: u32, address: u64) -> Instruction {
    let direct = |branch, high: u32, low: u32| {
        let words = signed(bits(word, high, low), high - low + 1);
        Instruction::direct(branch, address.wrapping_add_signed(i64::from(words) * 4), Isa::A64)
    };
    let conditional = |high| direct(Branch::JUMP, high, 5).conditional(true);
    match (word >> 24, bits(word, 15, 14)) {
        (0x14..=0x17, _) => direct(Branch::JUMP, 25, 0),
        (0x94..=0x97, _) => direct(Branch::CALL, 25, 0),
        // CBZ, CBNZ; B.cond, BC.cond
        (0x34 | 0x35 | 0xb4 | 0xb5 | 0x54, _) => conditional(23),
        // TBZ, TBNZ
        (0x36 | 0x37 | 0xb6 | 0xb7, _) => conditional(18),
        // CB<cc>, CBB<cc> and CBH<cc> on registers; CB<cc> on an immediate
        (0x74, 0 | 2 | 3) | (0xf4, 0) | (0x75 | 0xf5, 0 | 2) => conditional(13),
        // RETAASPPC, RETABSPPC
        (0x55, _) if word & 0x00c0_001f == 0x1f => Instruction::indirect(Branch::RETURN),
        (0xd6 | 0xd7, _) => register_branch(word)
            .map_or(Instruction::of(InstructionKind::Plain), Instruction::indirect),
        (0xd5, _) => Instruction::of(system(word)),
        _ => Instruction::of(InstructionKind::Plain),
    }
}

fn register_branch(word: u32) -> Option<Branch> {
    let is = |mask, value| word & mask == value;
    match word {
        // BR, BLR; with a zero modifier for pointer authentication; with a register modifier
        _ if is(0xffdf_fc1f, 0xd61f_0000)
            || is(0xffdf_f81f, 0xd61f_081f)
            || is(0xffdf_f800, 0xd71f_0800) =>
        {
            Some(call_if(bits(word, 21, 21) == 1))
        }
        // RET; RETAA, RETAB, RETAASPPCR, RETABSPPCR
        _ if is(0xffff_fc1f, 0xd65f_0000) || is(0xffff_fbe0, 0xd65f_0be0) => Some(Branch::RETURN),
        // ERET; ERETAA, ERETAB; TEXIT
        0xd69f_03e0 | 0xd69f_0bff | 0xd69f_0fff | 0xd6ff_03e0 | 0xd6ff_07e0 => {
            Some(Branch::EXCEPTION_RETURN)
        }
        _ => None,
    }
}

fn system(word: u32) -> InstructionKind {
    const BARRIER_OPTION: u32 = 0xf00;
    match (word, word & !BARRIER_OPTION) {
        (_, 0xd503_30df) => InstructionKind::Isb,
        (_, 0xd503_309f | 0xd503_30bf) => InstructionKind::DataBarrier,
        // WFE, WFI; WFET, WFIT
        (0xd503_205f | 0xd503_207f | 0xd503_1000..=0xd503_103f, _) => InstructionKind::Wait,
        (0xd523_3060..=0xd523_307f, _) => InstructionKind::TransactionStart,
        _ => InstructionKind::Plain,
    }
}

//! What an A64 instruction does to the PC.

use super::encoding::{
    ANY_BR, B, B_COND, BL, BLR, BRANCH_TO_REGISTER, CB_CC, CBZ, INSTRUCTION_SIZE, ISB, SVC, SYSTEM,
    TBZ, bits,
};
use crate::isa::aarch32::is_condition;

/// Whether a profiler could report the instruction as a branch. ISB and system calls count.
pub fn can_branch(word: u32) -> bool {
    bits(word, 28, 26) == 0b101 && (!SYSTEM.matches(word) || ISB.matches(word))
}

pub(crate) fn is_conditional_branch(word: u32) -> bool {
    B_COND.matches(word) && is_condition(bits(word, 3, 0))
        || [CBZ, TBZ, CB_CC].iter().any(|it| it.matches(word))
}

pub(super) fn is_unconditional_branch(word: u32) -> bool {
    B.matches(word) || BL.matches(word) || BRANCH_TO_REGISTER.matches(word)
}

pub fn is_call(word: u32) -> bool {
    BL.matches(word) || BLR.matches(word)
}

pub fn is_indirect_jump(word: u32) -> bool {
    ANY_BR.matches(word)
}

pub(crate) fn is_system_call(word: u32) -> bool {
    SVC.matches(word)
}

/// The `B` that jumps `bytes`, if that is in its range.
pub(crate) fn jump_by(bytes: u64) -> Option<u32> {
    with_distance(B.bits, bytes)
}

/// How many bytes a direct branch jumps.
pub(crate) fn distance_of(word: u32) -> Option<u64> {
    let (shift, width) = distance_field(word)?;
    let words = (word << (32 - shift - width)).cast_signed() >> (32 - width);
    Some(i64::from(words).cast_unsigned().wrapping_mul(INSTRUCTION_SIZE))
}

/// The direct branch `word`, changed to jump `bytes`. It is `None` if that is out of its range.
pub(crate) fn with_distance(word: u32, bytes: u64) -> Option<u32> {
    let (shift, width) = distance_field(word)?;
    let mask = ((1 << width) - 1) << shift;
    let moved = word & !mask | ((bytes / INSTRUCTION_SIZE) as u32) << shift & mask;
    (distance_of(moved) == Some(bytes)).then_some(moved)
}

/// The lowest bit and the width of a direct branch's offset, which counts instructions.
fn distance_field(word: u32) -> Option<(u32, u32)> {
    let fields = [(B, 0, 26), (BL, 0, 26), (B_COND, 5, 19), (CBZ, 5, 19), (TBZ, 5, 14)];
    let (_, shift, width) = fields.into_iter().find(|(branch, ..)| branch.matches(word))?;
    Some((shift, width))
}

//! Instruction sequences that the arm64 Linux kernel, or its ABI, fixes.

use super::branch::with_distance;
use super::encoding::{BL, BTI_C, INSTRUCTION_SIZE, MOVK, MOVN, MOVZ, NOP, imm16, rd};
use crate::isa::memory::{CodeMemory, words};

/// The register that holds the number of a system call.
const SYSTEM_CALL_REGISTER: u32 = 8;
/// The numbers of shmat, mremap, execve, mmap, mprotect, remap_file_pages, execveat and
/// pkey_mprotect.
const MAPPING_CALLS: [u32; 8] = [196, 216, 221, 222, 226, 234, 281, 288];

/// Whether the system call that ends `code` could change the code of its process. It is false only
/// if `code` sets the call's number, and that call maps nothing.
pub(crate) fn system_call_may_map_code(code: &[u8]) -> bool {
    let last_write = words(code).rfind(|&word| rd(word) == SYSTEM_CALL_REGISTER);
    last_write.is_none_or(|word| !MOVZ.matches(word) || MAPPING_CALLS.contains(&imm16(word)))
}

/// The address and the instruction with which ftrace makes `function` call `tracer`. The compiler
/// starts a traceable function with two NOPs: one to save the link register, and one for the call.
pub(crate) fn ftrace_call(code: &dyn CodeMemory, function: u64, tracer: u64) -> Option<(u64, u32)> {
    let lead = if code.word_at(function)? == BTI_C { INSTRUCTION_SIZE } else { 0 };
    let second = function.checked_add(lead + INSTRUCTION_SIZE)?;
    let first = function + lead;
    let call = with_distance(BL.bits, tracer.wrapping_sub(second))?;
    (code.word_at(first)? == NOP && code.word_at(second)? == NOP).then_some((second, call))
}

/// The values that `code` builds with a `MOVN` of bits 32 to 47 and two `MOVK`s of the lower bits.
/// This is how the kernel loads one of its own addresses that is fixed at build time.
pub(crate) fn negative_constants(code: &[u8]) -> impl Iterator<Item = u64> {
    code.as_chunks().0.array_windows().filter_map(|words| {
        let words: [u32; 3] = words.map(u32::from_le_bytes);
        let moves = [MOVN.lsl(32), MOVK.lsl(16), MOVK.lsl(0)].map(|it| it.rd(rd(words[0])));
        let [high, middle, low] = words.map(|word| u64::from(imm16(word)));
        let is_match = moves.into_iter().zip(words).all(|(it, word)| it.matches(word));
        is_match.then_some(!high << 32 | middle << 16 | low)
    })
}

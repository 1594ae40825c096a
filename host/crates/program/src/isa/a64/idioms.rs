//! A64 instruction sequences whose calls, returns and jumps are not what they seem.
//!
//! A trace has no stack pointer, so only the code shows where a thread changes stacks. Such code is
//! written in assembly and is often stripped, so it is recognised by its instructions, not its name.

use hwtrace_plugin_api::Isa;

use super::branch::{is_call, is_unconditional_branch};
use super::encoding::{
    ADD_IMMEDIATE, B, BRK, FP, GO_UNDEF, HINT, INSTRUCTION_SIZE, LDR_IMMEDIATE, LR, MOV_REGISTER,
    RET, SP, SUB_IMMEDIATE, UDF, imm12, rd, rn,
};
use crate::isa::memory::CodeMemory;

/// How many instructions a stack switch may take to restore registers after it has set `sp`.
const MAX_RESTORE_LEN: u64 = 96;
/// How many instructions a return stub may have, hints such as `bti` included.
const MAX_STUB_LEN: u64 = 4;

/// Recognises the sequences in some code. With no code, or none in A64, every answer is false.
#[derive(Clone, Copy, Default)]
pub struct Idioms<'a>(Option<&'a dyn CodeMemory>);

impl<'a> Idioms<'a> {
    pub fn of(code: Option<&'a impl CodeMemory>, isa: Isa) -> Self {
        Self(code.filter(|_| isa == Isa::A64).map(|code| code as _))
    }

    /// Whether the code shows that no call returns to `address`.
    pub fn follows_no_call(self, address: u64) -> bool {
        self.before(address).next().is_some_and(|word| !is_call(word))
    }

    /// Whether the branch at `address` comes after a move to another stack, as in `setcontext`,
    /// `longjmp`, Boost's `jump_fcontext`, Go's `gogo` and the kernel's `cpu_switch_to`.
    pub fn ends_switch(self, address: u64) -> bool {
        let straight = self.before(address).take_while(|&word| !is_unconditional_branch(word));
        straight.filter_map(stack_pointer_source).next().is_some_and(|from| from != FP)
    }

    /// Whether `address` starts `mov x30, xN; ret`. glibc's `swapcontext` is resumed at such a
    /// stub, so it is this `ret` that says which coroutine runs next.
    pub fn is_return_stub(self, address: u64) -> bool {
        let word = |index| self.word(address.checked_add(INSTRUCTION_SIZE * index)?);
        let mut words = (0..MAX_STUB_LEN).map_while(word).filter(|&word| !HINT.matches(word));
        words.next().is_some_and(|word| MOV_REGISTER.rd(LR).matches(word))
            && words.next() == Some(RET)
    }

    /// Whether the call before `address` is made on a stack just loaded from memory and never
    /// returns, as Go's `mcall` and `morestack` call the scheduler.
    pub fn calls_scheduler(self, address: u64) -> bool {
        if !self.word(address).is_some_and(is_dead_end) {
            return false;
        }
        let straight =
            self.before(address).skip(1).take_while(|&word| !is_unconditional_branch(word));
        let mut words = straight.skip_while(|&word| stack_pointer_source(word).is_none());
        let (from, load) = (words.next().and_then(stack_pointer_source), words.next());
        load.is_some_and(|load| {
            LDR_IMMEDIATE.matches(load) && from == Some(rd(load)) && ![FP, SP].contains(&rn(load))
        })
    }

    /// Whether a call to `target` only skips a `b .` at its `return_address`. Such a call never
    /// returns: it primes the CPU's return predictor, as in the kernel's KPTI trampoline.
    pub fn skips_endless_loop(self, return_address: u64, target: u64) -> bool {
        target.wrapping_sub(return_address) == INSTRUCTION_SIZE
            && self.word(return_address) == Some(B.bits)
    }

    /// The instructions before `address`, the nearest first.
    fn before(self, address: u64) -> impl Iterator<Item = u32> {
        (1..=MAX_RESTORE_LEN)
            .map_while(move |index| self.word(address.checked_sub(INSTRUCTION_SIZE * index)?))
    }

    fn word(self, address: u64) -> Option<u32> {
        self.0?.word_at(address)
    }
}

/// Whether a compiler would put the instruction after a call that must not return.
fn is_dead_end(word: u32) -> bool {
    B.matches(word) || BRK.matches(word) || UDF.matches(word) || word == GO_UNDEF
}

/// The register in `mov sp, xN`, or the frame pointer in an epilogue's `sub sp, x29, #N`.
fn stack_pointer_source(word: u32) -> Option<u32> {
    let is_move = ADD_IMMEDIATE.rd(SP).matches(word) && imm12(word) == 0;
    (is_move || SUB_IMMEDIATE.rd(SP).rn(FP).matches(word)).then_some(rn(word))
}

//! A64 instruction sequences whose calls, returns and jumps are not what they seem.
//!
//! A trace has no stack pointer, so only the code shows where a thread changes stacks. Switches are
//! written by hand and are often stripped, which is why they are not looked up by name.

use hwtrace_plugin_api::{Isa, Mode};
use hwtrace_program::machine::Mapping;

const FRAME_POINTER: u32 = 29;
const LINK_REGISTER: u32 = 30;
const STACK_POINTER: u32 = 31;

/// How many instructions a switch may take to restore registers, once it has moved the stack pointer.
const MAX_RESTORE_LEN: u64 = 96;

/// The code of a mapping. Other instruction sets have no idioms.
#[derive(Clone, Copy)]
pub(super) struct Idioms<'a>(Option<&'a Mapping>);

impl<'a> Idioms<'a> {
    pub fn of(mapping: Option<&'a Mapping>, isa: Isa) -> Self {
        Self(mapping.filter(|_| isa == Isa::A64))
    }

    /// For an address that no block has given an instruction set.
    pub fn in_mapping(mapping: Option<&'a Mapping>) -> Self {
        Self(mapping.filter(|it| it.mode == Mode::USER && it.only_isa() == Some(Isa::A64)))
    }

    /// Whether the code shows that no call returns to `address`.
    pub fn follows_no_call(self, address: u64) -> bool {
        self.before(address).next().is_some_and(|word| !is_call(word))
    }

    /// Whether the branch at `address` comes after a move to another stack, as in `setcontext`,
    /// `longjmp`, Boost's `jump_fcontext`, Go's `gogo` and the kernel's `cpu_switch_to`.
    pub fn ends_switch(self, address: u64) -> bool {
        let straight = self.before(address).take_while(|&word| !always_branches(word));
        straight.filter_map(stack_pointer_source).next().is_some_and(|from| from != FRAME_POINTER)
    }

    /// Whether `address` starts `mov x30, xN; ret`. glibc's `swapcontext` is resumed at such a
    /// stub, so it is this `ret` that says which coroutine runs next.
    pub fn is_return_stub(self, address: u64) -> bool {
        const RET: u32 = 0xd65f_03c0;
        let is_hint = |word: &u32| word & 0xffff_f01f == 0xd503_201f;
        let words = (0..4).map_while(|index| self.word(address.checked_add(4 * index)?));
        let mut words = words.filter(|word| !is_hint(word));
        words.next().is_some_and(|word| word & 0xffe0_ffff == 0xaa00_03e0 | LINK_REGISTER)
            && words.next() == Some(RET)
    }

    /// Whether the call before `address` is made on a stack just loaded from memory and never
    /// returns, as Go's `mcall` and `morestack` call the scheduler.
    pub fn calls_scheduler(self, address: u64) -> bool {
        if !self.word(address).is_some_and(is_dead_end) {
            return false;
        }
        let straight = self.before(address).skip(1).take_while(|&word| !always_branches(word));
        let mut words = straight.skip_while(|&word| stack_pointer_source(word).is_none());
        let (from, load) = (words.next().and_then(stack_pointer_source), words.next());
        load.is_some_and(|load| {
            load & 0xffc0_0000 == 0xf940_0000
                && from == Some(load & 31)
                && ![FRAME_POINTER, STACK_POINTER].contains(&(load >> 5 & 31))
        })
    }

    /// Whether `address` holds `b .`. A call over one only primes the CPU's return predictor, as
    /// in the kernel's KPTI trampoline.
    pub fn is_endless_loop(self, address: u64) -> bool {
        self.word(address) == Some(0x1400_0000)
    }

    /// The instructions before `address`, the nearest first.
    fn before(self, address: u64) -> impl Iterator<Item = u32> {
        (1..=MAX_RESTORE_LEN).map_while(move |index| self.word(address.checked_sub(4 * index)?))
    }

    fn word(self, address: u64) -> Option<u32> {
        Some(u32::from_le_bytes(*self.0?.code_at(address)?.first_chunk()?))
    }
}

/// `bl`, or `blr` with or without pointer authentication.
fn is_call(word: u32) -> bool {
    word >> 26 == 0b10_0101 || word & 0xfeff_0000 == 0xd63f_0000
}

/// `b`, `bl`, or any branch to a register.
fn always_branches(word: u32) -> bool {
    word >> 26 & 0b1_1111 == 0b0_0101 || word >> 25 == 0b110_1011
}

/// What follows a call that must not return: `b`, `brk`, `udf`, or older Go's `UNDEF`.
fn is_dead_end(word: u32) -> bool {
    word >> 26 == 0b00_0101
        || word >> 21 == 0b110_1010_0001
        || word >> 16 == 0
        || word == 0xbea7_1700
}

/// The register in `mov sp, xN`, or the frame pointer in an epilogue's `sub sp, x29, #N`.
fn stack_pointer_source(word: u32) -> Option<u32> {
    let is_move = word & 0xffff_fc1f == 0x9100_0000 | STACK_POINTER;
    let is_epilogue = word & 0xff80_03ff == 0xd100_0000 | FRAME_POINTER << 5 | STACK_POINTER;
    (is_move || is_epilogue).then_some(word >> 5 & 31)
}

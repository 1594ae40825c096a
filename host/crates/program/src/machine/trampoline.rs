//! KPTI's trampoline: a few pages of the kernel's code that run at a second, fixed address, through
//! which exceptions come from user space and return to it. No record gives that address.

use std::ops::Range;

const PAGE: u64 = 4096;
/// How far into `ret_to_user` the jump to the trampoline can be.
const SEARCHED: usize = 1024;

pub(super) struct Trampoline {
    /// Where it runs.
    pub addresses: Range<u64>,
    /// Where its code and its symbols are in the kernel.
    pub text: u64,
}

impl Trampoline {
    /// Reads the address from the code that returns to user space, which has it as a constant.
    pub fn find<'a>(
        address_of: impl Fn(&str) -> Option<u64>,
        code_at: impl Fn(u64) -> Option<&'a [u8]>,
    ) -> Option<Self> {
        let text = address_of("__entry_tramp_text_start")?;
        let size = address_of("__entry_tramp_text_end")?.checked_sub(text)?;
        // Since Linux 6.4 there is a single exit, and the constant is its address.
        let exit = address_of("tramp_exit").map_or(0, |exit| exit.wrapping_sub(text));
        let code = code_at(address_of("ret_to_user")?)?;
        let words = code[..code.len().min(SEARCHED)].as_chunks().0.array_windows();
        let constants = words.filter_map(|words| negative_constant(words.map(u32::from_le_bytes)));
        let start = constants.map(|it| it.wrapping_sub(exit)).find(|start| start % PAGE == 0)?;
        Some(Self { addresses: start..start.checked_add(size)?, text })
    }

    /// What to add to the address of its text to get the address that it runs at.
    pub fn shift(&self) -> u64 {
        self.addresses.start.wrapping_sub(self.text)
    }
}

/// The value that a `MOVN` of bits 32 to 47 and two `MOVK`s of the lower bits leave in a register.
fn negative_constant(words: [u32; 3]) -> Option<u64> {
    const IMMEDIATE: u32 = 0xffff << 5;
    let register = words[0] & 0x1f;
    let opcodes = [0x92c0_0000, 0xf2a0_0000, 0xf280_0000].map(|opcode| opcode | register);
    let [high, middle, low] = words.map(|word| u64::from((word & IMMEDIATE) >> 5));
    (words.map(|word| word & !IMMEDIATE) == opcodes).then_some(!high << 32 | middle << 16 | low)
}

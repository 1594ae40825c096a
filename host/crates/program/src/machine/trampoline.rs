//! KPTI's trampoline: a few pages of the kernel's code that run at a second, fixed address, through
//! which exceptions come from user space and return to it. No record gives that address.

use std::ops::Range;

use hwtrace_capture::PAGE;

use crate::isa::a64;

/// How many bytes of `ret_to_user` are searched for the trampoline's address.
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
        let constants = a64::negative_constants(&code[..code.len().min(SEARCHED)]);
        let start = constants.map(|it| it.wrapping_sub(exit)).find(|start| start % PAGE == 0)?;
        Some(Self { addresses: start..start.checked_add(size)?, text })
    }

    /// What to add to the address of its text to get the address that it runs at.
    pub fn shift(&self) -> u64 {
        self.addresses.start.wrapping_sub(self.text)
    }
}

//! The entries of an AArch64 procedure linkage table.

use super::encoding::{
    ADRP, BR, BTI_C, INSTRUCTION_SIZE, IP0, IP1, LDR_IMMEDIATE, NOP, PUSH_X16_X30, adrp_page, imm12,
};

/// The most instructions from the `adrp` to the `br`, which it takes with pointer authentication.
const MAX_ENTRY_LEN: usize = 5;

/// Reads `[bti c] adrp x16; ldr x17, [x16, #N]; ...; br x17` and its padding. Returns how many
/// words it has read, and the GOT slot if they are an entry.
pub(crate) fn plt_entry(address: u64, words: &[u32]) -> (usize, Option<u64>) {
    let lead = usize::from(words[0] == BTI_C);
    let is_jump = |&word: &u32| BR.rn(IP1).matches(word);
    match words[lead..] {
        // The table's header starts with this, and would look like an entry from the next word on.
        [PUSH_X16_X30, ..] => (lead + 2, None),
        [adrp, ldr, ..]
            if ADRP.rd(IP0).matches(adrp) && LDR_IMMEDIATE.rd(IP1).rn(IP0).matches(ldr) =>
        {
            let Some(br) = words[lead..].iter().take(MAX_ENTRY_LEN).position(is_jump) else {
                return (1, None);
            };
            let page = adrp_page(adrp, address.wrapping_add(INSTRUCTION_SIZE * lead as u64));
            let end = lead + br + 1;
            let padding = words[end..].iter().take_while(|&&word| word == NOP).count();
            (end + padding, page.checked_add(u64::from(imm12(ldr)) * 8))
        }
        _ => (1, None),
    }
}

//! A32 and T32, the instruction sets of AArch32, which are also called Arm and Thumb.

use super::memory::WORD_SIZE;

/// The size in bytes of a narrow T32 instruction.
pub(super) const HALFWORD_SIZE: u64 = 2;
/// The bit of a function's address that says that its code is T32.
pub(super) const THUMB_BIT: u64 = 1;

/// Whether a condition field, here or in A64, can be false. The last two values mean "always".
pub(super) fn is_condition(cond: u32) -> bool {
    cond < 0xe
}

/// The size in bytes of the T32 instruction that `code` starts with.
#[inline]
pub(crate) fn t32_size(code: &[u8]) -> Option<u64> {
    let is_wide = is_wide_t32(u16::from_le_bytes(*code.first_chunk()?));
    Some(if is_wide { WORD_SIZE } else { HALFWORD_SIZE })
}

/// Whether the T32 instruction that starts with this halfword has a second.
#[inline]
fn is_wide_t32(first: u16) -> bool {
    first >= 0xe800
}

pub(super) fn is_a32_system_call(word: u32) -> bool {
    word >> 24 & 0xf == 0xf && word >> 28 != 0xf
}

pub(super) fn is_t32_system_call(code: &[u8]) -> bool {
    matches!(code, [_, 0xdf, ..])
}

pub(super) fn is_a32_conditional_branch(word: u32) -> bool {
    let branches = word & 0x0e00_0000 == 0x0a00_0000 // B, BL
        || word & 0x0fff_ffd0 == 0x012f_ff10 // BX, BLX
        || word & 0x0e10_8000 == 0x0810_8000 // LDM with PC
        || word & 0x0c50_f000 == 0x0410_f000 && word & 0x0200_0010 != 0x0200_0010 // LDR PC
        || word & 0x0de0_f000 == 0x0080_f000 // ADD PC
        || word & 0x0de0_f000 == 0x01a0_f000; // MOV PC
    branches && is_condition(word >> 28)
}

/// The offset of each conditional branch in T32 `code`. Any branch in an IT block is one.
pub(super) fn t32_conditional_branches(code: &[u8]) -> Vec<u64> {
    let halves = code.as_chunks().0.iter().map(|&half| u32::from(u16::from_le_bytes(half)));
    let mut halves = halves.enumerate();
    let (mut found, mut left_in_it_block) = (Vec::new(), 0);
    while let Some((place, first)) = halves.next() {
        let (conditional, branches) = if !is_wide_t32(first as u16) {
            (
                first >> 12 == 0xd && is_condition(first >> 8 & 0xf) // B<c>
                    || first & 0xf500 == 0xb100, // CBZ, CBNZ
                first >> 11 == 0x1c // B
                    || matches!(first >> 8, 0x47 | 0xbd), // BX, BLX; POP with PC
            )
        } else {
            let word = first << 16 | halves.next().map_or(0, |(_, second)| second);
            (
                word & 0xf800_d000 == 0xf000_8000 && is_condition(word >> 22 & 0xf), // B<c>.W
                word & 0xf800_8000 == 0xf000_8000 && word & 0x5000 != 0 // B.W, BL, BLX
                    || word & 0xffd0_8000 == 0xe890_8000 // LDM with PC
                    || word & 0xff70_f000 == 0xf850_f000, // LDR PC
            )
        };
        if conditional || branches && left_in_it_block > 0 {
            found.push(HALFWORD_SIZE * place as u64);
        }
        left_in_it_block = match first & 0xf {
            mask if first >> 8 == 0xbf && mask != 0 => 4 - mask.trailing_zeros(),
            _ => left_in_it_block.saturating_sub(1),
        };
    }
    found
}

/// Reads an entry of a procedure linkage table, which computes its GOT slot in `ip` and loads `pc`
/// from it. Returns how many words it has read, and the slot if they are an entry.
pub(super) fn plt_entry(address: u64, words: &[u32]) -> (usize, Option<u64>) {
    const LDR_IP_LITERAL: u32 = 0xe59f_c004;
    const ADD_IP_PC: u32 = 0xe28f_c000;
    const ADD_IP_IP: u32 = 0xe28c_c000;
    const LDR_PC_IP: u32 = 0xe5bc_f000;
    const THUMB_BX_PC: u16 = 0x4778;
    let lead = usize::from(words[0] as u16 == THUMB_BX_PC);
    // `pc` reads as the address of the instruction after next.
    let pc = (address as u32).wrapping_add(4 * lead as u32 + 8);
    let (len, slot) = match words[lead..] {
        [LDR_IP_LITERAL, _, _, literal, ..] => (4, pc.wrapping_add(4).wrapping_add(literal)),
        [first, ref rest @ ..] if first & !0xfff == ADD_IP_PC => {
            let adds = rest.iter().take_while(|&&it| it & !0xfff == ADD_IP_IP).take(2).count();
            let Some(load) = rest.get(adds).filter(|&&it| it & !0xfff == LDR_PC_IP) else {
                return (1, None);
            };
            let immediates = words[lead..][..=adds].iter();
            let immediates = immediates.map(|add| (add & 0xff).rotate_right(2 * (add >> 8 & 15)));
            (adds + 2, immediates.fold(pc.wrapping_add(load & 0xfff), u32::wrapping_add))
        }
        _ => return (1, None),
    };
    (lead + len, Some(slot.into()))
}

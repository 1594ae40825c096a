//! Finds the conditional branches in Arm code, since a trace shows only those that ran.

use std::collections::BTreeSet;

use hwtrace_program::code::{Image, is_wide_t32};
use object::{Architecture, Object, ObjectSymbol};

/// Their link addresses.
pub(super) fn find(image: &Image) -> BTreeSet<u64> {
    let stretches = stretches(image);
    let mut found = Vec::new();
    for (place, &(start, kind)) in stretches.iter().enumerate() {
        let code = image.bytes_at(start).unwrap_or_default();
        let len = stretches.get(place + 1).map_or(u64::MAX, |next| next.0 - start);
        let code = &code[..len.min(code.len() as u64) as usize];
        let mut add = |offset: usize| found.push(start.wrapping_add(offset as u64));
        match kind {
            b'x' => in_words(code, is_a64_conditional).for_each(add),
            b'a' => in_words(code, is_a32_conditional).for_each(add),
            b't' => in_thumb(code, &mut add),
            _ => {}
        }
    }
    found.into_iter().collect()
}

/// Where each stretch of code or data starts, with the letter of its mapping symbol.
fn stretches(image: &Image) -> Vec<(u64, u8)> {
    let mut stretches = Vec::new();
    match image.architecture() {
        Architecture::Aarch64 | Architecture::Aarch64_Ilp32 => {
            let code = image.segments().iter().filter(|segment| segment.executable);
            stretches.extend(code.map(|segment| (segment.address, b'x')));
        }
        Architecture::Arm => {}
        _ => return stretches,
    }
    // A module's symbols are not link addresses, and its code has no data in it.
    let files = [Some(image), image.debug_file()].into_iter().flatten();
    for file in
        files.filter(|it| it.kind() != object::ObjectKind::Relocatable).filter_map(Image::elf)
    {
        for symbol in file.symbols() {
            if let Ok([b'$', kind] | [b'$', kind, b'.', ..]) = symbol.name_bytes() {
                stretches.push((symbol.address(), *kind));
            }
        }
    }
    stretches.sort_by_key(|&(start, _)| start);
    stretches
}

fn in_words(code: &[u8], is_conditional: fn(u32) -> bool) -> impl Iterator<Item = usize> {
    let words = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    words.enumerate().filter(move |&(_, word)| is_conditional(word)).map(|(place, _)| 4 * place)
}

/// The first condition code that means "always".
const ALWAYS: u32 = 0xe;

fn is_a64_conditional(word: u32) -> bool {
    word >> 24 == 0x54 && word & 0xf < ALWAYS // B.cond, BC.cond
        || word & 0x7c00_0000 == 0x3400_0000 // CBZ, CBNZ, TBZ, TBNZ
        || word & 0x7e00_0000 == 0x7400_0000 // CB<cc>
}

fn is_a32_conditional(word: u32) -> bool {
    let branches = word & 0x0e00_0000 == 0x0a00_0000 // B, BL
        || word & 0x0fff_ffd0 == 0x012f_ff10 // BX, BLX
        || word & 0x0e10_8000 == 0x0810_8000 // LDM with PC
        || word & 0x0c50_f000 == 0x0410_f000 && word & 0x0200_0010 != 0x0200_0010 // LDR PC
        || word & 0x0de0_f000 == 0x0080_f000 // ADD PC
        || word & 0x0de0_f000 == 0x01a0_f000; // MOV PC
    branches && word >> 28 < ALWAYS
}

fn in_thumb(code: &[u8], add: &mut impl FnMut(usize)) {
    let halves = code.as_chunks().0.iter().map(|&half| u32::from(u16::from_le_bytes(half)));
    let mut halves = halves.enumerate();
    let mut left_in_it_block = 0;
    while let Some((place, first)) = halves.next() {
        let (conditional, branches) = if !is_wide_t32(first as u16) {
            (
                first >> 12 == 0xd && first >> 8 & 0xf < ALWAYS // B<c>
                    || first & 0xf500 == 0xb100, // CBZ, CBNZ
                first >> 11 == 0x1c // B
                    || matches!(first >> 8, 0x47 | 0xbd), // BX, BLX; POP with PC
            )
        } else {
            let word = first << 16 | halves.next().map_or(0, |(_, second)| second);
            (
                word & 0xf800_d000 == 0xf000_8000 && word >> 22 & 0xf < ALWAYS, // B<c>.W
                word & 0xf800_8000 == 0xf000_8000 && word & 0x5000 != 0 // B.W, BL, BLX
                    || word & 0xffd0_8000 == 0xe890_8000 // LDM with PC
                    || word & 0xff70_f000 == 0xf850_f000, // LDR PC
            )
        };
        if conditional || branches && left_in_it_block > 0 {
            add(2 * place);
        }
        left_in_it_block = match first & 0xf {
            mask if first >> 8 == 0xbf && mask != 0 => 4 - mask.trailing_zeros(),
            _ => left_in_it_block.saturating_sub(1),
        };
    }
}

//! The stubs in a kernel module's `.plt`, through which it reaches code that is too far for a branch.

use super::encoding::{
    ADD_IMMEDIATE, ADRP, ADRP_PAGE, BR, INSTRUCTION_SIZE, IP0, Opcode, adrp_immediate, adrp_page,
    imm12,
};

/// `adrp x16, PAGE; add x16, x16, #OFFSET; br x16`
const VENEER: [Opcode; 3] = [ADRP.rd(IP0), ADD_IMMEDIATE.rd(IP0).rn(IP0), BR.rn(IP0)];

pub const SIZE: u64 = VENEER.len() as u64 * INSTRUCTION_SIZE;

/// The address and the word of each instruction of a veneer at `address` that goes to `target`.
pub fn encode(address: u64, target: u64) -> [(u64, u32); 3] {
    let immediates = [adrp_immediate(address, target), ((target % ADRP_PAGE) as u32) << 10, 0];
    let address_of = |index| address.wrapping_add(index as u64 * INSTRUCTION_SIZE);
    std::array::from_fn(|index| (address_of(index), VENEER[index].bits | immediates[index]))
}

/// The address and the target of each veneer in `code`, which is at `start`.
pub fn find(start: u64, code: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    code.as_chunks().0.array_windows().enumerate().filter_map(move |(index, words)| {
        let words: [u32; 3] = words.map(u32::from_le_bytes);
        VENEER.into_iter().zip(words).all(|(it, word)| it.matches(word)).then(|| {
            let address = start.wrapping_add(INSTRUCTION_SIZE * index as u64);
            (address, adrp_page(words[0], address) | u64::from(imm12(words[1])))
        })
    })
}

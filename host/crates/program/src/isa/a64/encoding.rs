//! The A64 encodings that are recognised by name, and the fields that they share.
//!
//! Names are those of the Arm Architecture Reference Manual.

use crate::isa::memory::WORD_SIZE;

/// The size in bytes of every A64 instruction.
pub const INSTRUCTION_SIZE: u64 = WORD_SIZE;

/// `udf #0`, which no decoder follows. It stands in for an instruction that is not known.
pub const NO_CODE: u32 = UDF.bits;
pub(crate) const NOP: u32 = HINT.bits;
pub(super) const BTI_C: u32 = HINT.bits | 34 << 5;
pub(super) const PACIASP: u32 = HINT.bits | 25 << 5;
pub(super) const PACIBSP: u32 = HINT.bits | 27 << 5;
pub(super) const RET: u32 = 0xd65f_03c0;
/// `stp x16, x30, [sp, #-16]!`
pub(super) const PUSH_X16_X30: u32 = 0xa9bf_7bf0;
/// The undefined instruction that older versions of Go emit for `UNDEF`.
pub(super) const GO_UNDEF: u32 = 0xbea7_1700;

pub(super) const B: Opcode = Opcode::new(0xfc00_0000, 0x1400_0000);
pub(super) const BL: Opcode = Opcode::new(0xfc00_0000, 0x9400_0000);
/// `B.cond` and `BC.cond`.
pub(super) const B_COND: Opcode = Opcode::new(0xff00_0000, 0x5400_0000);
/// `CBZ` and `CBNZ`.
pub(super) const CBZ: Opcode = Opcode::new(0x7e00_0000, 0x3400_0000);
/// `TBZ` and `TBNZ`.
pub(super) const TBZ: Opcode = Opcode::new(0x7e00_0000, 0x3600_0000);
/// `CB<cc>`, which compares a register with another or with an immediate.
pub(super) const CB_CC: Opcode = Opcode::new(0x7e00_0000, 0x7400_0000);
/// Any jump, call or return through a register.
pub(super) const BRANCH_TO_REGISTER: Opcode = Opcode::new(0xfe00_0000, 0xd600_0000);
pub(super) const BR: Opcode = Opcode::new(0xffff_fc1f, 0xd61f_0000);
/// `BR`, with or without pointer authentication.
pub(super) const ANY_BR: Opcode = Opcode::new(0xfeff_0000, 0xd61f_0000);
/// `BLR`, with or without pointer authentication.
pub(super) const BLR: Opcode = Opcode::new(0xfeff_0000, 0xd63f_0000);

pub(super) const SVC: Opcode = Opcode::new(0xffe0_001f, 0xd400_0001);
pub(super) const BRK: Opcode = Opcode::new(0xffe0_0000, 0xd420_0000);
pub(super) const UDF: Opcode = Opcode::new(0xffff_0000, 0);
/// The group of hints, barriers, cache maintenance and moves of system registers.
pub(super) const SYSTEM: Opcode = Opcode::new(0xff00_0000, 0xd500_0000);
pub(super) const HINT: Opcode = Opcode::new(0xffff_f01f, 0xd503_201f);
pub(super) const ISB: Opcode = Opcode::new(0xffff_f0ff, 0xd503_30df);

pub(super) const ADRP: Opcode = Opcode::new(0x9f00_0000, 0x9000_0000);
/// `add Xd, Xn, #imm`, with no shift. `mov sp, Xn` is this with an immediate of 0.
pub(super) const ADD_IMMEDIATE: Opcode = Opcode::new(0xffc0_0000, 0x9100_0000);
/// `sub Xd, Xn, #imm`, with or without a shift.
pub(super) const SUB_IMMEDIATE: Opcode = Opcode::new(0xff80_0000, 0xd100_0000);
/// `ldr Xt, [Xn, #imm]`
pub(super) const LDR_IMMEDIATE: Opcode = Opcode::new(0xffc0_0000, 0xf940_0000);
/// `stp x29, x30, [sp, #-imm]!`
pub(super) const PUSH_FRAME_RECORD: Opcode = Opcode::new(0xffe0_7fff, 0xa9a0_7bfd);
/// `mov Xd, Xm`
pub(super) const MOV_REGISTER: Opcode = Opcode::new(0xffe0_ffe0, 0xaa00_03e0);
/// `MOVZ` of either width, with no shift.
pub(super) const MOVZ: Opcode = Opcode::new(0x7fe0_0000, 0x5280_0000);
pub(super) const MOVN: Opcode = Opcode::new(0xff80_0000, 0x9280_0000);
pub(super) const MOVK: Opcode = Opcode::new(0xff80_0000, 0xf280_0000);

pub(super) const IP0: u32 = 16;
pub(super) const IP1: u32 = 17;
pub(super) const FP: u32 = 29;
pub(super) const LR: u32 = 30;
pub(super) const SP: u32 = 31;

/// The instructions that have `bits` wherever `mask` is set.
#[derive(Clone, Copy)]
pub(super) struct Opcode {
    mask: u32,
    pub bits: u32,
}

impl Opcode {
    const fn new(mask: u32, bits: u32) -> Self {
        Self { mask, bits }
    }

    pub fn matches(self, word: u32) -> bool {
        word & self.mask == self.bits
    }

    /// Narrows the encoding to one destination register.
    pub const fn rd(self, register: u32) -> Self {
        Self::new(self.mask | 0x1f, self.bits | register)
    }

    /// Narrows the encoding to one source or base register.
    pub const fn rn(self, register: u32) -> Self {
        Self::new(self.mask | 0x1f << 5, self.bits | register << 5)
    }

    /// Narrows a `MOVN` or `MOVK` to one shift of its immediate, in bits.
    pub const fn lsl(self, shift: u32) -> Self {
        Self::new(self.mask | 3 << 21, self.bits | (shift / 16) << 21)
    }
}

pub(super) fn bits(word: u32, high: u32, low: u32) -> u32 {
    word >> low & u32::MAX >> (31 - high + low)
}

pub(super) fn bit(word: u32, number: u32) -> bool {
    word >> number & 1 == 1
}

pub(super) fn rd(word: u32) -> u32 {
    bits(word, 4, 0)
}

pub(super) fn rn(word: u32) -> u32 {
    bits(word, 9, 5)
}

pub(super) fn imm12(word: u32) -> u32 {
    bits(word, 21, 10)
}

pub(super) fn imm16(word: u32) -> u32 {
    bits(word, 20, 5)
}

/// The size of the pages that `ADRP` counts in, whatever pages the kernel uses.
pub(super) const ADRP_PAGE: u64 = 4096;

/// The page that an `ADRP` at `address` puts in its register.
pub(super) fn adrp_page(word: u32, address: u64) -> u64 {
    let pages = ((bits(word, 23, 5) << 2 | bits(word, 30, 29)) << 11).cast_signed() >> 11;
    (address / ADRP_PAGE).wrapping_add_signed(pages.into()).wrapping_mul(ADRP_PAGE)
}

/// The immediate fields with which an `ADRP` at `address` gives the page of `target`.
pub(super) fn adrp_immediate(address: u64, target: u64) -> u32 {
    let pages = (target / ADRP_PAGE).wrapping_sub(address / ADRP_PAGE) as u32;
    bits(pages, 1, 0) << 29 | bits(pages, 20, 2) << 5
}

/// The bytes of the instruction at `offset`, if all of them are in `code`.
pub(crate) fn word_mut(code: &mut [u8], offset: u64) -> Option<&mut [u8; WORD_SIZE as usize]> {
    code.get_mut(offset as usize..)?.first_chunk_mut()
}

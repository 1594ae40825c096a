//! T32 waypoints, with the low-overhead loops of Armv8.1-M.

use hwtrace_plugin_api::{Branch, Isa};

use super::a32::{LR, PC, SP, barrier, cp15_barrier};
use super::instruction::{Instruction, InstructionKind, call_if, return_if};
use crate::bits::{bits, signed};

/// A halfword from here up starts a 32-bit instruction.
const FIRST_WIDE: u32 = 0xe800;

pub(super) fn decode(code: &[u8], address: u32) -> Option<Instruction> {
    let (first, pc) = (halfword(code)?, address.wrapping_add(4));
    if first < FIRST_WIDE {
        return Some(Instruction { size: 2, ..narrow(first, pc) });
    }
    Some(wide(first << 16 | halfword(&code[2..])?, pc))
}

/// If `code` starts with an `IT`, how many instructions that makes conditional.
pub(super) fn it_block_len(code: &[u8]) -> Option<u32> {
    let half = halfword(code)?;
    let mask = bits(half, 3, 0);
    (half >> 8 == 0xbf && mask != 0).then(|| 4 - mask.trailing_zeros())
}

fn halfword(code: &[u8]) -> Option<u32> {
    code.first_chunk().map(|bytes| u16::from_le_bytes(*bytes).into())
}

fn relative(branch: Branch, pc: u32, halfwords: i32) -> Instruction {
    Instruction::direct(branch, pc.wrapping_add_signed(halfwords * 2).into(), Isa::T32)
}

fn narrow(half: u32, pc: u32) -> Instruction {
    let register = bits(half, 6, 3);
    match half >> 8 {
        0xd0..=0xdd => relative(Branch::JUMP, pc, signed(half, 8)).conditional(true),
        0xe0..=0xe7 => relative(Branch::JUMP, pc, signed(half, 11)),
        // CBZ, CBNZ
        0xb1 | 0xb3 | 0xb9 | 0xbb => {
            let halfwords = bits(half, 9, 9) << 5 | bits(half, 7, 3);
            relative(Branch::JUMP, pc, halfwords as i32).conditional(true)
        }
        // BLX, BLXNS; BX, BXNS
        0x47 if half & 0x80 != 0 => Instruction::indirect(Branch::CALL),
        0x47 => Instruction::indirect(return_if(register == LR)),
        // ADD PC; MOV PC
        0x44 if half & 0x87 == 0x87 => Instruction::indirect(Branch::JUMP),
        0x46 if half & 0x87 == 0x87 => Instruction::indirect(return_if(register == LR)),
        // POP {..., PC}
        0xbd => Instruction::indirect(Branch::RETURN),
        0xbf if matches!(half & 0xff, 0x20 | 0x30) => Instruction::of(InstructionKind::Wait),
        _ => Instruction::of(InstructionKind::Plain),
    }
}

/// `word` has the first halfword on top.
fn wide(word: u32, pc: u32) -> Instruction {
    if word & 0xf800_8000 == 0xf000_8000 {
        return control(word, pc);
    }
    match load_to_pc(word) {
        Some(branch) => Instruction::indirect(branch),
        None if word >> 28 == 0xe => Instruction::of(cp15_barrier(word)),
        None => Instruction::of(InstructionKind::Plain),
    }
}

/// The group "branches and miscellaneous control".
fn control(word: u32, pc: u32) -> Instruction {
    let (s, j1, j2) = (bits(word, 26, 26), bits(word, 13, 13), bits(word, 11, 11));
    let (i1, i2, imm11) = (1 ^ j1 ^ s, 1 ^ j2 ^ s, bits(word, 10, 0));
    let far = signed(s << 23 | i1 << 22 | i2 << 21 | bits(word, 25, 16) << 11 | imm11, 24);
    match (bits(word, 14, 14), bits(word, 12, 12)) {
        // B, BL
        (link, 1) => relative(call_if(link == 1), pc, far),
        // BLX (immediate)
        (1, _) if word & 1 == 0 => {
            let target = (pc & !3).wrapping_add_signed(far * 2);
            Instruction::direct(Branch::CALL, target.into(), Isa::A32)
        }
        (1, _) => low_overhead_loop(word, pc),
        // B<c>
        _ if bits(word, 25, 23) != 0b111 => {
            let near = signed(s << 19 | j2 << 18 | j1 << 17 | bits(word, 21, 16) << 11 | imm11, 20);
            relative(Branch::JUMP, pc, near).conditional(true)
        }
        _ => match word >> 20 {
            // BXJ
            0xf3c => Instruction::indirect(Branch::JUMP),
            // SUBS PC, LR and ERET
            0xf3d => Instruction::indirect(Branch::EXCEPTION_RETURN),
            _ if word >> 8 == 0x00f3_bf8f => Instruction::of(barrier(word)),
            _ if word & !1 == 0xf3af_8002 => Instruction::of(InstructionKind::Wait),
            _ => Instruction::of(InstructionKind::Plain),
        },
    }
}

/// `DLS`, `LCTP` and the branch-future hints share this space, but do not branch.
fn low_overhead_loop(word: u32, pc: u32) -> Instruction {
    let halfwords = (bits(word, 10, 1) << 1 | bits(word, 11, 11)) as i32;
    let halfwords = match (word >> 16, bits(word, 13, 13)) {
        // LE, LETP
        (0xf00f | 0xf01f | 0xf02f, 0) => -halfwords,
        // WLSTP, WLS
        (0xf000..=0xf04f, 0) => halfwords,
        _ => return Instruction::of(InstructionKind::Plain),
    };
    relative(Branch::JUMP, pc, halfwords).conditional(true)
}

fn load_to_pc(word: u32) -> Option<Branch> {
    let (base, to_pc) = (bits(word, 19, 16), bits(word, 15, 12) == PC);
    match word >> 20 {
        // TBB, TBH
        0xe8d if word & 0xffe0 == 0xf000 => Some(Branch::JUMP),
        // RFE
        0xe81 | 0xe83 | 0xe99 | 0xe9b => Some(Branch::EXCEPTION_RETURN),
        // LDM, LDMDB. With the PC as its base, this is CLRM.
        0xe89 | 0xe8b | 0xe91 | 0xe93 if word & 0x8000 != 0 && base != PC => {
            Some(return_if(word >> 16 == 0xe8bd))
        }
        // LDR
        0xf85 if to_pc => Some(return_if(base == SP && bits(word, 11, 8) == 0b1011)),
        0xf8d if to_pc => Some(Branch::JUMP),
        _ => None,
    }
}

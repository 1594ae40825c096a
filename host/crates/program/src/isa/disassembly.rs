//! Instructions as text, from capstone. It is only for display: no count depends on it.

use std::fmt;

use capstone::arch::arm::ArmOperandType;
use capstone::arch::arm64::Arm64OperandType;
use capstone::arch::{ArchDetail, DetailsArchInsn};
use capstone::{Arch, Capstone, ExtraMode, Insn, InsnGroupType, Mode, NO_EXTRA_MODE};
use hwtrace_plugin_api::Isa;

use super::aarch32::t32_size;
use super::memory::{WORD_SIZE, words};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    pub size: u8,
    /// `.inst` for an encoding that capstone does not know, with the raw word as its operand.
    pub mnemonic: String,
    pub operands: String,
    /// Where a direct branch goes.
    pub target: Option<u64>,
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let space = if self.operands.is_empty() { "" } else { " " };
        write!(f, "{}{space}{}", self.mnemonic, self.operands)
    }
}

thread_local! {
    static A64: Option<Capstone> = engine(Arch::ARM64, Mode::Arm);
    static A32: Option<Capstone> = engine(Arch::ARM, Mode::Arm);
    static T32: Option<Capstone> = engine(Arch::ARM, Mode::Thumb);
}

fn engine(arch: Arch, mode: Mode) -> Option<Capstone> {
    let mut engine = Capstone::new_raw(arch, mode, NO_EXTRA_MODE, None).ok()?;
    if arch == Arch::ARM {
        engine.set_extra_mode([ExtraMode::V8].into_iter()).ok()?;
    }
    engine.set_detail(true).ok()?;
    Some(engine)
}

/// The first `limit` whole instructions of `code`, which is loaded at `address`.
pub fn disassemble(isa: Isa, mut code: &[u8], mut address: u64, limit: usize) -> Vec<Instruction> {
    // capstone needs two kilobytes for each instruction, so long code is given to it in parts.
    const AT_ONCE: usize = 1024;
    let mut all = Vec::new();
    while all.len() < limit {
        let mut run = known(isa, code, address, AT_ONCE.min(limit - all.len()));
        if run.is_empty() {
            let Some(word) = raw_word(isa, code, address) else { break };
            run.push(word);
        }
        let size: usize = run.iter().map(|instruction| usize::from(instruction.size)).sum();
        (code, address) = (&code[size..], address.wrapping_add(size as u64));
        all.append(&mut run);
    }
    all
}

/// Disassembles up to the first instruction that capstone does not know.
fn known(isa: Isa, code: &[u8], address: u64, limit: usize) -> Vec<Instruction> {
    let engine = match isa {
        Isa::A64 => &A64,
        Isa::A32 => &A32,
        Isa::T32 => &T32,
        _ => return Vec::new(),
    };
    let run: Option<Vec<_>> = engine.with(|engine| {
        let engine = engine.as_ref()?;
        let run = engine.disasm_count(code, address, limit).ok()?;
        run.iter().map(|instruction| describe(engine, instruction)).collect()
    });
    run.unwrap_or_default()
}

fn describe(engine: &Capstone, instruction: &Insn<'_>) -> Option<Instruction> {
    let detail = engine.insn_detail(instruction).ok()?;
    let is_direct =
        detail.groups().iter().any(|it| u32::from(it.0) == InsnGroupType::CS_GRP_BRANCH_RELATIVE);
    let last_number = || match detail.arch_detail() {
        ArchDetail::Arm64Detail(detail) => match detail.operands().last()?.op_type {
            Arm64OperandType::Imm(number) => Some(number as u64),
            _ => None,
        },
        ArchDetail::ArmDetail(detail) => match detail.operands().last()?.op_type {
            ArmOperandType::Imm(number) => Some(u64::from(number as u32)),
            _ => None,
        },
    };
    Some(Instruction {
        address: instruction.address(),
        size: instruction.len() as u8,
        mnemonic: instruction.mnemonic()?.to_owned(),
        operands: instruction.op_str()?.to_owned(),
        target: is_direct.then(last_number).flatten(),
    })
}

fn raw_word(isa: Isa, code: &[u8], address: u64) -> Option<Instruction> {
    let size = if isa == Isa::T32 { t32_size(code)? } else { WORD_SIZE } as u8;
    let word = match (isa, code.get(..size.into())?) {
        (_, &[low, high]) => u16::from_le_bytes([low, high]).into(),
        // The first halfword of a wide T32 instruction is written as the upper one.
        (Isa::T32, code) => words(code).next()?.rotate_left(16),
        (_, code) => words(code).next()?,
    };
    Some(Instruction {
        address,
        size,
        mnemonic: ".inst".to_owned(),
        operands: format!("0x{word:0digits$x}", digits = usize::from(size) * 2),
        target: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_words(isa: Isa, words: &[u32]) -> Vec<Instruction> {
        let code: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        disassemble(isa, &code, 0x1000, usize::MAX)
    }

    fn texts(instructions: &[Instruction]) -> Vec<String> {
        instructions.iter().map(Instruction::to_string).collect()
    }

    #[test]
    fn sve_and_neon_follow_an_unknown_word() {
        let run = of_words(Isa::A64, &[0xffff_ffff, 0x04a2_0020, 0x4ea2_8420]);
        assert_eq!(
            texts(&run),
            [".inst 0xffffffff", "add z0.s, z1.s, z2.s", "add v0.4s, v1.4s, v2.4s"]
        );
    }

    #[test]
    fn branches_have_their_targets() {
        // b.ne, tbz, bl, ret and csel
        let words = [0x5400_0041, 0x3608_0040, 0x9400_0002, 0xd65f_03c0, 0x9a81_1000];
        let targets = Vec::from_iter(of_words(Isa::A64, &words).iter().map(|one| one.target));
        assert_eq!(targets, [Some(0x1008), Some(0x100c), Some(0x1010), None, None]);
        assert_eq!(of_words(Isa::A32, &[0x1a00_0000])[0].target, Some(0x1008));
    }

    #[test]
    fn thumb_mixes_sizes_and_drops_half_an_instruction() {
        let run = disassemble(Isa::T32, &[0x70, 0x47, 0x00, 0xf0, 0x00, 0xf8, 0x00, 0xf0], 0, 9);
        assert_eq!(texts(&run), ["bx lr", "bl #6"]);
    }
}

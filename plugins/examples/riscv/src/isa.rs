//! As much of RISC-V as it takes to follow a trace: sizes and control transfers.

use hwtrace_plugin_api::*;

/// RV32 or RV64, with compressed instructions.
pub struct RiscV<const XLEN: u8>;

pub const fn isa_of(xlen: u8) -> Isa {
    Isa(Isa::FIRST_OWN.0 + xlen)
}

impl<const XLEN: u8> InstructionSet for RiscV<XLEN> {
    const ISA: Isa = isa_of(XLEN);

    fn size(code: &[u8]) -> Option<u8> {
        Some(Instruction::read(code, XLEN)?.size)
    }

    /// A real plugin would call a disassembler here. This one names only the control transfers.
    fn disassemble(code: &[u8], address: u64, out: &mut Disassembly<'_>) {
        let Some(instruction) = Instruction::read(code, XLEN) else { return };
        match (instruction.name, instruction.offset) {
            ("", _) => {}
            (name, None) => out.instruction(name.into(), NO_ADDRESS),
            (name, Some(offset)) => {
                let target = address.wrapping_add_signed(offset);
                out.instruction(format!("{name} {target:#x}").as_str().into(), target);
            }
        }
    }
}

#[derive(Default)]
pub struct Instruction {
    pub size: u8,
    pub branch: Branch,
    pub is_conditional: bool,
    /// How far a direct branch goes.
    pub offset: Option<i64>,
    name: &'static str,
}

/// Gathers a signed immediate. Each part is its lowest bit in `word`, its width, and its lowest bit
/// in the result. The first part is the sign.
fn immediate(word: u32, parts: &[(u32, u32, u32)]) -> Option<i64> {
    let part = |&(from, width, to): &(u32, u32, u32)| (word >> from & ((1 << width) - 1)) << to;
    let unused = 31 - parts[0].2;
    Some(((parts.iter().map(part).sum::<u32>() << unused) as i32 >> unused).into())
}

impl Instruction {
    pub fn read(code: &[u8], xlen: u8) -> Option<Self> {
        let half = u16::from_le_bytes(*code.first_chunk()?);
        Some(match half & 3 {
            3 => Self { size: 4, ..Self::wide(u32::from_le_bytes(*code.first_chunk()?)) },
            _ => Self { size: 2, ..Self::compressed(half.into(), xlen) },
        })
    }

    fn wide(word: u32) -> Self {
        let (rd, rs1) = (word >> 7 & 31, word >> 15 & 31);
        match word & 0x7f {
            0x63 => {
                let names = ["beq", "bne", "", "", "blt", "bge", "bltu", "bgeu"];
                let offset = immediate(word, &[(31, 1, 12), (7, 1, 11), (25, 6, 5), (8, 4, 1)]);
                Self::conditional(names[word as usize >> 12 & 7], offset)
            }
            0x6f => Self::jump(
                rd,
                0,
                immediate(word, &[(31, 1, 20), (12, 8, 12), (20, 1, 11), (21, 10, 1)]),
            ),
            0x67 => Self::jump(rd, rs1, None),
            _ if word == 0x3020_0073 || word == 0x1020_0073 => {
                let name = if word >> 29 == 1 { "mret" } else { "sret" };
                Self { branch: Branch::EXCEPTION_RETURN, name, ..Self::default() }
            }
            _ => Self::default(),
        }
    }

    fn compressed(half: u32, xlen: u8) -> Self {
        let far = [
            (12, 1, 11),
            (8, 1, 10),
            (9, 2, 8),
            (6, 1, 7),
            (7, 1, 6),
            (2, 1, 5),
            (11, 1, 4),
            (3, 3, 1),
        ];
        let near = [(12, 1, 8), (5, 2, 6), (2, 1, 5), (10, 2, 3), (3, 2, 1)];
        let (rs1, rs2) = (half >> 7 & 31, half >> 2 & 31);
        match (half & 3, half >> 13) {
            (1, 1) if xlen == 32 => Self::jump(1, 0, immediate(half, &far)),
            (1, 5) => Self::jump(0, 0, immediate(half, &far)),
            (1, 6) => Self::conditional("beqz", immediate(half, &near)),
            (1, 7) => Self::conditional("bnez", immediate(half, &near)),
            (2, 4) if rs1 != 0 && rs2 == 0 => Self::jump(half >> 12 & 1, rs1, None),
            _ => Self::default(),
        }
    }

    fn conditional(name: &'static str, offset: Option<i64>) -> Self {
        Self { branch: Branch::JUMP, is_conditional: true, offset, name, size: 0 }
    }

    /// The link registers, x1 and x5, tell calls and returns from other jumps.
    fn jump(rd: u32, rs1: u32, offset: Option<i64>) -> Self {
        let (branch, name) = match (rd, rs1) {
            (1 | 5, _) => (Branch::CALL, if offset.is_some() { "jal" } else { "jalr" }),
            (_, 1 | 5) => (Branch::RETURN, "ret"),
            _ => (Branch::JUMP, if offset.is_some() { "j" } else { "jr" }),
        };
        Self { branch, offset, name, ..Self::default() }
    }
}

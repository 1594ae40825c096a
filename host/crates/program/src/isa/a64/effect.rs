//! What an A64 instruction does to the general registers, and which address it accesses.
//!
//! Only the arithmetic that compilers use for addresses is described. Any other result is
//! *clobbered*, which means that it is new and unknown. Fields keep their names from the Arm
//! Architecture Reference Manual.

use super::access::{access_size, can_load, can_store};
use super::branch::{distance_of, is_call};
use super::encoding::{
    ADRP, B, BRANCH_TO_REGISTER, BRK, CB_CC, FP, INSTRUCTION_SIZE, NOP, SP, SYSTEM, UDF, adrp_page,
    bit, bits, imm12, imm16, rd, rn,
};

/// `x0` to `x30`, and then `sp`. DWARF numbers them in the same way.
pub(crate) type Register = usize;

pub(crate) const REGISTERS: usize = 32;
pub(crate) const STACK_POINTER: Register = SP as Register;
pub(crate) const FRAME_POINTER: Register = FP as Register;
/// Where a function leaves the pointer that it returns.
pub(crate) const RESULT_REGISTER: Register = 0;
pub(crate) const FIRST_CALLEE_SAVED: Register = 19;
/// `x0` to `x18`, and the link register.
const CALLER_SAVED: u32 = 0x4007_ffff;
/// `x0` and `x1`, which hold a result, and the link register.
pub(crate) const WRITTEN_BY_CALL: u32 = 0x4000_0003;

/// All the operands are read before any register is written.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct InstructionEffect {
    pub memory: Option<MemoryOperand>,
    pub result: Option<(Register, Computation)>,
    /// A bit for each register.
    pub clobbered: u32,
    pub next: NextInstruction,
}

/// An access to `base + index * scale + displacement`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryOperand {
    pub base: Register,
    pub index: Option<(Register, i64)>,
    pub displacement: i64,
    /// The bytes that it moves for each of its registers.
    pub size: u64,
    pub is_pair: bool,
    pub is_store: bool,
    /// The general registers that it loads or stores, in order of address.
    pub registers: [Option<Register>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Computation {
    Number(u64),
    /// An address that the linker fills in.
    Address(u64),
    /// The register's own value, with the bits under `mask` replaced.
    Insert {
        mask: u64,
        bits: u64,
    },
    Offset(Register, i64),
    /// `base + index * scale`. No base stands for 0, and no index for an unknown number.
    Sum {
        base: Option<Register>,
        index: Option<Register>,
        scale: i64,
        is_signed: bool,
    },
    /// `base` plus the product of two registers.
    Product {
        base: Option<Register>,
        factors: [Register; 2],
    },
    /// One of two registers, where `None` stands for 0.
    Select([Option<Register>; 2]),
    /// `SP_EL0`, in which Linux keeps the address of the current task.
    CurrentTask,
    /// `TPIDR_EL1` or `TPIDR_EL2`, in which Linux keeps the offset of this CPU's variables.
    CpuOffset,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum NextInstruction {
    #[default]
    Following,
    /// The following one, after a `nop` that may only align it.
    AfterPadding,
    AfterCall,
    Jump(u64),
    /// The following one, or that at this address.
    Branch(u64),
    Indirect(Register),
    None,
}

/// The effect of the instruction `word` at `address`.
pub(crate) fn effect_of(word: u32, address: u64) -> InstructionEffect {
    match bits(word, 28, 25) {
        0b1000 | 0b1001 => with_immediate(word, address),
        0b0101 | 0b1101 => with_registers(word),
        0b1010 | 0b1011 => control(word, address),
        0b0100 | 0b0110 | 0b1100 | 0b1110 => load_or_store(word),
        0b0111 | 0b1111 if leaves_vector_unit(word) => clobber(&[rd(word)]),
        0b0010 => scalable(word),
        _ if UDF.matches(word) => going(NextInstruction::None),
        _ => InstructionEffect::default(),
    }
}

/// How many bytes a load or store moves for each of its registers, or for each SVE element.
pub fn element_size(word: u32) -> Option<u64> {
    Some(effect_of(word, 0).memory?.size)
}

/// How many cases a `switch` has, if `code` ends with the check of its bounds.
pub(crate) fn switch_cases(mut code: impl DoubleEndedIterator<Item = u32>) -> Option<u64> {
    let branch = code.next_back()?;
    let is_unsigned = branch >> 24 == 0x54 && matches!(bits(branch, 3, 1), 0b001 | 0b100);
    // The last addition or subtraction that sets the flags must be `cmp Rn, #imm`.
    let compare = code.rfind(|&word| bit(word, 29) && matches!(bits(word, 28, 24), 0x11 | 0x0b))?;
    let includes_bound = bit(branch, 3);
    (is_unsigned && bits(compare, 30, 22) == 0b1_1100_0100)
        .then(|| u64::from(imm12(compare)) + u64::from(includes_bound))
}

/// The register with this number, where 31 stands for the zero register.
fn unless_zero(number: u32) -> Option<Register> {
    (number != SP).then_some(number as Register)
}

fn rm(word: u32) -> u32 {
    bits(word, 20, 16)
}

fn signed(word: u32, high: u32, low: u32) -> i64 {
    ((word << (31 - high)).cast_signed() >> (31 - high + low)).into()
}

fn clobber(numbers: &[u32]) -> InstructionEffect {
    let clobbered = numbers.iter().fold(0, |all, number| all | 1 << number) & !(1 << SP);
    InstructionEffect { clobbered, ..InstructionEffect::default() }
}

fn going(next: NextInstruction) -> InstructionEffect {
    InstructionEffect { next, ..InstructionEffect::default() }
}

/// Writes `to`, which is clobbered if there is no `computation`.
fn write(to: Option<Register>, computation: Option<Computation>) -> InstructionEffect {
    let clobbered = to.filter(|_| computation.is_none()).map_or(0, |to| 1 << to);
    InstructionEffect { result: to.zip(computation), clobbered, ..InstructionEffect::default() }
}

fn multiple(index: Option<Register>, scale: i64) -> Computation {
    Computation::Sum { base: None, index, scale, is_signed: false }
}

/// The group "data processing, immediate".
fn with_immediate(word: u32, address: u64) -> InstructionEffect {
    let (is_wide, opc) = (bit(word, 31), bits(word, 30, 29));
    let (width, immr, imms) = (32 << u32::from(is_wide), bits(word, 21, 16), bits(word, 15, 10));
    let rd_or_sp =
        |sets_flags| if sets_flags { unless_zero(rd(word)) } else { Some(rd(word) as _) };
    let computation = match bits(word, 25, 23) {
        0b000 | 0b001 if ADRP.matches(word) => Some(Computation::Address(adrp_page(word, address))),
        0b000 | 0b001 => {
            let distance = signed(word, 23, 5) << 2 | i64::from(opc);
            Some(Computation::Address(address.wrapping_add_signed(distance)))
        }
        0b010 => {
            let amount = i64::from(imm12(word)) << (12 * bits(word, 22, 22));
            let amount = if bit(word, 30) { -amount } else { amount };
            let sum = is_wide.then_some(Computation::Offset(rn(word) as _, amount));
            return write(rd_or_sp(bit(word, 29)), sum);
        }
        0b100 => {
            // An AND with one run of ones that does not wrap clears the bits below that run.
            let is_mask = opc % 3 == 0 && bit(word, 22) == is_wide && imms < immr && immr < width;
            return write(rd_or_sp(opc == 3), is_mask.then(|| multiple(None, 1 << (width - immr))));
        }
        0b101 => {
            let (shift, all) = (16 * bits(word, 22, 21), u64::MAX >> (64 - width));
            let bits = u64::from(imm16(word)) << shift;
            Some(match opc {
                0b00 => Computation::Number(!bits & all),
                0b11 => Computation::Insert { mask: 0xffff << shift | !all, bits },
                _ => Computation::Number(bits),
            })
        }
        // SBFM and UBFM, as a shift to the left or as an extension.
        0b110 if opc % 2 == 0 && (immr == 0 || imms < immr) && immr < width => {
            Some(multiple(unless_zero(rn(word)), 1 << ((width - immr) % width)))
        }
        _ => None,
    };
    write(unless_zero(rd(word)), computation)
}

/// The group "data processing, register".
fn with_registers(word: u32) -> InstructionEffect {
    let (is_wide, to) = (bit(word, 31), unless_zero(rd(word)));
    let (first, second) = (unless_zero(rn(word)), unless_zero(rm(word)));
    let scale = |shift: u32| (if bit(word, 30) { -1 } else { 1 }) << shift;
    let computation = match (bits(word, 28, 24), bits(word, 23, 21)) {
        // MOV
        (0b01010, 0) if bits(word, 30, 29) == 1 && first.is_none() && bits(word, 15, 10) == 0 => {
            Some(match second {
                None => Computation::Number(0),
                Some(from) if is_wide => Computation::Offset(from, 0),
                from => multiple(from, 1),
            })
        }
        // ADD and SUB of an extended register, which can name `sp`.
        (0b01011, 0b001) => {
            let (base, scale) = (Some(rn(word) as _), scale(bits(word, 12, 10)));
            let sum = Computation::Sum { base, index: second, scale, is_signed: bit(word, 15) };
            return write(to.or((!bit(word, 29)).then_some(STACK_POINTER)), is_wide.then_some(sum));
        }
        (0b01011, shift) if is_wide => {
            let (index, scale) =
                if shift == 0 { (second, scale(bits(word, 15, 10))) } else { (None, 1) };
            Some(Computation::Sum { base: first, index, scale, is_signed: false })
        }
        // MADD, SMADDL and UMADDL
        (0b11011, 0b000 | 0b001 | 0b101) if is_wide && !bit(word, 15) => {
            let base = unless_zero(bits(word, 14, 10));
            first.zip(second).map(|factors| Computation::Product { base, factors: factors.into() })
        }
        // CSEL
        (0b11010, 0b100) if bits(word, 31, 29) == 0b100 && bits(word, 11, 10) == 0 => {
            Some(Computation::Select([first, second]))
        }
        // CCMP and CCMN
        (0b11010, 0b010) => return InstructionEffect::default(),
        _ => None,
    };
    write(to, computation)
}

/// The group "branches, exception generating and system".
fn control(word: u32, address: u64) -> InstructionEffect {
    const SP_EL0: u32 = 0xd538_4100;
    const TPIDR_EL1: u32 = 0xd538_d080;
    const TPIDR_EL2: u32 = 0xd53c_d040;
    let compared =
        CB_CC.matches(word).then(|| (signed(word, 13, 5) * INSTRUCTION_SIZE as i64) as u64);
    let target = distance_of(word).or(compared).map(|distance| address.wrapping_add(distance));
    let is_trap = word >> 24 == 0xd4;
    match target {
        _ if is_trap && !BRK.matches(word) => {
            InstructionEffect { clobbered: CALLER_SAVED, ..InstructionEffect::default() }
        }
        _ if is_call(word) => {
            InstructionEffect { clobbered: CALLER_SAVED, ..going(NextInstruction::AfterCall) }
        }
        Some(target) if B.matches(word) => going(NextInstruction::Jump(target)),
        Some(target) => going(NextInstruction::Branch(target)),
        None if BRANCH_TO_REGISTER.matches(word) && bits(word, 23, 21) == 0 => {
            going(NextInstruction::Indirect(rn(word) as _))
        }
        None if word == NOP => going(NextInstruction::AfterPadding),
        None if !SYSTEM.matches(word) => going(NextInstruction::None),
        None if !bit(word, 21) => InstructionEffect::default(),
        None => match word & !0x1f {
            SP_EL0 => write(unless_zero(rd(word)), Some(Computation::CurrentTask)),
            TPIDR_EL1 | TPIDR_EL2 => write(unless_zero(rd(word)), Some(Computation::CpuOffset)),
            // MRRS reads into a pair of registers.
            _ => clobber(&[rd(word), rd(word) | bits(word, 22, 22)]),
        },
    }
}

/// Whether a floating-point or SIMD instruction writes a general register.
fn leaves_vector_unit(word: u32) -> bool {
    let is_conversion = !bit(word, 30)
        && bits(word, 28, 24) == 0b11110
        && (!bit(word, 21) || bits(word, 15, 10) == 0);
    let is_smov_or_umov = word & 0xbfe0_ec00 == 0x0e00_2c00;
    is_smov_or_umov || is_conversion && !matches!(bits(word, 18, 16), 0b010 | 0b011 | 0b111)
}

impl MemoryOperand {
    /// An access at `[Rn]` that moves no general register.
    fn at_base(word: u32, size: u64) -> Self {
        Self {
            base: rn(word) as _,
            index: None,
            displacement: 0,
            size,
            is_pair: false,
            is_store: can_store(word),
            registers: [None; 2],
        }
    }

    fn displaced(self, displacement: i64) -> InstructionEffect {
        Self { displacement, ..self }.clobbering(&[])
    }

    /// Adds `amount` to the base register, before the access or after it.
    fn writing_back(self, amount: i64, is_before: bool) -> InstructionEffect {
        let result = Some((self.base, Computation::Offset(self.base, amount)));
        InstructionEffect { result, ..self.displaced(if is_before { amount } else { 0 }) }
    }

    fn clobbering(self, numbers: &[u32]) -> InstructionEffect {
        InstructionEffect { memory: Some(self), ..clobber(numbers) }
    }
}

/// The group "loads and stores".
fn load_or_store(word: u32) -> InstructionEffect {
    let (is_simd, rt, rt2, rs) = (bit(word, 26), rd(word), bits(word, 14, 10), rm(word));
    let Some(size) = access_size(word).map(u64::from) else {
        // A prefetch writes nothing. Copies and tag operations may write any of their operands.
        let is_prefetch = !can_store(word);
        return clobber(&[rt, rn(word), rs][..if is_prefetch { 0 } else { 3 }]);
    };
    let general = |number| unless_zero(number).filter(|_| !is_simd);
    let plain = MemoryOperand::at_base(word, size);
    let single = MemoryOperand { registers: [general(rt), None], ..plain };
    let double = MemoryOperand {
        size: size / 2,
        is_pair: true,
        registers: [general(rt), general(rt2)],
        ..plain
    };
    match (bits(word, 29, 28), bit(word, 24), bit(word, 21), bits(word, 11, 10)) {
        // LD1 to LD4 and ST1 to ST4
        (0b00, ..) if is_simd => match (bit(word, 23), unless_zero(rs)) {
            (false, _) => plain.displaced(0),
            (true, None) => plain.writing_back(size as i64, false),
            (true, Some(_)) => plain.clobbering(&[rn(word)]),
        },
        // CAS and CASP
        (0b00, _, true, _) if bit(word, 23) => plain.clobbering(&[rs]),
        (0b00, _, true, _) if !bit(word, 31) => plain.clobbering(&[rs, rs | 1]),
        // Exclusive and ordered accesses. An exclusive store also writes its status.
        (0b00, _, is_pair, _) => {
            let status = (plain.is_store && !bit(word, 23)).then_some(rs);
            (if is_pair { double } else { single }).clobbering(status.as_slice())
        }
        // A literal
        (0b01, false, ..) => write(general(rt), None),
        // LDAPUR and STLUR
        (0b01, true, false, 0b00) => single.displaced(signed(word, 20, 12)),
        (0b01, true, ..) => clobber(&[rt, rn(word), rs]),
        (0b10, ..) => {
            // STGP counts in granules of 16 bytes.
            let is_tagging = !is_simd && plain.is_store && bits(word, 31, 30) == 1;
            let amount = signed(word, 21, 15) * (double.size << u32::from(is_tagging)) as i64;
            match bit(word, 23) {
                true => double.writing_back(amount, bit(word, 24)),
                false => double.displaced(amount),
            }
        }
        (_, true, ..) => single.displaced(i64::from(imm12(word)) * size as i64),
        (_, _, false, 0b00 | 0b10) => single.displaced(signed(word, 20, 12)),
        (_, _, false, _) => single.writing_back(signed(word, 20, 12), bit(word, 11)),
        // LD64B and ST64B, which move eight registers.
        (.., 0b00) if size == 64 => {
            InstructionEffect { clobbered: 0xff << rt.min(22), ..plain.clobbering(&[]) }
        }
        (.., 0b00) if plain.is_store && can_load(word) => plain.clobbering(&[rt]),
        (.., 0b00) => single.displaced(0),
        (.., 0b10) => {
            let scale = if bit(word, 12) { size as i64 } else { 1 };
            MemoryOperand { index: unless_zero(rs).map(|it| (it, scale)), ..single }.displaced(0)
        }
        // LDRAA and LDRAB
        _ => clobber(&[rt, if bit(word, 11) { rn(word) } else { rt }]),
    }
}

/// SVE. Its contiguous loads and stores count as accesses to their first element.
fn scalable(word: u32) -> InstructionEffect {
    /// The masks and bits of ADDVL, RDVL, the element counts, LASTA, CLASTA, CNTP and INCP.
    const WRITERS: [(u32, u32); 5] = [
        (0xff20_f000, 0x0420_5000),
        (0xff20_e000, 0x0420_e000),
        (0xff2e_e000, 0x0520_a000),
        (0xff38_c000, 0x2520_8000),
        (0xff38_f800, 0x2528_8800),
    ];
    if let Some(writer) = WRITERS.iter().position(|&(mask, bits)| word & mask == bits) {
        let can_write_sp = writer == 0 && !bit(word, 23);
        return write(unless_zero(rd(word)).or(can_write_sp.then_some(STACK_POINTER)), None);
    }
    let (high, low) = (bits(word, 24, 23), bits(word, 22, 21));
    let (shift, immediate_form) = match word >> 25 {
        0b101_0010 => (if high <= low { high } else { 3 - high }, 0b101),
        0b111_0010 if high <= low => (high, 0b111),
        _ => return InstructionEffect::default(),
    };
    let operand = MemoryOperand::at_base(word, 1 << shift);
    let index = unless_zero(rm(word)).map(|index| (index, 1 << shift));
    match bits(word, 15, 13) {
        0b010 => MemoryOperand { index, ..operand }.displaced(0),
        form if form == immediate_form && rm(word) == 0 => operand.displaced(0),
        _ => InstructionEffect::default(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use hwtrace_plugin_api::Isa;
    use hwtrace_tests::Random;

    use super::*;
    use crate::isa::disassemble;

    fn register(text: &str) -> Option<Register> {
        match text {
            "sp" | "wsp" => Some(STACK_POINTER),
            _ => text.strip_prefix(['x', 'w'])?.parse().ok(),
        }
    }

    fn number(text: &str) -> Option<i64> {
        let text = text.strip_prefix('#')?;
        let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
        let (radix, digits) = digits.strip_prefix("0x").map_or((10, digits), |digits| (16, digits));
        Some(sign * u64::from_str_radix(digits, radix).ok()?.cast_signed())
    }

    fn writes(effect: &InstructionEffect, register: Register) -> bool {
        let loads = |it: MemoryOperand| !it.is_store && it.registers.contains(&Some(register));
        effect.clobbered >> register & 1 == 1
            || effect.result.is_some_and(|(to, _)| to == register)
            || effect.memory.is_some_and(loads)
    }

    #[test]
    fn random_instructions_agree_with_their_disassembly() {
        const ONLY_READ_FIRST: [&str; 16] = [
            "st", "cb", "tb", "cmp", "cmn", "tst", "ccm", "br", "ret", "swp", "rmif", "setf",
            "cterm", "wf", "addg", "subg",
        ];
        let (mut random, mut operands, mut wrong) = (Random::new(11), 0, BTreeMap::new());
        for _ in 0..150_000 {
            let word = random.below(1 << 32) as u32;
            let text = &disassemble(Isa::A64, &word.to_le_bytes(), 0x1000, 1)[0];
            let effect = effect_of(word, 0x1000);
            let mut check = |is_right: bool| {
                if !is_right {
                    wrong.insert(text.mnemonic.clone(), format!("{word:#x} {text}"));
                }
            };
            let parts = Vec::from_iter(text.operands.split([',', ' ', '[', ']', '!']));
            let is_atomic = word & 0x3b20_0c00 == 0x3820_0000;
            if let Some(first) = register(parts[0]).filter(|_| !is_atomic)
                && !ONLY_READ_FIRST.iter().any(|it| text.mnemonic.starts_with(it))
            {
                check(writes(&effect, first));
            }
            if let NextInstruction::Jump(target) | NextInstruction::Branch(target) = effect.next {
                check(text.target.is_none_or(|it| it == target));
            }
            let Some((memory, (_, rest))) = effect.memory.zip(text.operands.rsplit_once('['))
            else {
                continue;
            };
            let (inside, after) = rest.split_once(']').unwrap();
            let inside = Vec::from_iter(inside.split([',', ' ']).filter(|it| !it.is_empty()));
            let second = inside.get(1).copied().unwrap_or_default();
            let scale = 1 << inside.get(3).and_then(|it| number(it)).unwrap_or(0);
            check(Some(memory.base) == register(inside[0]));
            check(memory.index == register(second).map(|it| (it, scale)));
            check(memory.displacement == number(second).unwrap_or(0));
            let step = after.strip_prefix(", ").and_then(number);
            let step = step.or((after == "!").then_some(memory.displacement));
            let expected = step.map(|step| (memory.base, Computation::Offset(memory.base, step)));
            check(effect.result == expected);
            operands += 1;
        }
        assert!(wrong.is_empty(), "{wrong:#?}");
        assert!(operands > 10_000);
    }
}

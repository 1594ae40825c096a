//! What an A64 instruction does to memory.
//!
//! The answers are conservative: an encoding that is not known here is taken to do whatever its
//! group can, and has no size. Fields keep their names from the Arm Architecture Reference Manual.

use super::encoding::{BL, SYSTEM, bit, bits};

/// Whether a profiler could report the instruction as a load. Prefetches and atomics count.
pub fn can_load(word: u32) -> bool {
    access(word).is_some_and(|access| access.direction != AccessDirection::Store)
}

/// Whether a profiler could report the instruction as a store. Atomics count.
pub fn can_store(word: u32) -> bool {
    access(word).is_some_and(|access| access.direction != AccessDirection::Load)
}

/// How many adjacent bytes the instruction reads or writes. It is `None` where the encoding does
/// not say, as for SVE and memory copies, and for what moves no data, such as a prefetch.
pub fn access_size(word: u32) -> Option<u32> {
    access(word)?.size
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum AccessDirection {
    Load,
    Store,
    Either,
}

struct MemoryAccess {
    direction: AccessDirection,
    size: Option<u32>,
}

impl AccessDirection {
    fn load_if(is_load: bool) -> Self {
        if is_load { Self::Load } else { Self::Store }
    }

    fn of(self, size: u32) -> MemoryAccess {
        MemoryAccess { direction: self, size: Some(size) }
    }

    fn of_unknown_size(self) -> MemoryAccess {
        MemoryAccess { direction: self, size: None }
    }
}

fn access(word: u32) -> Option<MemoryAccess> {
    let direction = match (bits(word, 31, 29), bits(word, 28, 25)) {
        (_, 0b0100 | 0b0110 | 0b1100 | 0b1110) => return Some(load_or_store(word)),
        (_, 0b1010 | 0b1011) => control(word)?,
        // SVE
        (0b100..=0b110, 0b0010) => AccessDirection::Load,
        (0b111, 0b0010) => AccessDirection::Store,
        // SME
        (0b101 | 0b111, 0b0000) => AccessDirection::Either,
        _ => return None,
    };
    Some(direction.of_unknown_size())
}

/// The group "branches, exception generating and system".
fn control(word: u32) -> Option<AccessDirection> {
    match word >> 24 {
        // Calls and returns use the guarded control stack.
        _ if BL.matches(word) => Some(AccessDirection::Store),
        0x55 | 0xd6 | 0xd7 => Some(AccessDirection::Either),
        // Cache maintenance, and the system registers that nested virtualisation keeps in memory.
        _ if SYSTEM.matches(word) && bits(word, 20, 19) != 0 => Some(AccessDirection::Either),
        _ => None,
    }
}

/// The group "loads and stores".
fn load_or_store(word: u32) -> MemoryAccess {
    let simd = bit(word, 26);
    match (bits(word, 29, 28), bit(word, 24)) {
        (0b00, _) if simd => structures(word),
        (0b00, false) => exclusive_or_ordered(word),
        (0b00, true) => AccessDirection::Either.of_unknown_size(),
        (0b01, false) => match (bits(word, 31, 30), simd) {
            (0b11, _) => AccessDirection::Load.of_unknown_size(),
            // LDRSW of a literal
            (0b10, false) => AccessDirection::Load.of(4),
            (opc, _) => AccessDirection::Load.of(4 << opc),
        },
        (0b01, true) => extensions(word),
        (0b10, _) => pair(word),
        (_, false) if bit(word, 21) && bits(word, 11, 10) == 0 => atomic(word),
        // LDRAA, LDRAB
        (_, false) if bit(word, 21) && bit(word, 10) => AccessDirection::Load.of(8),
        _ => register(word),
    }
}

/// LDR and STR of any width, with their unscaled, unprivileged and sign-extending forms.
fn register(word: u32) -> MemoryAccess {
    let (size, opc) = (bits(word, 31, 30), bits(word, 23, 22));
    match (bit(word, 26), size, opc) {
        (true, 0, 0b10 | 0b11) => AccessDirection::load_if(opc == 0b11).of(16),
        (true, ..) => AccessDirection::load_if(opc & 1 == 1).of(1 << size),
        // PRFM
        (false, 3, 0b10) => AccessDirection::Load.of_unknown_size(),
        (false, ..) => AccessDirection::load_if(opc != 0).of(1 << size),
    }
}

fn pair(word: u32) -> MemoryAccess {
    let direction = AccessDirection::load_if(bit(word, 22));
    let each = match (bit(word, 26), bits(word, 31, 30)) {
        (true, opc) => 4 << opc.min(2),
        (false, 0b00) => 4,
        // LDPSW, whose encoding as a store is STGP
        (false, 0b01) if direction == AccessDirection::Load => 4,
        (false, _) => 8,
    };
    direction.of(2 * each)
}

fn exclusive_or_ordered(word: u32) -> MemoryAccess {
    let (direction, size) = (AccessDirection::load_if(bit(word, 22)), 1 << bits(word, 31, 30));
    let pair_size = 8 << bits(word, 30, 30);
    match (bit(word, 23), bit(word, 21)) {
        (_, false) => direction.of(size),
        // CAS
        (true, true) => AccessDirection::Either.of(size),
        // LDXP, STXP
        (false, true) if bit(word, 31) => direction.of(pair_size),
        // CASP
        (false, true) => AccessDirection::Either.of(pair_size),
    }
}

fn atomic(word: u32) -> MemoryAccess {
    let size = bits(word, 31, 30);
    match (bit(word, 26), size, bits(word, 15, 12)) {
        // On floating point, where size 0 is BFloat16
        (true, ..) => AccessDirection::Either.of(1 << size.max(1)),
        // LDADD to LDUMIN, and SWP
        (_, _, 0..=0b1000) => AccessDirection::Either.of(1 << size),
        // LDAPR
        (_, _, 0b1100) => AccessDirection::Load.of(1 << size),
        // ST64B and LD64B
        (_, 3, _) => AccessDirection::Either.of(64),
        _ => AccessDirection::Either.of_unknown_size(),
    }
}

/// LD1 to LD4 and ST1 to ST4, of whole registers or of one lane of each.
fn structures(word: u32) -> MemoryAccess {
    let direction = AccessDirection::load_if(bit(word, 22));
    if !bit(word, 24) {
        let registers = match bits(word, 15, 12) {
            0b0111 => 1,
            0b1000 | 0b1010 => 2,
            0b0100 | 0b0110 => 3,
            _ => 4,
        };
        return direction.of(registers * (8 << bits(word, 30, 30)));
    }
    let registers = (bits(word, 13, 13) << 1 | bits(word, 21, 21)) + 1;
    let scale = match bits(word, 15, 14) {
        0b11 => bits(word, 11, 10),
        0b10 => 2 + bits(word, 10, 10),
        scale => scale,
    };
    direction.of(registers << scale)
}

/// The part of the group that holds later extensions, such as memory tags and copies.
fn extensions(word: u32) -> MemoryAccess {
    let size = bits(word, 31, 30);
    match (bit(word, 26), bit(word, 21), bits(word, 11, 10)) {
        // LDAPUR, STLUR
        (false, false, 0b00) | (true, false, 0b10) => register(word),
        // LDIAPP and STILP; LDAPR and STLR with writeback
        (false, false, 0b10) => {
            let registers = if bit(word, 23) { 1 } else { 2 };
            AccessDirection::load_if(bit(word, 22)).of(registers << size)
        }
        // LDCLRP, LDSETP, SWPP
        (false, true, 0b00) if size == 0 => AccessDirection::Either.of(16),
        _ => AccessDirection::Either.of_unknown_size(),
    }
}

#[cfg(test)]
mod tests {
    use hwtrace_plugin_api::Isa;
    use hwtrace_tests::Random;

    use super::*;
    use crate::isa::a64::can_branch;
    use crate::isa::{Instruction, disassemble};

    /// The bytes that a load or store moves, worked out from its text alone.
    fn size_by_text(Instruction { mnemonic, operands, .. }: &Instruction) -> Option<u32> {
        let width = |letter| Some(1 << "bhsdq".find(letter)?);
        if let Some((list, rest)) = operands.strip_prefix('{').and_then(|it| it.split_once('}')) {
            let shape = list.trim().rsplit_once('.')?.1;
            let (lanes, letter) = shape.split_at(shape.len() - 1);
            let one_lane = rest.starts_with('[') || mnemonic.ends_with('r');
            let lanes = if one_lane { 1 } else { lanes.parse().ok()? };
            return Some(list.split(',').count() as u32 * lanes * width(letter)?);
        }
        let has_status = mnemonic.starts_with("stx") || mnemonic.starts_with("stlx");
        let register = operands.split(", ").nth(has_status.into())?;
        let each = match (&mnemonic[mnemonic.len() - 1..], &register[..1]) {
            _ if mnemonic.starts_with("ldra") => 8,
            ("b", _) => 1,
            ("h", _) => 2,
            ("w", _) | (_, "w") => 4,
            (_, "x") => 8,
            (_, letter) => width(letter)?,
        };
        let is_pair =
            ["ldp", "stp", "ldnp", "stnp", "ldxp", "stxp", "ldaxp", "stlxp", "casp", "stgp"]
                .iter()
                .any(|name| mnemonic.starts_with(name));
        Some(if is_pair { 2 * each } else { each })
    }

    #[test]
    fn random_instructions_agree_with_their_disassembly() {
        let (mut random, mut sized) = (Random::new(7), 0);
        for _ in 0..100_000 {
            let word = random.below(1 << 32) as u32;
            let text = &disassemble(Isa::A64, &word.to_le_bytes(), 0, 1)[0];
            let is = |prefixes: &[&str]| prefixes.iter().any(|it| text.mnemonic.starts_with(it));
            assert!(can_load(word) || !is(&["ld", "prf", "cas", "swp"]), "{word:#x} {text}");
            assert!(can_store(word) || !is(&["st", "cas", "swp"]), "{word:#x} {text}");
            assert!(can_branch(word) || text.target.is_none(), "{word:#x} {text}");
            if is(&["add", "mov", "fm", "orr", "cs"]) {
                assert!(!(can_load(word) || can_store(word) || can_branch(word)), "{text}");
            }
            if access_size(word).is_some() && !is(&[".inst", "ld64b", "st64b"]) {
                assert_eq!(access_size(word), size_by_text(text), "{word:#x} {text}");
                sized += 1;
            }
        }
        assert!(sized > 5_000);
    }

    #[test]
    fn rare_encodings_have_their_direction_and_size() {
        let cases = [
            ("ldr x0, [x1]", 0xf940_0020, (true, false, false), Some(8)),
            ("strb w0, [x1]", 0x3900_0020, (false, true, false), Some(1)),
            ("casp x0, x1, x2, x3, [x4]", 0x4820_7c82, (true, true, false), Some(16)),
            ("casb w0, w1, [x2]", 0x08a0_7c41, (true, true, false), Some(1)),
            ("ldapr w0, [x1]", 0xb8bf_c020, (true, false, false), Some(4)),
            ("ld64b x0, [x1]", 0xf83f_d020, (true, true, false), Some(64)),
            ("ldiapp x0, x1, [x2]", 0xd941_1840, (true, false, false), Some(16)),
            ("swpp x0, x1, [x2]", 0x1921_8040, (true, true, false), Some(16)),
            ("prfm pldl1keep, [x0]", 0xf980_0000, (true, false, false), None),
            ("ld1b {z0.b}, p0/z, [x0]", 0xa400_a000, (true, false, false), None),
            ("dc zva, x0", 0xd50b_7420, (true, true, false), None),
            ("ret", 0xd65f_03c0, (true, true, true), None),
            ("cbz x0, .", 0xb400_0000, (false, false, true), None),
            ("nop", 0xd503_201f, (false, false, false), None),
        ];
        for (text, word, abilities, size) in cases {
            assert_eq!((can_load(word), can_store(word), can_branch(word)), abilities, "{text}");
            assert_eq!(access_size(word), size, "{text}");
        }
    }
}

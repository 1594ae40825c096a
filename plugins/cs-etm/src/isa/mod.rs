//! Waypoints: the instructions that a trace reports, and that so end a block.

mod a32;
mod a64;
mod t32;
#[cfg(test)]
mod tests;

use hwtrace_plugin_api::{BLOCK_CONDITIONAL, BLOCK_INDIRECT, Branch, Isa};

/// The instructions that are waypoints only in some protocols and configurations.
///
/// Branches and `ISB` always are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Waypoints {
    /// `DMB` and `DSB`: PTM with ETMCCER bit 24.
    pub data_barriers: bool,
    /// `WFI`, `WFE`, `WFIT` and `WFET`: ETMv4.3 and ETE with TRCIDR2.WFXMODE.
    pub waits: bool,
    /// `TSTART`: ETE.
    pub transactions: bool,
}

impl Waypoints {
    /// Whether an instruction of this kind ends a scan.
    #[inline]
    pub fn stops_at(self, kind: Kind) -> bool {
        match kind {
            Kind::Plain => false,
            Kind::Branch | Kind::Isb | Kind::Invalid => true,
            Kind::DataBarrier => self.data_barriers,
            Kind::Wait => self.waits,
            Kind::TransactionStart => self.transactions,
        }
    }
}

/// What an instruction is, as far as a trace cares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Plain,
    Branch,
    Isb,
    DataBarrier,
    Wait,
    TransactionStart,
    /// No program runs this, so the image is wrong: an A64 opcode with 16 zero top bits.
    Invalid,
}

/// Where a direct branch goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub address: u64,
    pub isa: Isa,
}

/// One decoded instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Instruction {
    pub kind: Kind,
    /// [`Branch::NONE`] unless `kind` is [`Kind::Branch`]. A branch with link is a call.
    pub branch: Branch,
    /// `None` for an indirect branch, and for what is no branch.
    pub target: Option<Target>,
    pub conditional: bool,
    /// In bytes.
    pub size: u8,
}

impl Instruction {
    const fn of(kind: Kind) -> Self {
        Self { kind, branch: Branch::NONE, target: None, conditional: false, size: 4 }
    }

    const fn indirect(branch: Branch) -> Self {
        Self { branch, ..Self::of(Kind::Branch) }
    }

    const fn direct(branch: Branch, address: u64, isa: Isa) -> Self {
        Self { target: Some(Target { address, isa }), ..Self::indirect(branch) }
    }

    const fn conditional(self, conditional: bool) -> Self {
        Self { conditional, ..self }
    }

    pub fn is_indirect(&self) -> bool {
        self.kind == Kind::Branch && self.target.is_none()
    }

    /// Whether it writes the link register, and so pushes the return stack.
    pub fn links(&self) -> bool {
        self.branch == Branch::CALL
    }

    /// The `BLOCK_*` bits of a block that ends with it.
    pub fn block_flags(&self) -> u8 {
        let conditional = self.conditional && self.kind == Kind::Branch;
        (u8::from(conditional) * BLOCK_CONDITIONAL)
            | (u8::from(self.is_indirect()) * BLOCK_INDIRECT)
    }
}

/// A run of instructions up to and including a waypoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scan {
    /// 0 if the bytes hold no whole instruction, or start with an invalid one.
    pub instructions: u32,
    pub bytes: u64,
    pub last_size: u8,
    pub end: End,
    /// The trace may say that the waypoint was not taken.
    ///
    /// This is wider than `Instruction::conditional`: T32 code can be entered inside an IT block.
    pub may_fall_through: bool,
}

/// What ended a [`Scan`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum End {
    /// The last instruction counted.
    Waypoint(Instruction),
    /// The next instruction, which is not counted, is [`Kind::Invalid`].
    Invalid,
    /// The next instruction does not lie wholly within the bytes.
    #[default]
    OutOfCode,
}

/// The most instructions that one `IT` makes conditional.
const IT_REACH: u32 = 4;

/// The instruction at the start of `code`; `None` if it is cut short or `isa` is not Arm's.
#[inline]
pub fn decode(code: &[u8], address: u64, isa: Isa) -> Option<Instruction> {
    let word = || code.first_chunk().copied().map(u32::from_le_bytes);
    match isa {
        Isa::A64 => Some(a64::decode(word()?, address)),
        Isa::A32 => Some(a32::decode(word()?, address as u32)),
        Isa::T32 => t32::decode(code, address as u32),
        _ => None,
    }
}

/// Walks `code`, which is at `address`, to the first waypoint.
pub fn scan(code: &[u8], address: u64, isa: Isa, options: Waypoints) -> Scan {
    let code = &code[..code.len().min(u32::MAX as usize)];
    let mut scan = Scan::default();
    let mut left_in_it_block = 0;
    loop {
        let rest = &code[scan.bytes as usize..];
        let Some(mut instruction) = decode(rest, address.wrapping_add(scan.bytes), isa) else {
            return scan;
        };
        if instruction.kind == Kind::Invalid {
            return Scan { end: End::Invalid, ..scan };
        }
        scan.instructions += 1;
        scan.bytes += u64::from(instruction.size);
        scan.last_size = instruction.size;
        if options.stops_at(instruction.kind) {
            instruction.conditional |= left_in_it_block > 0;
            let unseen_it = isa == Isa::T32 && scan.instructions <= IT_REACH;
            let may_fall_through = instruction.conditional || unseen_it;
            return Scan { end: End::Waypoint(instruction), may_fall_through, ..scan };
        }
        if isa == Isa::T32 {
            left_in_it_block = t32::it_block_len(rest).unwrap_or(left_in_it_block.max(1) - 1);
        }
    }
}

/// Bits `high..=low` of `word`.
const fn bits(word: u32, high: u32, low: u32) -> u32 {
    (word << (31 - high)) >> (31 - high + low)
}

/// The low `width` bits of `value`, as a signed number.
const fn signed(value: u32, width: u32) -> i32 {
    ((value << (32 - width)) as i32) >> (32 - width)
}

/// A call if `link`, else a jump.
const fn call_if(link: bool) -> Branch {
    if link { Branch::CALL } else { Branch::JUMP }
}

/// A return if `returns`, else a jump.
const fn return_if(returns: bool) -> Branch {
    if returns { Branch::RETURN } else { Branch::JUMP }
}

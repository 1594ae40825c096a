//! What a trace needs to know about one instruction, in any instruction set.

use hwtrace_plugin_api::{BLOCK_CONDITIONAL, BLOCK_INDIRECT, Branch, Isa};

/// The classes of instruction that matter to a trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InstructionKind {
    #[default]
    Plain,
    Branch,
    Isb,
    DataBarrier,
    Wait,
    TransactionStart,
    /// An A64 opcode whose top 16 bits are 0. No program runs one, so the image must be wrong.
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
    pub kind: InstructionKind,
    /// [`Branch::NONE`] unless `kind` is [`InstructionKind::Branch`]. A branch with link is a call.
    pub branch: Branch,
    /// The target of a direct branch, and `None` for every other instruction.
    pub target: Option<Target>,
    pub conditional: bool,
    /// The size in bytes.
    pub size: u8,
}

impl Instruction {
    pub(super) const fn of(kind: InstructionKind) -> Self {
        Self { kind, branch: Branch::NONE, target: None, conditional: false, size: 4 }
    }

    pub(super) const fn indirect(branch: Branch) -> Self {
        Self { branch, ..Self::of(InstructionKind::Branch) }
    }

    pub(super) const fn direct(branch: Branch, address: u64, isa: Isa) -> Self {
        Self { target: Some(Target { address, isa }), ..Self::indirect(branch) }
    }

    pub(super) const fn conditional(self, conditional: bool) -> Self {
        Self { conditional, ..self }
    }

    fn is_indirect(&self) -> bool {
        self.kind == InstructionKind::Branch && self.target.is_none()
    }

    /// The `BLOCK_*` bits of a block that ends with it.
    pub fn block_flags(&self) -> u8 {
        let conditional = self.conditional && self.kind == InstructionKind::Branch;
        (u8::from(conditional) * BLOCK_CONDITIONAL)
            | (u8::from(self.is_indirect()) * BLOCK_INDIRECT)
    }
}

/// A call if `link`, else a jump.
pub(super) const fn call_if(link: bool) -> Branch {
    if link { Branch::CALL } else { Branch::JUMP }
}

/// A return if `returns`, else a jump.
pub(super) const fn return_if(returns: bool) -> Branch {
    if returns { Branch::RETURN } else { Branch::JUMP }
}

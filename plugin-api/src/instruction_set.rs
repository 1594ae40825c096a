//! The `isa/1` interface: the sizes and the text of instructions that the host does not know.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::panic::catch_unwind;

use abi_stable::StableAbi;

use crate::callbacks::State;
use crate::status::{attempt, guard};
use crate::{Failure, InterfaceTable, Isa, NO_ADDRESS, Slice, Status, Str};

/// An instruction set other than Arm's. A plugin may have several. Any thread may call them at any
/// time. Since API 1.1.
pub trait InstructionSet {
    /// The [`Block::isa`](crate::Block::isa) of its code: [`Isa::OTHER`], or a number of the
    /// plugin's choice from [`Isa::FIRST_OWN`] up. Records are taken to be of the plugin's first.
    const ISA: Isa;

    /// The size in bytes of the instruction that `code` starts with.
    fn size(code: &[u8]) -> Option<u8>;

    /// Describes the one instruction in `code`. If it says nothing, the host shows the bytes.
    fn disassemble(_code: &[u8], _address: u64, _out: &mut Disassembly<'_>) {}
}

/// Takes the description of an instruction.
#[repr(C)]
#[derive(StableAbi)]
pub struct Disassembly<'a> {
    state: State<'a>,
    instruction: unsafe extern "C" fn(state: *mut c_void, text: Str<'_>, target: u64),
}

callbacks!(Disassembly<'a>: DisassemblyTarget {
    /// Gives its mnemonic and operands, and where it goes if it is a direct branch, or else
    /// [`NO_ADDRESS`].
    fn instruction(text: Str<'_>, target: u64);
});

impl DisassemblyTarget<'_> for Option<(String, Option<u64>)> {
    fn instruction(&mut self, text: Str<'_>, target: u64) {
        *self = Some((text.to_string(), (target != NO_ADDRESS).then_some(target)));
    }
}

/// The table of `isa/1`.
#[repr(C)]
#[derive(StableAbi)]
pub struct InstructionSetTable {
    isa: Isa,
    /// The size of the instruction that `code` starts with, or 0 if there is none.
    size: extern "C" fn(code: Slice<'_, u8>) -> u8,
    disassemble: extern "C" fn(
        code: Slice<'_, u8>,
        address: u64,
        out: &mut Disassembly<'_>,
        failure: &mut Failure<'_>,
    ) -> Status,
}

// SAFETY: no other table has this id.
unsafe impl InterfaceTable for InstructionSetTable {
    const ID: &'static str = "isa/1";
}

impl InstructionSetTable {
    /// The table that calls `I`.
    pub const fn of<I: InstructionSet>() -> Self {
        Self { isa: I::ISA, size: size::<I>, disassemble: disassemble::<I> }
    }

    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The size of the first instruction, if all of it is in `code`.
    pub fn size(&self, code: &[u8]) -> Option<u8> {
        let size = (!code.is_empty()).then(|| (self.size)(code.into()))?;
        (1..=code.len()).contains(&size.into()).then_some(size)
    }

    /// The instruction's text and target.
    pub fn disassemble(&self, code: &[u8], address: u64) -> Option<(String, Option<u64>)> {
        let mut described: Option<(String, Option<u64>)> = None;
        let mut out = Disassembly::new(&mut described);
        attempt(|failure| (self.disassemble)(code.into(), address, &mut out, failure)).ok()?;
        described
    }
}

extern "C" fn size<I: InstructionSet>(code: Slice<'_, u8>) -> u8 {
    catch_unwind(|| I::size(code.as_slice())).ok().flatten().unwrap_or(0)
}

extern "C" fn disassemble<I: InstructionSet>(
    code: Slice<'_, u8>,
    address: u64,
    out: &mut Disassembly<'_>,
    failure: &mut Failure<'_>,
) -> Status {
    guard(failure, || {
        I::disassemble(&code, address, out);
        Ok(())
    })
}

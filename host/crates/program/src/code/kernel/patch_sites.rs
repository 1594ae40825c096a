//! The places where an arm64 kernel or module patches its own branches, from the tables in its file.
//!
//! Each site has two forms: the one in the file, and the one that the kernel writes there. Which of
//! them ran depends on a condition, such as a static key, that many sites share and that the
//! capture does not record.

use std::sync::Arc;

use super::patch_table::{PatchTable, PatchTarget};
use crate::code::{Image, SymbolKind};
use crate::isa::CodeMemory;
use crate::isa::a64::{self, NOP};

/// The sizes of the kernel's `struct alt_instr` and `struct jump_entry`.
const ALTERNATIVE_BYTES: usize = 12;
const JUMP_ENTRY_BYTES: usize = 16;
/// The bit of an alternative's capability that says that a function patches it.
const CALLBACK_BIT: u16 = 0x8000;
/// The callback that most alternatives use. It replaces the site with NOPs if the CPUs have the
/// capability.
const PATCH_NOPS: &str = "alt_cb_patch_nops";

/// What decides whether the kernel patched a site.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PatchSwitch {
    /// A feature or erratum of the CPUs, by the kernel's number for it.
    Capability(u16),
    /// A function that patches its sites as it sees fit, such as one for a Spectre mitigation.
    Callback(Arc<str>),
    /// A static key: the id of the binary that uses it, and the key's address or symbol.
    StaticKey(u32, PatchTarget),
    /// Whether ftrace traces the function at this address.
    Tracer(u64),
}

/// One instruction that the kernel may have replaced.
pub struct Patch {
    pub switch: PatchSwitch,
    pub address: u64,
    pub original: u32,
    pub patched: u32,
}

/// A kernel or module in memory. Addresses are run-time addresses.
pub struct LoadedImage<'a> {
    /// Tells it apart from the kernel's other binaries.
    pub id: u32,
    pub image: &'a Image,
    pub bias: u64,
    /// The linked code from an address on.
    pub code_at: &'a dyn Fn(u64) -> Option<&'a [u8]>,
}

impl CodeMemory for LoadedImage<'_> {
    fn code_at(&self, address: u64) -> Option<&[u8]> {
        (self.code_at)(address)
    }
}

impl LoadedImage<'_> {
    /// The alternatives and static keys that change the flow of control, in the kernel's order.
    pub fn patches(&self) -> Vec<Patch> {
        let mut patches = Vec::new();
        let Some(file) = self.image.elf() else { return patches };
        let find = |section, start, end| {
            PatchTable::find(self.image, self.bias, &file, section, start, end)
        };
        if let Some(table) =
            find(".altinstructions", "__alt_instructions", "__alt_instructions_end")
        {
            let sites =
                table.entries(ALTERNATIVE_BYTES).filter_map(|at| self.alternative(&table, at));
            patches.extend(sites.filter(|site| site.iter().any(Patch::changes_flow)).flatten());
        }
        if let Some(table) = find("__jump_table", "__start___jump_table", "__stop___jump_table") {
            patches.extend(table.entries(JUMP_ENTRY_BYTES).filter_map(|at| self.jump(&table, at)));
        }
        patches
    }

    /// The calls to `tracer` that ftrace can put at the start of each function.
    pub fn tracer_calls(&self, tracer: u64) -> Vec<Patch> {
        let call = |start: u64| {
            let (address, patched) = a64::ftrace_call(self, start, tracer)?;
            Some(Patch { switch: PatchSwitch::Tracer(start), address, original: NOP, patched })
        };
        let functions = self.image.symbols().filter(|symbol| symbol.kind == SymbolKind::Function);
        functions.filter_map(|function| call(function.start.wrapping_add(self.bias))).collect()
    }

    fn alternative(&self, table: &PatchTable<'_>, entry: usize) -> Option<Vec<Patch>> {
        let [low, high, len, replacement_len] = *table.bytes.get(entry + 8..)?.first_chunk()?;
        let (site, len) = (table.target::<4>(entry)?.address()?, u64::from(len));
        let capability = PatchSwitch::Capability(u16::from_le_bytes([low, high]) & !CALLBACK_BIT);
        let replacement = table.target::<4>(entry + 4)?;
        // An entry with no replacement names a callback. Every callback that touches a branch
        // either replaces it with NOPs or leaves it alone.
        let (switch, replacement) = match replacement_len {
            0 => match table.name_of(&replacement)? {
                PATCH_NOPS => (capability, None),
                callback => (PatchSwitch::Callback(callback.into()), None),
            },
            _ => (capability, Some(replacement.address()?)),
        };
        let patch = |offset: u64| {
            let address = site.wrapping_add(offset);
            let patched = replacement.map_or(Some(NOP), |start| {
                let word = self.word_at(start.wrapping_add(offset))?;
                match a64::distance_of(word).map(|by| by.wrapping_add(offset)) {
                    // A branch that leaves the replacement keeps its target as it moves.
                    Some(to) if to > len => {
                        a64::with_distance(word, start.wrapping_add(to).wrapping_sub(address))
                    }
                    _ => Some(word),
                }
            })?;
            Some(Patch {
                switch: switch.clone(),
                address,
                original: self.word_at(address)?,
                patched,
            })
        };
        (0..len).step_by(a64::INSTRUCTION_SIZE as usize).map(patch).collect()
    }

    /// The patch for an entry of the jump table. The file has a NOP or a jump, to suit the key's
    /// initial value, and the patch is the other.
    fn jump(&self, table: &PatchTable<'_>, entry: usize) -> Option<Patch> {
        let (address, to) =
            (table.target::<4>(entry)?.address()?, table.target::<4>(entry + 4)?.address()?);
        // The lowest bits are flags of the site.
        let key = match table.target::<8>(entry + 8)? {
            PatchTarget::Address(key) => PatchTarget::Address(key & !3),
            PatchTarget::Symbol(symbol, offset) => PatchTarget::Symbol(symbol, offset & !3),
        };
        let original = self.word_at(address)?;
        let patched = if original == NOP { a64::jump_by(to.wrapping_sub(address))? } else { NOP };
        Some(Patch { switch: PatchSwitch::StaticKey(self.id, key), address, original, patched })
    }
}

impl Patch {
    fn changes_flow(&self) -> bool {
        self.original != self.patched
            && [self.original, self.patched].into_iter().any(a64::can_branch)
    }
}

//! The places where an arm64 kernel or module patches its own branches, from the tables in its file.
//!
//! Each site has two forms: the one in the file, and the one that the kernel writes there. Which of
//! them ran depends on a switch that many sites share, and that no file records.

use std::sync::Arc;

use object::{Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationTarget, SymbolSection};
use rustc_hash::FxHashMap;

use super::{Image, SymbolKind};
use crate::isa::CodeMemory;
use crate::isa::a64::{self, NOP};

/// The sizes of the kernel's `struct alt_instr` and `struct jump_entry`.
const ALTERNATIVE_BYTES: usize = 12;
const JUMP_ENTRY_BYTES: usize = 16;
/// The bit of an alternative's capability that says that a function patches it.
const CALLBACK_BIT: u16 = 0x8000;
/// The function that stands for the usual case: the site becomes NOPs if the capability is there.
const PATCH_NOPS: &str = "alt_cb_patch_nops";

/// What decides whether the kernel patched a site.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Switch {
    /// A feature or erratum of the CPUs, by the kernel's number for it.
    Capability(u16),
    /// A function that patches its sites as it sees fit, such as one for a Spectre mitigation.
    Callback(Arc<str>),
    /// A static key, by the binary that uses it and what its table points to.
    StaticKey(u32, Target),
    /// Whether ftrace traces the function at this address.
    Tracer(u64),
}

/// What an entry of a table points to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Address(u64),
    /// In a module, a symbol that has no known address: its index, and an offset from it.
    Symbol(usize, i64),
}

/// One instruction that the kernel may have replaced.
pub struct Patch {
    pub switch: Switch,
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
        if let Some(table) =
            self.table(&file, ".altinstructions", "__alt_instructions", "__alt_instructions_end")
        {
            let sites =
                table.entries(ALTERNATIVE_BYTES).filter_map(|at| self.alternative(&table, at));
            patches.extend(sites.filter(|site| site.iter().any(Patch::changes_flow)).flatten());
        }
        if let Some(table) =
            self.table(&file, "__jump_table", "__start___jump_table", "__stop___jump_table")
        {
            patches.extend(table.entries(JUMP_ENTRY_BYTES).filter_map(|at| self.jump(&table, at)));
        }
        patches
    }

    /// The calls to `tracer` that ftrace can put at the start of each function.
    pub fn tracer_calls(&self, tracer: u64) -> Vec<Patch> {
        let call = |start: u64| {
            let (address, patched) = a64::ftrace_call(self, start, tracer)?;
            Some(Patch { switch: Switch::Tracer(start), address, original: NOP, patched })
        };
        let functions = self.image.symbols().filter(|symbol| symbol.kind == SymbolKind::Function);
        functions.filter_map(|function| call(function.start.wrapping_add(self.bias))).collect()
    }

    /// A module has a section for each table, and vmlinux has symbols at its ends.
    fn table<'f>(
        &'f self,
        file: &'f object::File<'f>,
        name: &str,
        start: &str,
        end: &str,
    ) -> Option<Table<'f>> {
        let (address, bytes, relocations) = match file.section_by_name(name) {
            Some(section) => {
                let relocations = section.relocations().filter_map(|(offset, relocation)| {
                    let RelocationTarget::Symbol(index) = relocation.target() else { return None };
                    Some((offset as usize, (index, relocation.addend())))
                });
                (section.address(), section.data().ok()?, relocations.collect())
            }
            None => {
                let (start, end) = (self.image.address_of(start)?, self.image.address_of(end)?);
                let bytes = self.image.bytes_at(start)?.get(..end.checked_sub(start)? as usize)?;
                (start, bytes, FxHashMap::default())
            }
        };
        Some(Table { image: self.image, bias: self.bias, file, address, bytes, relocations })
    }

    fn alternative(&self, table: &Table<'_>, entry: usize) -> Option<Vec<Patch>> {
        let [low, high, len, replacement_len] = *table.bytes.get(entry + 8..)?.first_chunk()?;
        let (site, len) = (table.target::<4>(entry)?.address()?, u64::from(len));
        let capability = Switch::Capability(u16::from_le_bytes([low, high]) & !CALLBACK_BIT);
        let replacement = table.target::<4>(entry + 4)?;
        // Of the callbacks that touch a branch, each replaces it with NOPs or leaves it.
        let (switch, replacement) = match replacement_len {
            0 => match table.name_of(&replacement)? {
                PATCH_NOPS => (capability, None),
                callback => (Switch::Callback(callback.into()), None),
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

    /// The file has a NOP or a jump, whichever suits the key's first value.
    fn jump(&self, table: &Table<'_>, entry: usize) -> Option<Patch> {
        let (address, to) =
            (table.target::<4>(entry)?.address()?, table.target::<4>(entry + 4)?.address()?);
        // The lowest bits are flags of the site.
        let key = match table.target::<8>(entry + 8)? {
            Target::Address(key) => Target::Address(key & !3),
            Target::Symbol(symbol, offset) => Target::Symbol(symbol, offset & !3),
        };
        let original = self.word_at(address)?;
        let patched = if original == NOP { a64::jump_by(to.wrapping_sub(address))? } else { NOP };
        Some(Patch { switch: Switch::StaticKey(self.id, key), address, original, patched })
    }
}

impl Patch {
    fn changes_flow(&self) -> bool {
        self.original != self.patched
            && [self.original, self.patched].into_iter().any(a64::can_branch)
    }
}

impl Target {
    fn address(&self) -> Option<u64> {
        if let Self::Address(address) = *self { Some(address) } else { None }
    }
}

/// Entries whose pointers are distances from themselves. In a module, relocations give them.
struct Table<'f> {
    image: &'f Image,
    bias: u64,
    file: &'f object::File<'f>,
    address: u64,
    bytes: &'f [u8],
    relocations: FxHashMap<usize, (object::SymbolIndex, i64)>,
}

impl Table<'_> {
    fn entries(&self, size: usize) -> impl Iterator<Item = usize> + use<> {
        (0..self.bytes.len() / size).map(move |index| index * size)
    }

    /// What the pointer of `N` bytes at `offset` points to.
    fn target<const N: usize>(&self, offset: usize) -> Option<Target> {
        let Self { image, bias, .. } = *self;
        let (base, distance) = if image.kind() == ObjectKind::Relocatable {
            let &(index, addend) = self.relocations.get(&offset)?;
            let symbol = self.file.symbol_by_index(index).ok()?;
            let SymbolSection::Section(section) = symbol.section() else {
                return Some(Target::Symbol(index.0, addend));
            };
            let Some(start) = image.section_address(section) else {
                return Some(Target::Symbol(index.0, addend));
            };
            (start.wrapping_add(symbol.address()), addend)
        } else {
            let mut high_aligned = [0; 8];
            high_aligned[8 - N..].copy_from_slice(self.bytes.get(offset..offset + N)?);
            (
                self.address.wrapping_add(offset as u64),
                i64::from_le_bytes(high_aligned) >> (64 - 8 * N),
            )
        };
        Some(Target::Address(base.wrapping_add_signed(distance).wrapping_add(bias)))
    }

    fn name_of(&self, target: &Target) -> Option<&str> {
        let Self { image, bias, .. } = *self;
        match *target {
            Target::Address(address) => Some(image.symbol(address.wrapping_sub(bias))?.raw_name),
            Target::Symbol(index, _) => {
                self.file.symbol_by_index(object::SymbolIndex(index)).ok()?.name().ok()
            }
        }
    }
}

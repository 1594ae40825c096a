//! Names the entries of a procedure linkage table, each by the GOT slot that it jumps through.
//!
//! Linkers differ in the size and order of entries, and some relocations have no entry at all.

use std::ops::Range;

use object::read::elf::{ElfFile, FileHeader, Rel, Rela, SectionHeader};
use object::{Object, ObjectSection, SymbolIndex};
use rustc_hash::FxHashMap;

use super::symbols::{RawSymbol, SymbolBinding, SymbolKind};
use crate::isa::{self, PltEntry};

/// Entries for ifuncs, for slots that are bound at once, and for x86's indirect branch tracking
/// can have sections of their own.
const SECTIONS: [&str; 4] = [".plt", ".iplt", ".plt.got", ".plt.sec"];
/// The size that is assumed for an entry whose instructions cannot be read.
const USUAL_ENTRY_SIZE: u64 = 16;

/// A symbol for each entry, and the string table that holds their names.
#[derive(Default)]
pub(crate) struct PltSymbols {
    pub entries: Vec<RawSymbol>,
    pub names: Vec<u8>,
}

impl PltSymbols {
    pub fn read<Elf: FileHeader>(file: &ElfFile<'_, Elf>) -> Self {
        let mut all = Self::default();
        for (name, section) in
            SECTIONS.iter().filter_map(|it| Some((it, file.section_by_name(it)?)))
        {
            let (base, code) = (section.address(), section.data().unwrap_or_default());
            let stubs = match isa::plt_entries(file.architecture(), base, code) {
                Some(entries) => entries,
                None if *name == ".plt" => in_order_of_slots(file, code.len() as u64),
                None => Vec::new(),
            };
            let header = stubs.first().map_or(code.len() as u64, |first| first.offsets.start);
            if header > 0 && *name == ".plt" {
                all.push(base, 0..header, &[b".plt"]);
            }
            let targets = targets(file, &stubs);
            for PltEntry { offsets: place, slot } in stubs {
                // perf names an ifunc's entry, whose relocation has no symbol, by its place.
                let offset = section.file_range().unwrap_or_default().0.wrapping_add(place.start);
                let unnamed = format!("offset_{offset:#x}");
                let target = Some(targets[&slot]).filter(|name| !name.is_empty());
                all.push(base, place, &[target.unwrap_or(unnamed.as_bytes()), b"@plt"]);
            }
        }
        all
    }

    fn push(&mut self, base: u64, place: Range<u64>, name: &[&[u8]]) {
        self.entries.push(RawSymbol {
            start: base.saturating_add(place.start),
            end: base.saturating_add(place.end),
            name: self.names.len(),
            kind: SymbolKind::Stub,
            binding: SymbolBinding::Global,
        });
        name.iter().for_each(|part| self.names.extend_from_slice(part));
        self.names.push(0);
    }
}

/// For other instruction sets: one entry for each slot, at the end of the table.
fn in_order_of_slots<Elf: FileHeader>(file: &ElfFile<'_, Elf>, len: u64) -> Vec<PltEntry> {
    let mut slots =
        Vec::from_iter(relocations(file, [".rela.plt", ".rel.plt"]).map(|(slot, _)| slot));
    slots.sort_unstable();
    let first = len.checked_sub(USUAL_ENTRY_SIZE * slots.len() as u64).unwrap_or(len);
    let entry = |(start, slot)| PltEntry { offsets: start..start + USUAL_ENTRY_SIZE, slot };
    (first..len).step_by(USUAL_ENTRY_SIZE as usize).zip(slots).map(entry).collect()
}

/// The name of the symbol that each stub's slot is bound to, or an empty one.
fn targets<'a, Elf: FileHeader>(
    file: &ElfFile<'a, Elf>,
    stubs: &[PltEntry],
) -> FxHashMap<u64, &'a [u8]> {
    let mut symbols: FxHashMap<_, _> = stubs.iter().map(|stub| (stub.slot, None)).collect();
    // `.rela.dyn` can have millions of relocations, so it is read only if a slot is still unnamed.
    for sections in [[".rela.plt", ".rel.plt"], [".rela.dyn", ".rel.dyn"]] {
        if symbols.values().any(Option::is_none) {
            for (slot, symbol) in relocations(file, sections) {
                symbols.entry(slot).and_modify(|known| *known = Some(symbol));
            }
        }
    }
    let table = file.elf_dynamic_symbol_table();
    let name = |index: u32| {
        table.symbol_name(file.endian(), table.symbol(SymbolIndex(index as usize)).ok()?).ok()
    };
    symbols
        .into_iter()
        .map(|(slot, symbol)| (slot, symbol.and_then(name).unwrap_or_default()))
        .collect()
}

/// The address and the symbol's index of each relocation in two sections: with addends, and without.
fn relocations<Elf: FileHeader>(
    file: &ElfFile<'_, Elf>,
    [rela, rel]: [&str; 2],
) -> impl Iterator<Item = (u64, u32)> {
    let (endian, data) = (file.endian(), file.data());
    let header = |name| Some(file.section_by_name(name)?.elf_section_header());
    let rela = header(rela).and_then(|it| Some(it.rela(endian, data).ok()??.0)).unwrap_or_default();
    let rel = header(rel).and_then(|it| Some(it.rel(endian, data).ok()??.0)).unwrap_or_default();
    let rela = rela.iter().map(move |it| (it.r_offset(endian).into(), it.r_sym(endian, false)));
    rela.chain(rel.iter().map(move |it| (it.r_offset(endian).into(), it.r_sym(endian))))
}

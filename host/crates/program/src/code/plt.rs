//! Names the entries of a procedure linkage table, each by the GOT slot that it jumps through.
//!
//! Linkers differ in the size and order of entries, and some relocations have no entry at all.

use std::ops::Range;

use object::read::elf::{ElfFile, FileHeader, Rel, Rela, SectionHeader};
use object::{Architecture, Object, ObjectSection, SymbolIndex};
use rustc_hash::FxHashMap;

use super::symbols::{Binding, Entry, SymbolKind};

/// Entries for ifuncs, for slots that are bound at once, and for x86's indirect branch tracking
/// can have sections of their own.
const SECTIONS: [&str; 4] = [".plt", ".iplt", ".plt.got", ".plt.sec"];

/// Symbols for the entries, and the text that their names are offsets in.
#[derive(Default)]
pub(super) struct Stubs {
    pub entries: Vec<Entry>,
    pub names: Vec<u8>,
}

/// An entry's place in its section, and the address of its slot.
type Stub = (Range<u64>, u64);

impl Stubs {
    pub fn read<Elf: FileHeader>(file: &ElfFile<'_, Elf>) -> Self {
        let mut all = Self::default();
        for (name, section) in
            SECTIONS.iter().filter_map(|it| Some((it, file.section_by_name(it)?)))
        {
            let (base, code) = (section.address(), section.data().unwrap_or_default());
            let stubs = match file.architecture() {
                Architecture::Aarch64 => {
                    scan(code, |at, words| a64_stub(base.wrapping_add(at), words))
                }
                Architecture::Arm => scan(code, |at, words| a32_stub(base.wrapping_add(at), words)),
                Architecture::X86_64 => x86_stubs(base, code),
                _ if *name == ".plt" => in_order_of_slots(file, code.len() as u64),
                _ => Vec::new(),
            };
            let header = stubs.first().map_or(code.len() as u64, |(first, _)| first.start);
            if header > 0 && *name == ".plt" {
                all.push(base, 0..header, &[b".plt"]);
            }
            let targets = targets(file, &stubs);
            for (place, slot) in stubs {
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
        self.entries.push(Entry {
            start: base.saturating_add(place.start),
            end: base.saturating_add(place.end),
            name: self.names.len(),
            kind: SymbolKind::Stub,
            binding: Binding::Global,
        });
        name.iter().for_each(|part| self.names.extend_from_slice(part));
        self.names.push(0);
    }
}

/// What starts at some word of a table.
enum Found {
    /// An entry of this many words, and its slot.
    Stub(usize, u64),
    /// This many words of something else.
    Other(usize),
}

/// Reads a table of 32-bit instructions. `read` gets an offset and the words from there on.
fn scan(code: &[u8], read: impl Fn(u64, &[u32]) -> Found) -> Vec<Stub> {
    let words = Vec::from_iter(code.as_chunks().0.iter().copied().map(u32::from_le_bytes));
    let (mut stubs, mut next) = (Vec::new(), 0);
    while next < words.len() {
        let offset = 4 * next as u64;
        next += match read(offset, &words[next..]) {
            Found::Stub(len, slot) => {
                stubs.push((offset..offset + 4 * len as u64, slot));
                len
            }
            Found::Other(len) => len,
        };
    }
    stubs
}

/// An entry is `[bti c] adrp x16; ldr x17, [x16, #N]; ...; br x17`, and then padding.
fn a64_stub(address: u64, words: &[u32]) -> Found {
    const BTI_C: u32 = 0xd503_245f;
    const BR_X17: u32 = 0xd61f_0220;
    const NOP: u32 = 0xd503_201f;
    /// `stp x16, x30, [sp, #-16]!`, after which the table's header looks like an entry.
    const PUSH: u32 = 0xa9bf_7bf0;
    /// The most words from the `adrp` to the `br`, with pointer authentication.
    const LONGEST: usize = 5;
    let lead = usize::from(words[0] == BTI_C);
    match words[lead..] {
        [PUSH, ..] => Found::Other(lead + 2),
        [adrp, ldr, ..]
            if adrp & 0x9f00_001f == 0x9000_0010
                && ldr & 0xffc0_03ff == 0xf940_0211
                && let Some(br) =
                    words[lead..].iter().take(LONGEST).position(|&it| it == BR_X17) =>
        {
            let pages = (adrp >> 5 << 2 | adrp >> 29 & 3) & 0x1f_ffff;
            let page = address.wrapping_add(4 * lead as u64) & !0xfff;
            let page = page.wrapping_add_signed(i64::from(pages) << 43 >> 31);
            let end = lead + br + 1;
            let padding = words[end..].iter().take_while(|&&it| it == NOP).count();
            Found::Stub(end + padding, page + u64::from(ldr >> 10 & 0xfff) * 8)
        }
        _ => Found::Other(1),
    }
}

/// An entry works out its slot in `ip`, from immediates or from a literal, and loads `pc` from it.
fn a32_stub(address: u64, words: &[u32]) -> Found {
    const LDR_IP_LITERAL: u32 = 0xe59f_c004;
    const ADD_IP_PC: u32 = 0xe28f_c000;
    const ADD_IP_IP: u32 = 0xe28c_c000;
    const LDR_PC_IP: u32 = 0xe5bc_f000;
    const THUMB_BX_PC: u16 = 0x4778;
    let lead = usize::from(words[0] as u16 == THUMB_BX_PC);
    // `pc` reads as the address of the instruction after next.
    let pc = (address as u32).wrapping_add(4 * lead as u32 + 8);
    let (len, slot) = match words[lead..] {
        [LDR_IP_LITERAL, _, _, literal, ..] => (4, pc.wrapping_add(4).wrapping_add(literal)),
        [first, ref rest @ ..] if first & !0xfff == ADD_IP_PC => {
            let adds = rest.iter().take_while(|&&it| it & !0xfff == ADD_IP_IP).take(2).count();
            let Some(load) = rest.get(adds).filter(|&&it| it & !0xfff == LDR_PC_IP) else {
                return Found::Other(1);
            };
            let immediates = words[lead..][..=adds].iter();
            let immediates = immediates.map(|add| (add & 0xff).rotate_right(2 * (add >> 8 & 15)));
            (adds + 2, immediates.fold(pc.wrapping_add(load & 0xfff), u32::wrapping_add))
        }
        _ => return Found::Other(1),
    };
    Found::Stub(lead + len, slot.into())
}

/// An entry is `[endbr64] [mov $N, %r11d] [bnd] jmp *SLOT(%rip)`, in 8 or 16 bytes.
fn x86_stubs(base: u64, code: &[u8]) -> Vec<Stub> {
    let jump_at = |start: usize| {
        let rest = code[start..].strip_prefix(&[0xf3, 0x0f, 0x1e, 0xfa]).unwrap_or(&code[start..]);
        let rest = if rest.starts_with(&[0x41, 0xbb]) { rest.get(6..)? } else { rest };
        let rest = rest.strip_prefix(&[0xf2]).unwrap_or(rest).strip_prefix(&[0xff, 0x25])?;
        let (distance, after) = rest.split_first_chunk()?;
        let next = base.wrapping_add((code.len() - after.len()) as u64);
        let size = if after.starts_with(&[0x66, 0x90]) { 8 } else { 16 };
        let slot = next.wrapping_add_signed(i32::from_le_bytes(*distance).into());
        Some((start as u64..start as u64 + size, slot))
    };
    (0..code.len()).step_by(8).filter_map(jump_at).collect()
}

/// For other instruction sets: an entry of 16 bytes for each slot, at the end of the table.
fn in_order_of_slots<Elf: FileHeader>(file: &ElfFile<'_, Elf>, len: u64) -> Vec<Stub> {
    let mut slots =
        Vec::from_iter(relocations(file, [".rela.plt", ".rel.plt"]).map(|(slot, _)| slot));
    slots.sort_unstable();
    let first = len.checked_sub(16 * slots.len() as u64).unwrap_or(len);
    (first..len).step_by(16).map(|start| start..start + 16).zip(slots).collect()
}

/// The name of the symbol that each stub's slot is bound to, or an empty one.
fn targets<'a, Elf: FileHeader>(
    file: &ElfFile<'a, Elf>,
    stubs: &[Stub],
) -> FxHashMap<u64, &'a [u8]> {
    let mut symbols: FxHashMap<_, _> = stubs.iter().map(|&(_, slot)| (slot, None)).collect();
    // The second pair can have millions of relocations, and is seldom needed.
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

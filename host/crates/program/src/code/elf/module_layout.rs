//! Where the arm64 kernel puts the code of a module that it loads.
//!
//! The sections that stay loaded follow each other in the order of the file. Among them is `.plt`,
//! which the kernel makes as large as the module's branches could need.

use object::{
    Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SectionIndex,
    SectionKind, SymbolIndex, elf,
};

use crate::code::LoadSegment;
use crate::isa::a64::{INSTRUCTION_SIZE, erratum_843419, veneer};

pub(crate) const PLT: &str = ".plt";
const FTRACE_TRAMPOLINE: &str = ".text.ftrace_trampoline";
/// The most code that a module may have.
const MAX_TEXT: u64 = 1 << 28;
const CACHE_LINE: u64 = 64;

/// A relocation in a module's code.
#[derive(Clone, Copy)]
pub(crate) struct RelocationSite {
    pub offset: u64,
    pub kind: RelocatedInstruction,
    pub symbol: SymbolIndex,
    pub addend: i64,
    /// Whether it is a `B` or `BL` out of its section, which may need a veneer.
    pub may_be_far: bool,
}

/// The instruction at a [`RelocationSite`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RelocatedInstruction {
    Jump,
    Call,
    Conditional,
    TestBit,
    Adrp,
    Other,
}

impl RelocationSite {
    fn key(&self) -> (RelocatedInstruction, usize, i64) {
        (self.kind, self.symbol.0, self.addend)
    }
}

/// Gives an offset to each section of code that stays loaded. `has_843419` says whether the kernel
/// works around that erratum of the Cortex-A53.
pub(crate) fn lay_out(
    file: &object::File<'_>,
    has_843419: bool,
) -> Vec<(SectionIndex, LoadSegment)> {
    let vermagic = info(file, "vermagic");
    let can_unload = vermagic.is_none_or(|magic| magic.contains("mod_unload"));
    let mut veneers = 0;
    let mut sections = Vec::new();
    for section in file.sections() {
        let name = section.name().unwrap_or_default();
        let mut align = section.align().max(1);
        if name.starts_with(".init") {
            continue;
        } else if section.kind() == SectionKind::Text {
            let sites = sites(file, &section);
            veneers += veneers_reserved(&sites, has_843419);
            let safe = safe_alignments(&sites).flatten().filter(|_| has_843419);
            align = safe.fold(align, u64::max);
        } else if name != PLT && name != FTRACE_TRAMPOLINE {
            continue;
        }
        if can_unload || !name.starts_with(".exit") {
            sections.push((name, section, align));
        }
    }

    let mut end = 0_u64;
    let place = |(name, section, align): (&str, object::Section<'_, '_>, u64)| {
        let (memory_size, align, (offset, file_size)) = match name {
            PLT => ((veneers + 1) * veneer::SIZE, CACHE_LINE, (0, 0)),
            FTRACE_TRAMPOLINE => {
                (ftrace_veneers(vermagic) * veneer::SIZE, INSTRUCTION_SIZE, (0, 0))
            }
            _ => (section.size(), align, section.file_range()?),
        };
        let address = end.checked_next_multiple_of(align)?;
        end = address.checked_add(memory_size).filter(|&end| end <= MAX_TEXT)?;
        let segment = LoadSegment { address, memory_size, offset, file_size, executable: true };
        Some((section.index(), segment))
    };
    sections.into_iter().map_while(place).collect()
}

/// The value of `key` in the module's `.modinfo`.
pub(crate) fn info<'data>(file: &object::File<'data>, key: &str) -> Option<&'data str> {
    let mut entries = file.section_by_name(".modinfo")?.data().ok()?.split(|&byte| byte == 0);
    entries.find_map(|entry| str::from_utf8(entry).ok()?.strip_prefix(key)?.strip_prefix('='))
}

/// The relocations of `section`, in the order that the kernel applies them, which is also the
/// order of their veneers.
pub(crate) fn sites(
    file: &object::File<'_>,
    section: &object::Section<'_, '_>,
) -> Vec<RelocationSite> {
    let site = |(offset, relocation): (u64, object::Relocation)| {
        let symbol = match relocation.target() {
            RelocationTarget::Symbol(index) => index,
            _ => SymbolIndex(0),
        };
        let kind = kind(relocation.flags());
        let home = || file.symbol_by_index(symbol).ok()?.section_index();
        let may_be_far = kind <= RelocatedInstruction::Call && home() != Some(section.index());
        RelocationSite { offset, kind, symbol, addend: relocation.addend(), may_be_far }
    };
    let mut sites: Vec<_> = section.relocations().map(site).collect();
    // The kernel gathers the far branches at the front, working inwards from both ends, and sorts
    // them. It leaves out the site where the ends meet, which can cost one more veneer.
    let (mut front, mut back) = (0, sites.len().saturating_sub(1));
    while front < back {
        match (sites[front].may_be_far, sites[back].may_be_far) {
            (true, _) => front += 1,
            (false, true) => sites.swap(front, back),
            (false, false) => back -= 1,
        }
    }
    sites[..front].sort_by_key(RelocationSite::key);
    sites
}

fn kind(flags: RelocationFlags) -> RelocatedInstruction {
    let RelocationFlags::Elf { r_type } = flags else { return RelocatedInstruction::Other };
    match r_type {
        elf::R_AARCH64_JUMP26 => RelocatedInstruction::Jump,
        elf::R_AARCH64_CALL26 => RelocatedInstruction::Call,
        elf::R_AARCH64_CONDBR19 => RelocatedInstruction::Conditional,
        elf::R_AARCH64_TSTBR14 => RelocatedInstruction::TestBit,
        elf::R_AARCH64_ADR_PREL_PG_HI21 | elf::R_AARCH64_ADR_PREL_PG_HI21_NC => {
            RelocatedInstruction::Adrp
        }
        _ => RelocatedInstruction::Other,
    }
}

/// How many slots of `.plt` the kernel sets aside for one section.
fn veneers_reserved(sites: &[RelocationSite], has_843419: bool) -> u64 {
    let needs_slot = |&(index, site): &(usize, &RelocationSite)| {
        let repeats = index > 0 && site.addend == 0 && sites[index - 1].key() == site.key();
        site.may_be_far && !repeats
    };
    let branches = sites.iter().enumerate().filter(needs_slot).count() as u64;
    if !has_843419 {
        return branches;
    }
    let adrps = safe_alignments(sites).filter(Option::is_none).count() as u64;
    erratum_843419::slots_for(branches + adrps)
}

/// For each `ADRP`, the alignment of its section that avoids the erratum, if any does.
fn safe_alignments(sites: &[RelocationSite]) -> impl Iterator<Item = Option<u64>> {
    let adrps = sites.iter().filter(|site| site.kind == RelocatedInstruction::Adrp);
    adrps.map(|site| erratum_843419::safe_alignment(site.offset))
}

/// How many veneers ftrace needs. Linux 6.2 dropped one of its two entry points.
fn ftrace_veneers(vermagic: Option<&str>) -> u64 {
    let numbers = vermagic.into_iter().flat_map(|magic| magic.split(['.', '-', ' ']));
    if numbers.map_while(|number| number.parse::<u32>().ok()).lt([6, 2]) { 2 } else { 1 }
}

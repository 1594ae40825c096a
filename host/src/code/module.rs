//! Kernel modules: relocatable files, which the kernel lays out and links as it loads them.

use std::borrow::Cow;

use object::{
    Object, ObjectKind, ObjectSection, ObjectSymbol, Relocation, RelocationFlags, RelocationKind,
    RelocationTarget, SectionIndex, SectionKind, SymbolSection, elf,
};
use rustc_hash::FxHashMap;

use super::{Image, Segment};

/// The most code that a module may have.
const MAX_TEXT: u64 = 1 << 28;
/// Where debug information puts the sections that have no known place.
const NOWHERE: u64 = 1 << 31;

/// The symbols that a module needs from the kernel, and their addresses where they are known.
pub(crate) type Imports<'a> = FxHashMap<&'a [u8], Option<u64>>;

/// Places the code that stays loaded: `.text` at 0, and later sections after it. The kernel sizes
/// `.plt` as it loads the module, so what comes after that has no known place.
pub(super) fn lay_out(file: &object::File<'_>) -> Vec<(SectionIndex, Segment)> {
    let name = |section: &object::Section<'_, '_>| section.name().unwrap_or_default().to_owned();
    let code = file
        .sections()
        .skip_while(|section| name(section) != ".text")
        .take_while(|section| name(section) != ".plt")
        .filter(|section| {
            section.kind() == SectionKind::Text && !name(section).starts_with(".init")
        });
    let mut end = 0_u64;
    code.map_while(|section| {
        let (size, align) = (section.size(), section.align().max(1));
        let address = end.checked_next_multiple_of(align)?;
        end = address.checked_add(size).filter(|&end| end <= MAX_TEXT)?;
        let (offset, file_size) = section.file_range()?;
        let segment = Segment { address, memory_size: size, offset, file_size, executable: true };
        Some((section.index(), segment))
    })
    .collect()
}

/// The code of an AArch64 module loaded at `base`, with its branches linked. A branch whose target
/// is unknown, or so far that it goes through a stub, becomes zeros: no decoder follows those.
pub(crate) fn link(image: &Image, base: u64, resolve: impl FnOnce(&mut Imports<'_>)) -> Vec<u8> {
    let Some(file) = image.elf() else { return Vec::new() };
    let undefined = file.symbols().filter(ObjectSymbol::is_undefined);
    let mut imports =
        undefined.filter_map(|symbol| Some((symbol.name_bytes().ok()?, None))).collect();
    resolve(&mut imports);
    let target = |relocation: &Relocation| {
        let symbol = symbol_of(&file, relocation)?;
        let address = match symbol.section() {
            SymbolSection::Section(index) => {
                base.wrapping_add(image.section_address(index)?).wrapping_add(symbol.address())
            }
            _ => (*imports.get(symbol.name_bytes().ok()?)?)?,
        };
        Some(address.wrapping_add_signed(relocation.addend()))
    };

    let mut text = Vec::new();
    for section in file.sections() {
        let Some(address) = image.section_address(section.index()) else { continue };
        text.resize(address as usize, 0);
        text.extend_from_slice(section.data().unwrap_or_default());
        for (offset, relocation) in section.relocations() {
            let Some(field) = branch_field(&relocation) else { continue };
            let place = address.saturating_add(offset);
            if let Some(word) = text.get_mut(place as usize..).and_then(<[u8]>::first_chunk_mut) {
                let distance =
                    target(&relocation).map(|to| to.wrapping_sub(base.wrapping_add(place)));
                let linked = distance.and_then(|by| field.fill(u32::from_le_bytes(*word), by));
                *word = linked.unwrap_or(0).to_le_bytes();
            }
        }
    }
    text
}

/// The bits of a branch that hold its distance, in words.
struct BranchField {
    shift: u32,
    width: u32,
}

fn branch_field(relocation: &Relocation) -> Option<BranchField> {
    let RelocationFlags::Elf { r_type } = relocation.flags() else { return None };
    match r_type {
        elf::R_AARCH64_CALL26 | elf::R_AARCH64_JUMP26 => Some(BranchField { shift: 0, width: 26 }),
        elf::R_AARCH64_CONDBR19 => Some(BranchField { shift: 5, width: 19 }),
        elf::R_AARCH64_TSTBR14 => Some(BranchField { shift: 5, width: 14 }),
        _ => None,
    }
}

impl BranchField {
    fn fill(&self, instruction: u32, distance: u64) -> Option<u32> {
        let (words, reach) = (distance.cast_signed() >> 2, 1 << (self.width - 1));
        let mask = ((1 << self.width) - 1) << self.shift;
        (-reach..reach)
            .contains(&words)
            .then(|| instruction & !mask | (words as u32) << self.shift & mask)
    }
}

/// A module's debug sections refer to each other, and to its code, through relocations.
pub(super) fn relocate_debug_section<'a>(
    image: &Image,
    file: &object::File<'_>,
    section: &object::Section<'_, '_>,
    mut data: Cow<'a, [u8]>,
) -> Cow<'a, [u8]> {
    if image.kind() != ObjectKind::Relocatable {
        return data;
    }
    let mut apply = |offset: u64, relocation: Relocation| {
        let symbol = symbol_of(file, &relocation)?;
        let target = file.section_by_index(symbol.section_index()?).ok()?;
        let is_debug = target.name().is_ok_and(|name| name.starts_with(".debug"));
        let base =
            if is_debug { 0 } else { image.section_address(target.index()).unwrap_or(NOWHERE) };
        let value = base.wrapping_add(symbol.address()).wrapping_add_signed(relocation.addend());
        let size = usize::from(relocation.size() / 8);
        let field = data.to_mut().get_mut(offset as usize..)?.get_mut(..size)?;
        field.copy_from_slice(value.to_le_bytes().get(..size)?);
        Some(())
    };
    for (offset, relocation) in section.relocations() {
        if relocation.kind() == RelocationKind::Absolute {
            apply(offset, relocation);
        }
    }
    data
}

fn symbol_of<'data, 'file>(
    file: &'file object::File<'data>,
    relocation: &Relocation,
) -> Option<object::Symbol<'data, 'file>> {
    let RelocationTarget::Symbol(index) = relocation.target() else { return None };
    file.symbol_by_index(index).ok()
}

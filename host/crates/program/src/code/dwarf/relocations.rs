//! Applies the relocations of a kernel module's DWARF.

use std::borrow::Cow;

use object::{
    Object, ObjectKind, ObjectSection, ObjectSymbol, Relocation, RelocationKind, RelocationTarget,
};

use crate::code::ObjectFile;

/// The address given to sections whose load address is unknown. It is beyond any module's code.
const NOWHERE: u64 = 1 << 31;

/// A module's debug sections refer to each other, and to its code, through relocations.
pub(super) fn relocate_debug_section<'a>(
    image: &ObjectFile,
    file: &object::File<'_>,
    section: &object::Section<'_, '_>,
    mut data: Cow<'a, [u8]>,
) -> Cow<'a, [u8]> {
    if image.kind() != ObjectKind::Relocatable {
        return data;
    }
    let mut apply = |offset: u64, relocation: Relocation| {
        let RelocationTarget::Symbol(index) = relocation.target() else { return None };
        let symbol = file.symbol_by_index(index).ok()?;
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

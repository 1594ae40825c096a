//! Kernel modules: relocatable files, which the kernel links as it loads them.

use std::borrow::Cow;

use object::{
    Object, ObjectKind, ObjectSection, ObjectSymbol, Relocation, RelocationKind, RelocationTarget,
};
use rustc_hash::FxHashMap;

use super::Image;
use super::module_layout::{self, Kind, PLT, Site};
use crate::isa::a64::{self, erratum_843419, veneer};

/// Where debug information puts the sections that have no known place.
const NOWHERE: u64 = 1 << 31;

/// The symbols that a module needs from the kernel, and their addresses where they are known.
pub(crate) type Imports<'a> = FxHashMap<&'a [u8], Option<u64>>;

/// The code of an AArch64 module loaded at `base`, with its branches linked and its veneers made.
/// A branch whose target or veneer is unknown becomes zeros, which no decoder follows.
///
/// `resolve` also gets the names of the modules that this one depends on.
pub(crate) fn link(
    image: &Image,
    base: u64,
    resolve: impl FnOnce(&mut Imports<'_>, &[&str]),
) -> Vec<u8> {
    let Some(file) = image.elf() else { return Vec::new() };
    let undefined = file.symbols().filter(ObjectSymbol::is_undefined);
    let mut imports =
        undefined.filter_map(|symbol| Some((symbol.name_bytes().ok()?, None))).collect();
    let depends = module_layout::info(&file, "depends").unwrap_or_default();
    resolve(&mut imports, &Vec::from_iter(depends.split_terminator(',')));
    let target = |site: &Site| {
        let symbol = file.symbol_by_index(site.symbol).ok()?;
        let address = match symbol.section_index() {
            Some(index) => {
                base.wrapping_add(image.section_address(index)?).wrapping_add(symbol.address())
            }
            None => (*imports.get(symbol.name_bytes().ok()?)?)?,
        };
        Some(address.wrapping_add_signed(site.addend))
    };

    let mut linker = Linker {
        text: Vec::new(),
        base,
        next_slot: file.section_by_name(PLT).and_then(|plt| image.section_address(plt.index())),
        last_veneer: None,
        has_843419: image.has_erratum_843419(),
    };
    for (segment, (_, bytes)) in image.segments().iter().zip(image.loaded()) {
        linker.text.resize(segment.address as usize, 0);
        linker.text.extend_from_slice(bytes);
        linker.text.resize((segment.address + segment.memory_size) as usize, 0);
    }
    for section in file.sections() {
        let Some(address) = image.section_address(section.index()) else { continue };
        for site in module_layout::sites(&file, &section) {
            linker.apply(address.saturating_add(site.offset), &site, || target(&site));
        }
    }
    linker.text
}

/// Places here are offsets in `text`.
struct Linker {
    text: Vec<u8>,
    base: u64,
    /// The next free place in `.plt`. It is unknown once a site may or may not have taken one.
    next_slot: Option<u64>,
    /// The target and the place of the newest veneer, which is the only one that gets reused.
    last_veneer: Option<(u64, u64)>,
    has_843419: bool,
}

impl Linker {
    fn apply(&mut self, place: u64, site: &Site, target: impl FnOnce() -> Option<u64>) {
        let Some(&mut word) = a64::word_mut(&mut self.text, place) else { return };
        match site.kind {
            Kind::Jump | Kind::Call | Kind::Conditional | Kind::TestBit => {}
            // The kernel makes this an ADR or a branch to a veneer, by how far the data is.
            Kind::Adrp if self.is_unsafe_for_adrp(place) => return self.give_up(place, true),
            Kind::Adrp | Kind::Other => return,
        }
        let Some(target) = target() else { return self.give_up(place, site.may_be_far) };
        let branch_to =
            |to: u64| a64::with_distance(u32::from_le_bytes(word), to.wrapping_sub(place));
        let linked = branch_to(target.wrapping_sub(self.base))
            .or_else(|| branch_to(site.may_be_far.then(|| self.veneer_to(target))??));
        self.set(place, linked.unwrap_or(a64::NO_CODE));
    }

    fn give_up(&mut self, place: u64, may_take_slot: bool) {
        self.set(place, a64::NO_CODE);
        if may_take_slot {
            (self.next_slot, self.last_veneer) = (None, None);
        }
    }

    fn veneer_to(&mut self, target: u64) -> Option<u64> {
        if let Some((_, place)) = self.last_veneer.filter(|&(last, _)| last == target) {
            return Some(place);
        }
        let slot = self.next_slot?;
        let place = if self.is_unsafe_for_adrp(slot) { slot + veneer::SIZE } else { slot };
        for (address, word) in veneer::encode(self.base.wrapping_add(place), target) {
            self.set(address.wrapping_sub(self.base), word);
        }
        (self.next_slot, self.last_veneer) = (Some(place + veneer::SIZE), Some((target, place)));
        Some(place)
    }

    fn is_unsafe_for_adrp(&self, place: u64) -> bool {
        self.has_843419 && erratum_843419::is_unsafe_for_adrp(self.base.wrapping_add(place))
    }

    fn set(&mut self, place: u64, value: u32) {
        if let Some(word) = a64::word_mut(&mut self.text, place) {
            *word = value.to_le_bytes();
        }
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

//! Kernel modules: relocatable files, which the kernel links as it loads them.

use object::{Object, ObjectSection, ObjectSymbol};

use crate::code::elf::module_layout::{self, PLT, RelocatedInstruction, RelocationSite};
use crate::code::{Imports, ObjectFile};
use crate::isa::a64::{self, erratum_843419, veneer};

/// The code of an AArch64 module loaded at `base`, with its branches linked and its veneers made.
/// A branch whose target or veneer is unknown becomes zeros, which no decoder follows.
///
/// `resolve` also gets the names of the modules that this one depends on.
pub(crate) fn link(
    image: &ObjectFile,
    base: u64,
    resolve: impl FnOnce(&mut Imports<'_>, &[&str]),
) -> Vec<u8> {
    let Some(file) = image.elf() else { return Vec::new() };
    let undefined = file.symbols().filter(ObjectSymbol::is_undefined);
    let mut imports =
        undefined.filter_map(|symbol| Some((symbol.name_bytes().ok()?, None))).collect();
    let depends = module_layout::info(&file, "depends").unwrap_or_default();
    resolve(&mut imports, &Vec::from_iter(depends.split_terminator(',')));
    let target = |site: &RelocationSite| {
        let symbol = file.symbol_by_index(site.symbol).ok()?;
        let address = match symbol.section_index() {
            Some(index) => {
                base.wrapping_add(image.section_address(index)?).wrapping_add(symbol.address())
            }
            None => (*imports.get(symbol.name_bytes().ok()?)?)?,
        };
        Some(address.wrapping_add_signed(site.addend))
    };

    let mut linker = ModuleLinker {
        text: Vec::new(),
        base,
        next_slot: file.section_by_name(PLT).and_then(|plt| image.section_address(plt.index())),
        last_veneer: None,
        has_843419: image.has_843419,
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

/// Applies a module's branch relocations as the kernel does. A `place` is an offset in `text`.
struct ModuleLinker {
    text: Vec<u8>,
    base: u64,
    /// The next free slot of `.plt`. It is unknown after a relocation that may or may not have used
    /// one.
    next_slot: Option<u64>,
    /// The target and the place of the newest veneer, which is the only one that gets reused.
    last_veneer: Option<(u64, u64)>,
    has_843419: bool,
}

impl ModuleLinker {
    fn apply(&mut self, place: u64, site: &RelocationSite, target: impl FnOnce() -> Option<u64>) {
        let Some(&mut word) = a64::word_mut(&mut self.text, place) else { return };
        match site.kind {
            RelocatedInstruction::Jump
            | RelocatedInstruction::Call
            | RelocatedInstruction::Conditional
            | RelocatedInstruction::TestBit => {}
            // The kernel replaces this with an ADR or with a branch to a veneer. Which one depends
            // on the address of the data, which is not known.
            RelocatedInstruction::Adrp if self.is_unsafe_for_adrp(place) => {
                return self.give_up(place, true);
            }
            RelocatedInstruction::Adrp | RelocatedInstruction::Other => return,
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

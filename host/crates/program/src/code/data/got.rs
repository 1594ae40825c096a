//! The global offset table, through which position-independent code finds its variables.

use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

use crate::code::ObjectFile;

#[derive(Default)]
pub(super) struct GlobalOffsets {
    /// The link address that each entry leads to, if that is in the same binary.
    targets: FxHashMap<u64, u64>,
}

impl GlobalOffsets {
    pub fn read(image: &ObjectFile) -> Option<Self> {
        let file = image.elf()?;
        let section = file.section_by_name(".got")?;
        let entries = section.data().ok()?.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it));
        let address = |index: u64| section.address().wrapping_add(index * size_of::<u64>() as u64);
        let mut targets = FxHashMap::from_iter((0..).map(address).zip(entries));
        for (address, relocation) in file.dynamic_relocations().into_iter().flatten() {
            let Some(target) = targets.get_mut(&address) else { continue };
            let base = match relocation.target() {
                RelocationTarget::Symbol(index) => {
                    let symbol = file.dynamic_symbol_table()?.symbol_by_index(index).ok();
                    symbol.filter(ObjectSymbol::is_definition).map(|it| it.address())
                }
                _ => Some(0),
            };
            *target = base.map_or(0, |base| base.wrapping_add_signed(relocation.addend()));
        }
        targets.retain(|_, target| *target != 0);
        Some(Self { targets })
    }

    pub fn target(&self, entry: u64) -> Option<u64> {
        self.targets.get(&entry).copied()
    }
}

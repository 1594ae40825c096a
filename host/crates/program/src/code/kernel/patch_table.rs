//! Reads the tables in which a kernel or module lists the places that it patches.

use object::{Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationTarget};
use rustc_hash::FxHashMap;

use crate::code::Image;

/// What an entry of a table points to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PatchTarget {
    Address(u64),
    /// In a module, a symbol that has no known address: its index, and an offset from it.
    Symbol(usize, i64),
}

impl PatchTarget {
    pub(crate) fn address(&self) -> Option<u64> {
        if let Self::Address(address) = *self { Some(address) } else { None }
    }
}

/// A table such as `.altinstructions`. Each pointer in it is an offset from its own address, or in
/// a module a relocation.
pub(crate) struct PatchTable<'f> {
    image: &'f Image,
    bias: u64,
    file: &'f object::File<'f>,
    address: u64,
    pub bytes: &'f [u8],
    relocations: FxHashMap<usize, (object::SymbolIndex, i64)>,
}

impl<'f> PatchTable<'f> {
    /// Finds a table. In a module it is the section called `name`, and in vmlinux it lies between
    /// the symbols `start` and `end`.
    pub fn find(
        image: &'f Image,
        bias: u64,
        file: &'f object::File<'f>,
        name: &str,
        start: &str,
        end: &str,
    ) -> Option<Self> {
        let (address, bytes, relocations) = match file.section_by_name(name) {
            Some(section) => {
                let relocations = section.relocations().filter_map(|(offset, relocation)| {
                    let RelocationTarget::Symbol(index) = relocation.target() else { return None };
                    Some((offset as usize, (index, relocation.addend())))
                });
                (section.address(), section.data().ok()?, relocations.collect())
            }
            None => {
                let (start, end) = (image.address_of(start)?, image.address_of(end)?);
                let bytes = image.bytes_at(start)?.get(..end.checked_sub(start)? as usize)?;
                (start, bytes, FxHashMap::default())
            }
        };
        Some(Self { image, bias, file, address, bytes, relocations })
    }

    pub fn entries(&self, size: usize) -> impl Iterator<Item = usize> + use<> {
        (0..self.bytes.len() / size).map(move |index| index * size)
    }

    /// What the pointer of `N` bytes at `offset` points to.
    pub fn target<const N: usize>(&self, offset: usize) -> Option<PatchTarget> {
        let Self { image, bias, .. } = *self;
        let (base, distance) = if image.kind() == ObjectKind::Relocatable {
            let &(index, addend) = self.relocations.get(&offset)?;
            let symbol = self.file.symbol_by_index(index).ok()?;
            let Some(start) = symbol.section_index().and_then(|it| image.section_address(it))
            else {
                return Some(PatchTarget::Symbol(index.0, addend));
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
        Some(PatchTarget::Address(base.wrapping_add_signed(distance).wrapping_add(bias)))
    }

    pub fn name_of(&self, target: &PatchTarget) -> Option<&str> {
        let Self { image, bias, .. } = *self;
        match *target {
            PatchTarget::Address(address) => {
                Some(image.symbol(address.wrapping_sub(bias))?.raw_name)
            }
            PatchTarget::Symbol(index, _) => {
                self.file.symbol_by_index(object::SymbolIndex(index)).ok()?.name().ok()
            }
        }
    }
}

//! The units that `-fdebug-types-section` gives to types, where they are not among a binary's own:
//! in split DWARF, and before DWARF 5 in a section of their own.

use std::iter::from_fn;
use std::sync::Arc;

use gimli::{Abbreviations, DebugTypeSignature, Section, UnitHeader, UnitType};
use rustc_hash::{FxHashMap, FxHashSet};

use super::sections::DwarfReader;

type Dwarf<'d> = gimli::Dwarf<DwarfReader<'d>>;

/// One unit for each signature, in the order that they were added.
#[derive(Default)]
pub(super) struct TypeUnits<'d> {
    pub units: Vec<(Arc<Dwarf<'d>>, gimli::Unit<DwarfReader<'d>>)>,
    signatures: FxHashSet<DebugTypeSignature>,
    /// By their address in memory. Thousands of units share a table that is far larger than each.
    abbreviations: FxHashMap<usize, Option<Arc<Abbreviations>>>,
}

impl<'d> TypeUnits<'d> {
    /// Adds the types of `dwarf` that are new. A damaged unit is left out.
    pub fn add_all(&mut self, dwarf: Dwarf<'d>) {
        let (mut new, mut old, dwarf) = (dwarf.units(), dwarf.type_units(), Arc::new(dwarf));
        for header in from_fn(|| new.next().ok()?).chain(from_fn(|| old.next().ok()?)) {
            self.add(&dwarf, header);
        }
    }

    fn add(&mut self, dwarf: &Arc<Dwarf<'d>>, header: UnitHeader<DwarfReader<'d>>) -> Option<()> {
        self.signatures.insert(defined_type(&header)?.0).then_some(())?;
        let table = dwarf.debug_abbrev.reader().get(header.debug_abbrev_offset().0..)?;
        let read = || dwarf.abbreviations(&header).ok();
        let table = self.abbreviations.entry(table.as_ptr().addr()).or_insert_with(read).clone()?;
        let unit = gimli::Unit::new_with_abbreviations(dwarf, header, table).ok()?;
        self.units.push((dwarf.clone(), gimli::Unit { line_program: None, ..unit }));
        Some(())
    }
}

/// The signature and the offset of the type that a unit is for, if it is for one.
pub(super) fn defined_type(
    header: &UnitHeader<DwarfReader<'_>>,
) -> Option<(DebugTypeSignature, gimli::UnitOffset)> {
    match header.type_() {
        UnitType::Type { type_signature, type_offset }
        | UnitType::SplitType { type_signature, type_offset } => {
            Some((type_signature, type_offset))
        }
        _ => None,
    }
}

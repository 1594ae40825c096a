//! What DWARF says about the data of one function: where its variables are, and what it calls.

use std::ops::Range;

use gimli::{AttributeValue, LocationLists, UnitOffset};
use rustc_hash::FxHashMap;

use super::location::{VariableLocation, location_list, locations};
use super::sections::DwarfReader;
use super::types::{DataType, TypeTable};
use super::units::{CompilationUnits, DebugEntry, DwarfUnit};

/// Where a variable is during a range of code.
pub(crate) struct VariableRange<'a> {
    /// An empty range stands for the moment before the instruction at its start.
    pub code: Range<u64>,
    pub data_type: DataType<'a>,
    pub location: VariableLocation,
    /// Whether the variable is there throughout its scope, and was not just spilled there.
    pub is_home: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Callee<'a> {
    pub result: Option<DataType<'a>>,
    pub returns: bool,
}

#[derive(Default)]
pub(crate) struct FunctionData<'a> {
    /// The function starts at the first of these.
    pub code: Vec<Range<u64>>,
    pub frame_base: Option<VariableLocation>,
    /// Those of inlined functions too.
    pub variables: Vec<VariableRange<'a>>,
    /// By return address.
    pub calls: FxHashMap<u64, Callee<'a>>,
    pub labels: Vec<u64>,
    pub is_from_gcc: bool,
}

pub(super) struct FunctionReader<'a, 'u, 'd> {
    pub types: &'a TypeTable,
    pub units: &'u CompilationUnits<'d>,
    pub lists: LocationLists<DwarfReader<'d>>,
    /// The lowest address that code can start at.
    pub lowest: u64,
}

impl<'a, 'u, 'd> FunctionReader<'a, 'u, 'd> {
    /// A damaged function is read as far as the damage.
    pub fn read(&self, unit: DwarfUnit<'u, 'd>, offset: UnitOffset) -> Option<FunctionData<'a>> {
        let mut entries = DebugEntry::at(unit, offset)?.with_descendants();
        let (_, own) = entries.next()?;
        let frame_base = own.value(gimli::DW_AT_frame_base).and_then(|it| it.exprloc_value());
        let producer = DebugEntry::root(unit)?.text(gimli::DW_AT_producer);
        let mut function = FunctionData {
            code: own.ranges(self.lowest),
            frame_base: frame_base.and_then(|it| locations(unit, it).pop()),
            is_from_gcc: producer
                .is_some_and(|it| it.starts_with("GNU ") && !it.starts_with("GNU AS")),
            ..FunctionData::default()
        };
        // The depth and the code of each scope that the entry is inside.
        let mut scopes = vec![(0, function.code.clone())];
        for (depth, entry) in entries {
            while scopes.pop_if(|(outer, _)| *outer >= depth).is_some() {}
            let scope = &scopes.last()?.1;
            match entry.tag() {
                gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine => {
                    scopes.push((depth, entry.ranges(self.lowest)));
                }
                // A nested function has a frame of its own.
                gimli::DW_TAG_subprogram => scopes.push((depth, Vec::new())),
                gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter => {
                    self.add_variable(entry, scope, &mut function.variables);
                }
                gimli::DW_TAG_call_site | gimli::DW_TAG_GNU_call_site => {
                    function.calls.extend(self.call(&entry));
                }
                gimli::DW_TAG_label => function.labels.extend(entry.address(gimli::DW_AT_low_pc)),
                _ => {}
            }
        }
        Some(function)
    }

    fn add_variable(
        &self,
        entry: DebugEntry<'u, 'd>,
        scope: &[Range<u64>],
        all: &mut Vec<VariableRange<'a>>,
    ) -> Option<()> {
        let (unit, attribute) = (entry.unit, entry.value(gimli::DW_AT_location)?);
        let data_type = self.types.type_of(self.units, entry)?;
        let mut add = |code: Range<u64>, expression, is_home| {
            let range =
                |location| VariableRange { code: code.clone(), data_type, location, is_home };
            all.extend(locations(unit, expression).into_iter().map(range));
        };
        match attribute {
            AttributeValue::Exprloc(own) => scope.iter().for_each(|it| add(it.clone(), own, true)),
            list => location_list(&self.lists, unit, list)?.for_each(|it| add(it.0, it.1, false)),
        }
        Some(())
    }

    /// The return address of a call, and what it calls. DWARF 5 renamed GCC's attributes.
    fn call(&self, site: &DebugEntry<'u, 'd>) -> Option<(u64, Callee<'a>)> {
        let address =
            site.address(gimli::DW_AT_call_return_pc).or(site.address(gimli::DW_AT_low_pc))?;
        let links = [gimli::DW_AT_call_origin, gimli::DW_AT_abstract_origin];
        let callee = links.into_iter().find_map(|link| self.units.follow(site, link))?;
        let returns = self
            .units
            .origins_of(callee.clone())
            .all(|it| it.value(gimli::DW_AT_noreturn).is_none());
        Some((address, Callee { result: self.types.type_of(self.units, callee), returns }))
    }
}

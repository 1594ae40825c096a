//! Finds global variables by address and types by name in all the units of a binary, and gives the
//! full names of types and functions.

use std::hash::BuildHasher;
use std::iter::{from_fn, repeat_with, successors};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use gimli::{AttributeValue, DwTag, UnitOffset};
use rustc_hash::FxBuildHasher;

use super::location::{LocationBase, VariableLocation, locations};
use super::units::{
    CompilationUnits, DebugEntry, DwarfUnit, EntryId, UnitsCell, function_name, linkage_name,
};
use crate::code::elf::demangle::demangle;

/// How many namespaces and types a name can be nested in.
const MAX_NESTING: usize = 32;
/// What can be inside those, besides a record.
const NESTED_TAGS: [DwTag; 4] = [
    gimli::DW_TAG_namespace,
    gimli::DW_TAG_enumeration_type,
    gimli::DW_TAG_typedef,
    gimli::DW_TAG_subprogram,
];

pub(super) fn is_record(tag: DwTag) -> bool {
    matches!(
        tag,
        gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type
    )
}

/// Whether `unit` is in C, where two units can mean different types by one name.
pub(super) fn is_in_c(unit: DwarfUnit<'_, '_>) -> bool {
    use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99};
    let root = DebugEntry::root(unit);
    matches!(
        root.and_then(|root| root.value(gimli::DW_AT_language)),
        Some(AttributeValue::Language(
            DW_LANG_C | DW_LANG_C89 | DW_LANG_C99 | DW_LANG_C11 | DW_LANG_C17
        ))
    )
}

/// What one pass over a unit finds.
#[derive(Default)]
struct UnitDeclarations {
    variables: Vec<(u64, UnitOffset)>,
    /// Each namespace, type or function that is inside another, with that other, in order of offset.
    nesting: Vec<(UnitOffset, UnitOffset)>,
    /// The records that other units may only declare, by a hash of their unqualified names.
    definitions: Vec<(u64, UnitOffset)>,
}

impl UnitDeclarations {
    fn add_all(&mut self, unit: DwarfUnit<'_, '_>) -> gimli::Result<()> {
        let has_namespaces = !is_in_c(unit);
        let mut enclosing: Vec<(isize, UnitOffset)> = Vec::new();
        let mut entries = unit.entries_raw(None)?;
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            entries.skip_attributes(abbreviation.attributes())?;
            let tag = abbreviation.tag();
            let form = |name| abbreviation.attributes().iter().find(|it| it.name() == name);
            if tag == gimli::DW_TAG_variable {
                let is_list =
                    |form| [gimli::DW_FORM_sec_offset, gimli::DW_FORM_loclistx].contains(&form);
                if form(gimli::DW_AT_location).is_some_and(|it| !is_list(it.form())) {
                    self.variables.extend(fixed_address(unit, offset).map(|at| (at, offset)));
                }
            } else if has_namespaces {
                while enclosing.pop_if(|(outer, _)| *outer >= depth).is_some() {}
                if is_record(tag) || NESTED_TAGS.contains(&tag) {
                    self.nesting.extend(enclosing.last().map(|&(_, outer)| (offset, outer)));
                    enclosing.push((depth, offset));
                }
                if is_record(tag) && form(gimli::DW_AT_byte_size).is_some() {
                    let name =
                        DebugEntry::at(unit, offset).and_then(|it| it.text(gimli::DW_AT_name));
                    self.definitions.extend(name.map(|it| (FxBuildHasher.hash_one(it), offset)));
                }
            }
        }
        Ok(())
    }
}

fn fixed_address(unit: DwarfUnit<'_, '_>, variable: UnitOffset) -> Option<u64> {
    let expression =
        DebugEntry::at(unit, variable)?.value(gimli::DW_AT_location)?.exprloc_value()?;
    match locations(unit, expression)[..] {
        // Linkers leave the variables that they discard at 0.
        [
            VariableLocation {
                base: LocationBase::Address(at @ 1..),
                offset,
                is_in_memory: true,
                piece: None,
            },
        ] => Some(at.wrapping_add_signed(offset)),
        _ => None,
    }
}

/// Entries by a number, in order of that number.
type EntryIndex = Vec<(u64, EntryId)>;

pub(super) struct Declarations {
    pub units: Arc<UnitsCell>,
    of_units: Vec<OnceLock<UnitDeclarations>>,
    /// The next unit that no thread has begun to read.
    unclaimed: AtomicUsize,
    variables: OnceLock<EntryIndex>,
    definitions: OnceLock<EntryIndex>,
}

impl Declarations {
    pub fn new(units: Arc<UnitsCell>) -> Self {
        let count = units.with(|units| units.count_all());
        let (unclaimed, variables, definitions) = Default::default();
        let of_units = repeat_with(OnceLock::new).take(count).collect();
        Self { units, of_units, unclaimed, variables, definitions }
    }

    /// The variables that start nearest at or below `address`, with their start.
    pub fn variables_before(&self, address: u64) -> &[(u64, EntryId)] {
        let all = self.index(&self.variables, |unit| &unit.variables);
        let started = &all[..all.partition_point(|&(start, _)| start <= address)];
        started.last().map_or(&[], |&(start, _)| with_key(started, start))
    }

    /// The definition of a record that `declaration` only names. Clang leaves each class to the
    /// unit that has its constructor or its virtual table.
    pub fn definition<'u, 'd>(
        &self,
        units: &'u CompilationUnits<'d>,
        declaration: &DebugEntry<'u, 'd>,
    ) -> Option<DebugEntry<'u, 'd>> {
        if let Some(in_type_unit) = units.follow(declaration, gimli::DW_AT_signature) {
            return Some(in_type_unit);
        }
        let name = declaration.text(gimli::DW_AT_name).filter(|_| !is_in_c(declaration.unit))?;
        let all = self.index(&self.definitions, |unit| &unit.definitions);
        let (alike, wanted) =
            (with_key(all, FxBuildHasher.hash_one(name)), self.full_name(units, declaration));
        alike
            .iter()
            .filter_map(|&(_, id)| units.entry(id))
            .find(|it| self.full_name(units, it) == wanted)
    }

    /// The name of a type, after those of the namespaces and types that it is in.
    pub fn full_name<'d>(
        &self,
        units: &CompilationUnits<'d>,
        entry: &DebugEntry<'_, 'd>,
    ) -> Option<String> {
        let mut name = entry.text(gimli::DW_AT_name)?;
        let outers =
            self.outers(units, entry).take_while(|it| it.tag() != gimli::DW_TAG_subprogram);
        // In a type unit, clang gives an outer type only its signature.
        let outers = outers.map(|it| units.follow(&it, gimli::DW_AT_signature).unwrap_or(it));
        for outer in outers.filter_map(|outer| outer.text(gimli::DW_AT_name)) {
            name = format!("{outer}::{name}");
        }
        Some(name)
    }

    /// The name of a function with these `origins`, which is its linkage name if it has one. GCC gives
    /// none to a C++ function that only its own unit can call. Their bare names are often alike, so
    /// these are spelled as a demangled symbol is, except that a lambda has no parameters.
    pub fn function_name<'d>(
        &self,
        units: &CompilationUnits<'d>,
        origins: &[DebugEntry<'_, 'd>],
    ) -> Option<String> {
        let (mut name, declaration) = (function_name(origins)?, origins.last()?);
        if linkage_name(origins).is_some() || declaration.value(gimli::DW_AT_external).is_some() {
            return Some(name);
        }
        for outer in self.outers(units, declaration) {
            let origins = Vec::from_iter(units.origins_of(outer.clone()));
            if let Some(function) = linkage_name(&origins).filter(|_| !is_record(outer.tag())) {
                return Some(format!("{}::{name}", demangle(&function)));
            }
            let own = origins.iter().find_map(|it| it.text(gimli::DW_AT_name));
            let own = own.unwrap_or_else(|| match outer.tag() {
                gimli::DW_TAG_namespace => "(anonymous namespace)".to_owned(),
                _ => format!("{{lambda#{}}}", self.lambda_number(units, &outer).unwrap_or(1)),
            });
            name = format!("{own}::{name}");
        }
        Some(name)
    }

    /// Counts from 1 in the order of the source, among the unnamed types of the same scope. Unlike a
    /// line, that stays the same when code elsewhere is edited.
    fn lambda_number<'d>(
        &self,
        units: &CompilationUnits<'d>,
        closure: &DebugEntry<'_, 'd>,
    ) -> Option<usize> {
        let (id, outer) = (units.id_of(closure), self.outers(units, closure).next()?);
        let (nesting, outer) = (&self.of_unit(id.unit).nesting, units.id_of(&outer).offset);
        let place = |it: &DebugEntry<'_, 'd>| {
            [gimli::DW_AT_decl_line, gimli::DW_AT_decl_column].map(|name| it.number(name))
        };
        let inside = nesting[nesting.partition_point(|pair| pair.0 <= outer)..].iter();
        let siblings = inside.take_while(|pair| pair.1 >= outer).filter(|pair| pair.1 == outer);
        let siblings = siblings.filter_map(|&(offset, _)| units.entry(EntryId { offset, ..id }));
        let unnamed =
            siblings.filter(|it| is_record(it.tag()) && it.value(gimli::DW_AT_name).is_none());
        Some(1 + unnamed.filter(|it| place(it) < place(closure)).count())
    }

    /// The namespaces, types and functions that `entry` is declared in, the innermost first.
    pub fn outers<'u, 'd>(
        &self,
        units: &'u CompilationUnits<'d>,
        entry: &DebugEntry<'_, 'd>,
    ) -> impl Iterator<Item = DebugEntry<'u, 'd>> {
        let outer = move |&id: &EntryId| {
            let own = units.entry(id).filter(|own| !is_in_c(own.unit))?;
            let id = units.origins_of(own).last().map_or(id, |it| units.id_of(&it));
            let nesting = &self.of_unit(id.unit).nesting;
            let place = nesting.binary_search_by_key(&id.offset, |pair| pair.0).ok()?;
            Some(EntryId { offset: nesting[place].1, ..id })
        };
        let ids = successors(Some(units.id_of(entry)), outer).skip(1).take(MAX_NESTING);
        ids.filter_map(|id| units.entry(id))
    }

    /// The first definition with this tag and name that is at the top level of a unit.
    pub fn find(&self, tag: DwTag, name: &str) -> Option<EntryId> {
        self.units.with(|units| {
            (0..self.of_units.len()).filter_map(|unit| units.get(unit)).find_map(|unit| {
                let root = DebugEntry::root(unit)?;
                let mut defined =
                    root.children().filter(|it| it.tag() == tag && !it.is_declaration());
                let found =
                    defined.find(|it| it.text(gimli::DW_AT_name).is_some_and(|it| it == name));
                Some(units.id_of(&found?))
            })
        })
    }

    /// A damaged unit is read as far as the damage.
    fn of_unit(&self, unit: usize) -> &UnitDeclarations {
        self.of_units[unit].get_or_init(|| {
            let mut found = UnitDeclarations::default();
            self.units.with(|units| units.get(unit).map(|unit| found.add_all(unit)));
            found
        })
    }

    fn index<'s>(
        &'s self,
        index: &'s OnceLock<EntryIndex>,
        part: fn(&UnitDeclarations) -> &[(u64, UnitOffset)],
    ) -> &'s [(u64, EntryId)] {
        // Each thread that needs the index reads some units, rather than wait while one reads all.
        let claim =
            || index.get().is_none().then(|| self.unclaimed.fetch_add(1, Ordering::Relaxed));
        from_fn(claim)
            .take_while(|&it| it < self.of_units.len())
            .for_each(|it| _ = self.of_unit(it));
        index.get_or_init(|| {
            let of_unit = |unit| {
                part(self.of_unit(unit))
                    .iter()
                    .map(move |&(key, offset)| (key, EntryId { unit, offset }))
            };
            let mut all = Vec::from_iter((0..self.of_units.len()).flat_map(of_unit));
            all.sort_unstable();
            all
        })
    }
}

fn with_key(index: &[(u64, EntryId)], key: u64) -> &[(u64, EntryId)] {
    let from = &index[index.partition_point(|it| it.0 < key)..];
    &from[..from.partition_point(|it| it.0 == key)]
}

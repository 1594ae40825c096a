//! Every line and every copy of a function that one compilation unit has code for.

use std::iter::successors;
use std::ops::Range;
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::info::DebugInfo;
use super::inlined::entry_address;
use super::lines::{file_path, shortened};
use super::scopes::ScopeTable;
use super::sections::DwarfReader;
use super::units::{CompilationUnits, DebugEntry, DwarfUnit};
use crate::code::ObjectFile;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SourceLine {
    /// An index into [`SourceMap::files`].
    pub file: usize,
    pub number: u32,
}

/// Tells a copy of a function from the others by its code alone. Several units describe a function
/// of which the linker kept one copy, and they all give it the same id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CopyId {
    start: u64,
    depth: usize,
}

/// One copy of a function, on its own or inlined.
pub struct FunctionScope {
    pub id: CopyId,
    /// The linkage name, if it has one.
    pub name: Option<String>,
    pub declared: Option<SourceLine>,
    pub entry: u64,
    pub ranges: Vec<Range<u64>>,
    /// The scope that it is inlined into, and the line there that calls it.
    pub parent: Option<CopyId>,
    pub called_from: Option<SourceLine>,
}

/// The line table and the functions of one unit, by link address.
#[derive(Default)]
pub struct SourceMap {
    /// A path may come more than once.
    pub files: Vec<PathBuf>,
    /// In order of address, each with the innermost function at its start.
    pub rows: Vec<(Range<u64>, SourceLine, Option<CopyId>)>,
    pub scopes: Vec<FunctionScope>,
}

impl SourceMap {
    /// Reads a unit of `info`, which is the DWARF of `image`.
    pub fn read(image: &ObjectFile, info: &DebugInfo, unit: usize) -> Self {
        info.units.with(|units| {
            // A unit of types, or one that dwz has split off, only borrows another's line table.
            let has_code = |own: &DwarfUnit<'_, '_>| {
                let tag = DebugEntry::root(*own).map(|root| root.tag());
                !matches!(tag, Some(gimli::DW_TAG_type_unit | gimli::DW_TAG_partial_unit))
            };
            let Some(own) = units.get(unit).filter(has_code) else { return Self::default() };
            let mut reader = SourceMapReader {
                image,
                info,
                units,
                files: Vec::new(),
                indexes: FxHashMap::default(),
            };
            let (table, mut rows) = (info.scopes(unit), Vec::new());
            for (addresses, row) in &info.lines(unit).rows.items {
                let is_code = reader.is_code(addresses.start);
                if let Some(line) =
                    is_code.then(|| reader.line(own, row.file.into(), row.line)).flatten()
                {
                    let copy = table.at(addresses.start).map(|scope| copy_id(table, scope));
                    rows.push((addresses.clone(), line, copy));
                }
            }
            let scopes =
                (0..table.scopes.len()).filter_map(|scope| reader.scope(unit, scope)).collect();
            Self { files: reader.files, rows, scopes }
        })
    }
}

fn copy_id(table: &ScopeTable, scope: usize) -> CopyId {
    let depth = successors(Some(scope), |&index| table.scopes[index].parent).count();
    CopyId { start: table.scopes[scope].ranges[0].start, depth }
}

struct SourceMapReader<'u, 'd> {
    image: &'u ObjectFile,
    info: &'u DebugInfo,
    units: &'u CompilationUnits<'d>,
    files: Vec<PathBuf>,
    /// The index in `files` of each file, by its unit and its number there.
    indexes: FxHashMap<(*const gimli::Unit<DwarfReader<'d>>, u64), Option<usize>>,
}

impl<'u, 'd> SourceMapReader<'u, 'd> {
    /// Some linkers leave the functions that they discard at an address without code.
    fn is_code(&self, address: u64) -> bool {
        self.image.segment_at(address).is_some_and(|segment| segment.executable)
    }

    fn scope(&mut self, unit: usize, index: usize) -> Option<FunctionScope> {
        let (table, declarations) = (self.info.scopes(unit), self.info.declarations());
        let scope = &table.scopes[index];
        let ranges =
            Vec::from_iter(scope.ranges.iter().filter(|it| self.is_code(it.start)).cloned());
        let mut origins = Vec::from_iter(self.units.origins(self.units.get(unit)?, scope.offset));
        let entry = entry_address(origins.first()?, &ranges)?;

        let name = declarations.function_name(self.units, &origins);
        // GCC gives a lambda no line, but its type has one.
        let is_declared = origins.iter().any(|it| it.value(gimli::DW_AT_decl_line).is_some());
        if let Some(lambda) = origins.last().filter(|_| !is_declared && scope.parent.is_some()) {
            let closure = declarations.outers(self.units, lambda).next();
            origins.extend(closure.filter(|it| it.value(gimli::DW_AT_name).is_none()));
        }
        let having = |name| origins.iter().find(|origin| origin.value(name).is_some());
        let mut line = |file, line| {
            let origin = having(file)?;
            self.line(origin.unit, origin.file(file)?, having(line)?.line(line)?)
        };
        let declared = line(gimli::DW_AT_decl_file, gimli::DW_AT_decl_line);
        let called_from = line(gimli::DW_AT_call_file, gimli::DW_AT_call_line);
        let (id, parent) = (copy_id(table, index), scope.parent.map(|it| copy_id(table, it)));
        Some(FunctionScope { id, name, declared, entry, ranges, parent, called_from })
    }

    /// `None` for line 0, which marks code that has no line of its own.
    fn line(&mut self, unit: DwarfUnit<'u, 'd>, file: u64, number: u32) -> Option<SourceLine> {
        let add = || {
            self.files.push(shortened(&file_path(unit, file)?));
            Some(self.files.len() - 1)
        };
        let file = (*self.indexes.entry((unit.unit, file)).or_insert_with(add))?;
        (number != 0).then_some(SourceLine { file, number })
    }
}

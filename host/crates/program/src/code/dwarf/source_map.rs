//! Every line and every copy of a function that one compilation unit has code for.

use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use rustc_hash::FxHashMap;

use super::info::DebugInfo;
use super::inlined::entry_address;
use super::lines::file_path;
use super::scopes::{ScopeEntry, ScopeId};
use super::sections::DwarfReader;
use super::units::{CompilationUnits, DwarfUnit, function_name};
use crate::code::ObjectFile;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SourceLine {
    /// An index into [`SourceMap::files`].
    pub file: usize,
    pub number: u32,
}

/// One copy of a function, on its own or inlined.
pub struct FunctionScope {
    /// The linkage name, if it has one.
    pub name: Option<String>,
    pub declared: Option<SourceLine>,
    pub entry: u64,
    pub ranges: Vec<Range<u64>>,
    /// The scope that it is inlined into, and the line there that calls it.
    pub parent: Option<ScopeId>,
    pub called_from: Option<SourceLine>,
}

/// The line table and the functions of one unit, by link address.
#[derive(Default)]
pub struct SourceMap {
    /// A path may come more than once.
    pub files: Vec<PathBuf>,
    /// In order of address, each with the innermost function at its start.
    pub rows: Vec<(Range<u64>, SourceLine, Option<ScopeId>)>,
    pub scopes: Vec<FunctionScope>,
}

impl SourceMap {
    /// Reads a unit of `info`, which is the DWARF of `image`.
    pub fn read(image: &ObjectFile, info: &DebugInfo, unit: usize) -> Self {
        info.units.with(|units| {
            let Some(own) = units.get(unit) else { return Self::default() };
            let mut reader =
                SourceMapReader { image, units, files: Vec::new(), indexes: FxHashMap::default() };
            let mut rows = Vec::new();
            for (addresses, row) in &info.lines(unit).rows.items {
                let is_code = reader.is_code(addresses.start);
                if let Some(line) =
                    is_code.then(|| reader.line(own, row.file.into(), row.line)).flatten()
                {
                    rows.push((addresses.clone(), line, scope_at(info, unit, addresses.start)));
                }
            }
            let scopes = info.scopes(unit).scopes.iter();
            let scopes = scopes.filter_map(|scope| reader.scope(unit, scope)).collect();
            Self { files: reader.files, rows, scopes }
        })
    }
}

/// Several units describe a function of which the linker kept one copy. All use the last one's
/// scopes, so that the copy counts once.
fn scope_at(info: &DebugInfo, own: usize, address: u64) -> Option<ScopeId> {
    let scope = |unit| Some(ScopeId { unit, index: info.scopes(unit).at(address)? });
    let last = info.units_at(address).filter(|&unit| unit > own).max();
    last.and_then(scope).or_else(|| scope(own))
}

struct SourceMapReader<'u, 'd> {
    image: &'u ObjectFile,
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

    fn scope(&mut self, unit: usize, scope: &ScopeEntry) -> Option<FunctionScope> {
        let ranges =
            Vec::from_iter(scope.ranges.iter().filter(|it| self.is_code(it.start)).cloned());
        let origins = Vec::from_iter(self.units.origins(self.units.get(unit)?, scope.offset));
        let entry = entry_address(origins.first()?, &ranges)?;

        let having = |name| origins.iter().find(|origin| origin.value(name).is_some());
        let name = function_name(&origins);
        let mut line = |file, line| {
            let origin = having(file)?;
            self.line(origin.unit, origin.file(file)?, having(line)?.line(line)?)
        };
        let declared = line(gimli::DW_AT_decl_file, gimli::DW_AT_decl_line);
        let called_from = line(gimli::DW_AT_call_file, gimli::DW_AT_call_line);
        let parent = scope.parent.map(|index| ScopeId { unit, index });
        Some(FunctionScope { name, declared, entry, ranges, parent, called_from })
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

/// Without `.` and `..`, so that a header has one name whichever folder includes it.
fn shortened(path: &Path) -> PathBuf {
    let mut short = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir && short.file_name().is_some() {
            short.pop();
        } else {
            short.push(component);
        }
    }
    // Through a symbolic link, `..` leads elsewhere.
    match path.canonicalize() {
        Ok(real) if short.canonicalize().ok().as_ref() != Some(&real) => real,
        _ => short,
    }
}

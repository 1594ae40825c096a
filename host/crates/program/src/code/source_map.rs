//! Every line and every copy of a function that a binary has code for.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use addr2line::gimli::{self, AttributeValue, UnitRef};
use object::ObjectKind;
use rustc_hash::FxHashMap;

use super::Image;
use super::dwarf::{DwarfReader, file_path};

type Dwarf<'d> = gimli::Dwarf<DwarfReader<'d>>;
type DwarfUnit<'u, 'd> = UnitRef<'u, DwarfReader<'d>>;
type Die<'d> = gimli::DebuggingInformationEntry<DwarfReader<'d>>;

/// How many entries are followed from a copy of a function towards its declaration.
const MAX_ORIGINS: usize = 8;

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
    pub parent: Option<usize>,
    pub called_from: Option<SourceLine>,
}

/// The line table and the functions of a whole binary, by link address.
#[derive(Default)]
pub struct SourceMap {
    pub files: Vec<PathBuf>,
    /// In order of address.
    pub rows: Vec<(Range<u64>, SourceLine)>,
    pub scopes: Vec<FunctionScope>,
    /// The innermost scope from each address on.
    innermost: BTreeMap<u64, Option<usize>>,
}

impl SourceMap {
    /// Reads the DWARF of `image`. A damaged unit is read as far as the damage.
    pub fn read(image: &Image) -> Self {
        let Some(dwarf) = image.dwarf() else { return Self::default() };
        let (own, shared) = (CompilationUnits::of(&dwarf), dwarf.sup().map(CompilationUnits::of));
        let mut reader = SourceMapReader {
            image,
            own: &own,
            shared: shared.as_ref(),
            source: Self::default(),
            files: FxHashMap::default(),
            paths: FxHashMap::default(),
        };
        for unit in &own.units {
            reader.read_rows(unit.unit_ref(&dwarf));
            reader.read_scopes(unit.unit_ref(&dwarf));
        }
        reader.source.rows.sort_by_key(|(addresses, _)| addresses.start);
        reader.source
    }

    /// The index in `scopes` of the innermost function at `address`.
    pub fn scope_at(&self, address: u64) -> Option<usize> {
        *self.innermost.range(..=address).next_back()?.1
    }

    /// Adds a scope, which becomes the innermost one at all of its addresses.
    fn add(&mut self, scope: FunctionScope) -> usize {
        let id = self.scopes.len();
        for range in &scope.ranges {
            let after = self.scope_at(range.end);
            self.innermost.extract_if(range.clone(), |_, _| true).for_each(drop);
            self.innermost.extend([(range.start, Some(id)), (range.end, after)]);
        }
        self.scopes.push(scope);
        id
    }
}

/// The units of one file, in order.
struct CompilationUnits<'u, 'd> {
    dwarf: &'u Dwarf<'d>,
    units: Vec<gimli::Unit<DwarfReader<'d>>>,
}

impl<'u, 'd> CompilationUnits<'u, 'd> {
    fn of(dwarf: &'u Dwarf<'d>) -> Self {
        let mut headers = dwarf.units();
        let headers = std::iter::from_fn(|| headers.next().ok()?);
        Self { dwarf, units: headers.filter_map(|header| dwarf.unit(header).ok()).collect() }
    }

    fn entry(&self, offset: gimli::DebugInfoOffset) -> Option<(DwarfUnit<'_, 'd>, Die<'d>)> {
        let started = self.units.partition_point(|unit| unit.header.offset().0 <= offset.0);
        let unit = self.units[..started].last()?;
        let entry = unit.entry(offset.to_unit_offset(&unit.header)?).ok()?;
        Some((unit.unit_ref(self.dwarf), entry))
    }
}

struct SourceMapReader<'u, 'd> {
    image: &'u Image,
    own: &'u CompilationUnits<'u, 'd>,
    /// What `dwz` moved to another file.
    shared: Option<&'u CompilationUnits<'u, 'd>>,
    source: SourceMap,
    /// The index in [`SourceMap::files`] of each file, by its unit and number, and by its path.
    files: FxHashMap<(*const gimli::Unit<DwarfReader<'d>>, u64), Option<usize>>,
    paths: FxHashMap<PathBuf, usize>,
}

impl<'u, 'd> SourceMapReader<'u, 'd> {
    /// Linkers leave the functions that they discard at 0, or at another address without code.
    fn is_code(&self, address: u64) -> bool {
        (address != 0 || self.image.kind() == ObjectKind::Relocatable)
            && self.image.segment_at(address).is_some_and(|segment| segment.executable)
    }

    fn read_rows(&mut self, unit: DwarfUnit<'u, 'd>) {
        let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else {
            return;
        };
        // The last row of the sequence, and whether the sequence was kept.
        let mut open: Option<(gimli::LineRow, bool)> = None;
        while let Ok(Some((_, &row))) = rows.next_row() {
            if let Some((last, true)) = open.filter(|(last, _)| last.address() < row.address()) {
                let line = self.line(unit, Some(last.file_index()), last.line().map(u64::from));
                self.source.rows.extend(line.map(|line| (last.address()..row.address(), line)));
            }
            let kept = open.map_or_else(|| self.is_code(row.address()), |(_, kept)| kept);
            open = (!row.end_sequence()).then_some((row, kept));
        }
    }

    fn read_scopes(&mut self, unit: DwarfUnit<'u, 'd>) {
        // Each function that the entry is inside, with its depth. One without code has no scope.
        let mut enclosing: Vec<(isize, Option<usize>)> = Vec::new();
        let mut entries = unit.entries();
        while let Ok(Some(entry)) = entries.next_dfs() {
            while enclosing.pop_if(|(depth, _)| *depth >= entry.depth()).is_some() {}
            let scope = match (entry.tag(), enclosing.last()) {
                (gimli::DW_TAG_subprogram, _) => self.scope(unit, entry, None),
                (gimli::DW_TAG_inlined_subroutine, Some(&(_, Some(parent)))) => {
                    self.scope(unit, entry, Some(parent))
                }
                _ => continue,
            };
            enclosing.push((entry.depth(), scope.map(|scope| self.source.add(scope))));
        }
    }

    fn scope(
        &mut self,
        unit: DwarfUnit<'u, 'd>,
        entry: &Die<'d>,
        parent: Option<usize>,
    ) -> Option<FunctionScope> {
        let mut listed = unit.die_ranges(entry).ok()?;
        let ranges = std::iter::from_fn(|| listed.next().ok()?).map(|range| range.begin..range.end);
        let ranges: Vec<_> = ranges.filter(|it| !it.is_empty() && self.is_code(it.start)).collect();
        let stated =
            entry.attr_value(gimli::DW_AT_entry_pc).and_then(|it| unit.attr_address(it).ok()?);
        let stated = stated.filter(|address| ranges.iter().any(|range| range.contains(address)));
        let start = stated.unwrap_or(ranges.first()?.start);

        // A copy of a function inherits each attribute that it lacks from the entry that it refers
        // to.
        let origins = std::iter::successors(Some((unit, entry.clone())), |it| self.origin(it));
        let origins: Vec<_> = origins.take(MAX_ORIGINS).collect();
        let find = |name| origins.iter().find_map(|(unit, it)| Some((*unit, it.attr_value(name)?)));
        let names = [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name, gimli::DW_AT_name];
        let name = names.into_iter().find_map(find).and_then(|(unit, name)| text(unit, name));
        let mut line = |file, line| {
            let (unit, file) = find(file)?;
            let file = if let AttributeValue::FileIndex(file) = file { Some(file) } else { None };
            self.line(unit, file, find(line)?.1.udata_value())
        };
        let declared = line(gimli::DW_AT_decl_file, gimli::DW_AT_decl_line);
        let called_from = line(gimli::DW_AT_call_file, gimli::DW_AT_call_line);
        Some(FunctionScope { name, declared, entry: start, ranges, parent, called_from })
    }

    /// The entry that this one is a copy or the definition of.
    fn origin(
        &self,
        (unit, entry): &(DwarfUnit<'u, 'd>, Die<'d>),
    ) -> Option<(DwarfUnit<'u, 'd>, Die<'d>)> {
        let links = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification];
        let is_own = std::ptr::eq(unit.dwarf, self.own.dwarf);
        match links.into_iter().find_map(|link| entry.attr_value(link))? {
            AttributeValue::UnitRef(offset) => Some((*unit, unit.entry(offset).ok()?)),
            AttributeValue::DebugInfoRef(offset) if is_own => self.own.entry(offset),
            AttributeValue::DebugInfoRef(offset) | AttributeValue::DebugInfoRefSup(offset) => {
                self.shared?.entry(offset)
            }
            _ => None,
        }
    }

    /// SourceLine 0 marks code that has no line of its own.
    fn line(
        &mut self,
        unit: DwarfUnit<'u, 'd>,
        file: Option<u64>,
        number: Option<u64>,
    ) -> Option<SourceLine> {
        let (index, number) = (file?, number?.try_into().ok().filter(|&number| number != 0)?);
        let file = *self.files.entry((unit.unit, index)).or_insert_with(|| {
            Some(*self.paths.entry(path(unit, index)?).or_insert_with_key(|path| {
                self.source.files.push(path.clone());
                self.source.files.len() - 1
            }))
        });
        Some(SourceLine { file: file?, number })
    }
}

fn text<'d>(unit: DwarfUnit<'_, 'd>, value: AttributeValue<DwarfReader<'d>>) -> Option<String> {
    Some(unit.attr_string(value).ok()?.to_string_lossy().into_owned())
}

fn path(unit: DwarfUnit<'_, '_>, index: u64) -> Option<PathBuf> {
    Some(shortened(&file_path(unit, index)?))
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

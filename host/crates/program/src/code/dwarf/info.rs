//! Finds what a binary's DWARF says about an address.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use object::{Architecture, Object, ObjectSection, SectionKind};

use super::declarations::Declarations;
use super::lines::{CompiledFile, LineTable};
use super::range_index::RangeIndex;
use super::scopes::{ScopeEntry, ScopeId, ScopeTable};
use super::sections::DebugSections;
use super::split::SplitFiles;
use super::types::TypeTable;
use super::units::{CompilationUnits, DebugEntry, UnitsCell};
use super::variables::FunctionReader;
use crate::code::ObjectFile;
use crate::code::data::{DataAccess, DataAnalyser, DataOrigin, FunctionAccesses};
use crate::code::elf::demangle::demangle;

/// A place in the source. The line is 0 where the compiler gave none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SourceFrame {
    /// Demangled, like a symbol's name.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: u32,
}

/// The file and line of the innermost frame at an address, which are far quicker to find than
/// the frames.
#[derive(Clone, Copy, Debug)]
pub struct SourceRow<'a> {
    pub file: Option<&'a str>,
    pub line: u32,
    /// For how many bytes from that address on it holds.
    pub len: u64,
}

#[derive(Default)]
struct UnitTables {
    ranges: OnceLock<Vec<Range<u64>>>,
    lines: OnceLock<LineTable>,
    discriminated_lines: OnceLock<LineTable<u32>>,
    scopes: OnceLock<ScopeTable>,
    /// For each of the scopes, if it is a function that is not inlined.
    accesses: OnceLock<Vec<OnceLock<FunctionAccesses>>>,
}

/// The DWARF of a binary, by link address.
pub struct DebugInfo {
    pub(super) units: Arc<UnitsCell>,
    data: OnceLock<(TypeTable, DataAnalyser)>,
    tables: Vec<UnitTables>,
    /// The lowest address that code can start at.
    lowest: u64,
    units_by_address: OnceLock<RangeIndex<usize>>,
    /// The next unit whose ranges no thread has begun to read.
    unclaimed: AtomicUsize,
}

impl DebugInfo {
    /// The DWARF that `source` has for `image`. The `supplement` is the file that its
    /// `.gnu_debugaltlink` names.
    pub(crate) fn read(
        image: &ObjectFile,
        source: &ObjectFile,
        supplement: Option<&ObjectFile>,
        split: SplitFiles,
    ) -> Option<Self> {
        let sections = DebugSections::read(source, supplement)?;
        let units = UnitsCell::new((sections, split), |files| CompilationUnits::new(files));
        let count = units.with(|units| units.count());
        // Linkers leave the functions that they discard at 0, from where they can overlap real code.
        let has_code_at_zero =
            image.elf()?.sections().any(|it| it.kind() == SectionKind::Text && it.address() == 0);
        Some(Self {
            units: units.into(),
            data: OnceLock::new(),
            tables: (0..count).map(|_| UnitTables::default()).collect(),
            lowest: u64::from(!has_code_at_zero),
            units_by_address: OnceLock::new(),
            unclaimed: AtomicUsize::new(0),
        })
    }

    pub(crate) fn split_files(&self) -> &SplitFiles {
        &self.units.borrow_owner().1
    }

    /// Opens every file of split DWARF that it refers to.
    pub(crate) fn open_split_files(&self) -> &SplitFiles {
        self.units.with(|units| (0..units.count()).for_each(|it| _ = units.get(it)));
        self.split_files()
    }

    /// How many compilation units there are.
    pub fn unit_count(&self) -> usize {
        self.tables.len()
    }

    /// Whether any unit has code in the `len` bytes from `address`. A program that was built with no
    /// DWARF often has a little, from the libraries that are linked into it.
    pub fn has_code_in(&self, address: u64, len: u64) -> bool {
        let index = self.units_by_address.get().unwrap_or_else(|| self.index_units());
        let next =
            index.items.get(index.items.partition_point(|(range, _)| range.start <= address));
        index.at(address).next().is_some()
            || next.is_some_and(|(range, _)| range.start - address < len)
    }

    /// Whether [`access_to`](Self::access_to) may know any of the `len` bytes from `address`.
    pub fn has_data_in(&self, image: &ObjectFile, address: u64, len: u64) -> bool {
        let (types, analyser) = self.data();
        analyser.may_know(image, types, address..address.saturating_add(len))
    }

    pub fn row(&self, address: u64) -> Option<SourceRow<'_>> {
        self.units_at(address).find_map(|unit| self.row_in(unit, address))
    }

    /// The source of the instruction at `address`: innermost inlined function first.
    pub fn frames(&self, address: u64) -> Vec<SourceFrame> {
        let Some(unit) = self.unit_at(address) else { return Vec::new() };
        let row = self.row_in(unit, address);
        let (file, line) = row.map_or((None, 0), |row| (row.file.map(String::from), row.line));
        let (mut place, mut frames) = (SourceFrame { function: None, file, line }, Vec::new());
        let table = self.scopes(unit);
        for index in table.outwards_from(address) {
            let (function, caller) = self.describe(unit, &table.scopes[index]).unwrap_or_default();
            frames.push(SourceFrame { function, ..std::mem::replace(&mut place, caller) });
        }
        if frames.is_empty() { vec![place] } else { frames }
    }

    /// What the load or store at `address` touches. `image` must be the binary that this describes.
    pub fn access_by(&self, image: &ObjectFile, address: u64) -> DataAccess<'_> {
        let Some(ScopeId { unit, index: outer }) = self.function_at(address) else {
            return DataOrigin::NoDebugInfo.into();
        };
        if image.architecture() != Architecture::Aarch64 {
            return DataOrigin::UnknownInstruction.into();
        }
        let (scopes, (types, analyser)) = (&self.scopes(unit).scopes, self.data());
        let analyse = || {
            let function = self.units.with_dependent(|(sections, _), units| {
                let (lists, lowest) = (sections.location_lists(), self.lowest);
                FunctionReader { types, units, lists, lowest }
                    .read(units.get(unit)?, scopes[outer].offset)
            });
            analyser.analyse(image, types, &function?)
        };
        let all = self.tables[unit]
            .accesses
            .get_or_init(|| scopes.iter().map(|_| OnceLock::new()).collect());
        all[outer].get_or_init(|| analyse().unwrap_or_default()).at(types, address)
    }

    /// What an access of `size` bytes touches, if `address` is in the data of `image`.
    pub fn access_to(&self, image: &ObjectFile, address: u64, size: u64) -> Option<DataAccess<'_>> {
        let (types, analyser) = self.data();
        analyser.at_address(image, types, address, size)
    }

    fn data(&self) -> &(TypeTable, DataAnalyser) {
        self.data.get_or_init(|| (TypeTable::new(Arc::clone(&self.units)), DataAnalyser::default()))
    }

    pub(super) fn declarations(&self) -> &Declarations {
        &self.data().0.declarations
    }

    /// The file called `name` in the unit that holds `address`.
    pub(crate) fn compiled_file(&self, address: u64, name: &str) -> Option<CompiledFile> {
        let unit = self.unit_at(address)?;
        self.units.with(|units| CompiledFile::read(units.linked(unit)?, name))
    }

    /// A scope's name, and the place that it was called from if it is inlined.
    fn describe(&self, unit: usize, scope: &ScopeEntry) -> Option<(Option<String>, SourceFrame)> {
        self.units.with(|units| {
            let origins = Vec::from_iter(units.origins(units.get(unit)?, scope.offset));
            let entry = origins.first()?;
            let file = entry.file(gimli::DW_AT_call_file).and_then(|it| self.lines(unit).file(it));
            let line = entry.line(gimli::DW_AT_call_line).unwrap_or(0);
            let caller = SourceFrame { function: None, file: file.map(String::from), line };
            let name = self.declarations().function_name(units, &origins);
            Some((name.map(|name| demangle(&name).into()), caller))
        })
    }

    fn row_in(&self, unit: usize, address: u64) -> Option<SourceRow<'_>> {
        let table = self.lines(unit);
        let (addresses, row) = table.rows.at(address).next()?;
        Some(SourceRow {
            file: table.file(row.file.into()),
            line: row.line,
            len: addresses.end - address,
        })
    }

    /// The unit that has a line at `address`, or else one that has a function there.
    fn unit_at(&self, address: u64) -> Option<usize> {
        let with_line = self.units_at(address).find(|&unit| self.row_in(unit, address).is_some());
        with_line
            .or_else(|| self.units_at(address).find(|&it| self.scopes(it).at(address).is_some()))
    }

    /// The units that claim `address`, the narrowest first. Several do where the linker kept one
    /// of their identical functions.
    pub(super) fn units_at(&self, address: u64) -> impl Iterator<Item = usize> {
        let index = self.units_by_address.get().unwrap_or_else(|| self.index_units());
        index.at(address).map(|&(_, unit)| unit)
    }

    /// A large program has thousands of units. Each thread that gets here reads some, rather than
    /// wait while one reads them all.
    #[cold]
    fn index_units(&self) -> &RangeIndex<usize> {
        let claims = std::iter::repeat_with(|| self.unclaimed.fetch_add(1, Ordering::Relaxed));
        claims.take_while(|&unit| unit < self.tables.len()).for_each(|unit| _ = self.ranges(unit));
        self.units_by_address.get_or_init(|| {
            let of_unit = |unit| self.ranges(unit).iter().map(move |range| (range.clone(), unit));
            let mut ranges = Vec::from_iter((0..self.tables.len()).flat_map(of_unit));
            ranges.sort_by_key(|(range, unit)| (range.start, Reverse((range.end, *unit))));
            RangeIndex::new(ranges)
        })
    }

    /// The ranges that a unit states, or else those of its lines.
    fn ranges(&self, unit: usize) -> &[Range<u64>] {
        self.tables[unit].ranges.get_or_init(|| {
            let stated = self
                .units
                .with(|units| Some(DebugEntry::root(units.linked(unit)?)?.ranges(self.lowest)));
            stated.filter(|ranges| !ranges.is_empty()).unwrap_or_else(|| {
                let runs = self.lines(unit).rows.items.chunk_by(|a, b| a.0.end == b.0.start);
                runs.map(|run| run[0].0.start..run[run.len() - 1].0.end).collect()
            })
        })
    }

    pub(super) fn lines(&self, unit: usize) -> &LineTable {
        let read = || self.units.with(|it| LineTable::read(it.linked(unit), self.lowest, drop));
        self.tables[unit].lines.get_or_init(read)
    }

    pub(super) fn discriminated_lines(&self, unit: usize) -> &LineTable<u32> {
        let keep = |discriminator| discriminator as u32;
        let read = || self.units.with(|it| LineTable::read(it.linked(unit), self.lowest, keep));
        self.tables[unit].discriminated_lines.get_or_init(read)
    }

    /// Each unit whose scopes something has needed, with those.
    pub(super) fn scopes_so_far(&self) -> impl Iterator<Item = (usize, &ScopeTable)> {
        self.tables.iter().enumerate().filter_map(|(unit, it)| Some((unit, it.scopes.get()?)))
    }

    pub(super) fn scopes(&self, unit: usize) -> &ScopeTable {
        let read = || self.units.with(|it| ScopeTable::read(it.get(unit), self.lowest));
        self.tables[unit].scopes.get_or_init(read)
    }
}

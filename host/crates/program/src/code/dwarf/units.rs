//! The compilation units of a file and of its supplement, each parsed on first use.

use std::iter::{from_fn, successors};
use std::ops::Range;
use std::sync::OnceLock;

use gimli::{AttributeValue, DwAt, EndianSlice, RunTimeEndian, UnitOffset};

/// How many entries are followed from a copy of a function towards its declaration.
const MAX_ORIGINS: usize = 8;

pub(crate) type DwarfReader<'d> = EndianSlice<'d, RunTimeEndian>;
pub(super) type DwarfUnit<'u, 'd> = gimli::UnitRef<'u, DwarfReader<'d>>;
type Dwarf<'d> = gimli::Dwarf<DwarfReader<'d>>;
type LazyUnit<'d> =
    (gimli::UnitHeader<DwarfReader<'d>>, OnceLock<Option<Box<gimli::Unit<DwarfReader<'d>>>>>);

pub(super) struct CompilationUnits<'d> {
    dwarf: Dwarf<'d>,
    own: Vec<LazyUnit<'d>>,
    /// What `dwz` moved to a file that several binaries share.
    shared: Vec<LazyUnit<'d>>,
}

impl<'d> CompilationUnits<'d> {
    pub fn new(dwarf: Dwarf<'d>) -> Self {
        let list = |dwarf: &Dwarf<'d>| {
            let mut headers = dwarf.units();
            from_fn(|| Some((headers.next().ok()??, OnceLock::new()))).collect()
        };
        Self { own: list(&dwarf), shared: dwarf.sup().map(list).unwrap_or_default(), dwarf }
    }

    pub fn count(&self) -> usize {
        self.own.len()
    }

    /// `None` if its header is damaged.
    pub fn get(&self, index: usize) -> Option<DwarfUnit<'_, 'd>> {
        parsed(&self.dwarf, &self.own[index])
    }

    /// The entry at `offset`, and then each that the one before is a copy or the definition of. An
    /// entry inherits the attributes that it lacks from those after it.
    pub fn origins<'u>(
        &'u self,
        unit: DwarfUnit<'u, 'd>,
        offset: UnitOffset,
    ) -> impl Iterator<Item = DebugEntry<'u, 'd>> {
        successors(DebugEntry::at(unit, offset), |entry| self.origin(entry)).take(MAX_ORIGINS)
    }

    fn origin<'u>(&'u self, entry: &DebugEntry<'u, 'd>) -> Option<DebugEntry<'u, 'd>> {
        let links = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification];
        let is_own = std::ptr::eq(entry.unit.dwarf, &self.dwarf);
        let (dwarf, units, offset) = match links.into_iter().find_map(|link| entry.value(link))? {
            AttributeValue::UnitRef(offset) => return DebugEntry::at(entry.unit, offset),
            AttributeValue::DebugInfoRef(offset) if is_own => (&self.dwarf, &self.own, offset),
            AttributeValue::DebugInfoRef(offset) | AttributeValue::DebugInfoRefSup(offset) => {
                (self.dwarf.sup()?, &self.shared, offset)
            }
            _ => return None,
        };
        let started = units.partition_point(|(header, _)| header.offset().0 <= offset.0);
        let unit = parsed(dwarf, units[..started].last()?)?;
        DebugEntry::at(unit, offset.to_unit_offset(&unit.header)?)
    }
}

fn parsed<'u, 'd>(dwarf: &'u Dwarf<'d>, lazy: &'u LazyUnit<'d>) -> Option<DwarfUnit<'u, 'd>> {
    let (header, unit) = lazy;
    Some(unit.get_or_init(|| dwarf.unit(*header).ok().map(Box::new)).as_ref()?.unit_ref(dwarf))
}

/// A debugging information entry, with the unit that gives its attributes their meaning.
pub(super) struct DebugEntry<'u, 'd> {
    pub unit: DwarfUnit<'u, 'd>,
    entry: gimli::DebuggingInformationEntry<DwarfReader<'d>>,
}

impl<'u, 'd> DebugEntry<'u, 'd> {
    pub fn at(unit: DwarfUnit<'u, 'd>, offset: UnitOffset) -> Option<Self> {
        Some(Self { unit, entry: unit.entry(offset).ok()? })
    }

    pub fn value(&self, name: DwAt) -> Option<AttributeValue<DwarfReader<'d>>> {
        self.entry.attr_value(name)
    }

    pub fn text(&self, name: DwAt) -> Option<String> {
        Some(self.unit.attr_string(self.value(name)?).ok()?.to_string_lossy().into_owned())
    }

    /// The file's index in the unit's line table.
    pub fn file(&self, name: DwAt) -> Option<u64> {
        if let AttributeValue::FileIndex(index) = self.value(name)? { Some(index) } else { None }
    }

    pub fn line(&self, name: DwAt) -> Option<u32> {
        self.value(name)?.udata_value()?.try_into().ok()
    }

    /// The ranges of its code that start at `lowest` or above.
    pub fn ranges(&self, lowest: u64) -> Vec<Range<u64>> {
        let Ok(mut listed) = self.unit.die_ranges(&self.entry) else { return Vec::new() };
        let ranges = from_fn(|| listed.next().ok()?).map(|range| range.begin..range.end);
        ranges.filter(|range| !range.is_empty() && range.start >= lowest).collect()
    }
}

/// The attributes that name a function, the most exact first.
pub(super) const NAMES: [DwAt; 3] =
    [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name, gimli::DW_AT_name];

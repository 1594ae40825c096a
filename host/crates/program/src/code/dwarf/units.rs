//! The compilation units of a file and of its supplement, each parsed on first use.

use std::iter::{from_fn, successors};
use std::ops::Range;
use std::sync::OnceLock;

use gimli::{
    AttributeValue, DebugTypeSignature, DwAt, DwTag, DwarfFileType, DwoId, Section, SectionId,
    UnitOffset, UnitType,
};
use rustc_hash::FxHashMap;

use super::sections::{DebugSections, DwarfReader};
use super::split::{SplitFiles, SplitUnit};
use super::type_units::{TypeUnits, defined_type};

/// How many entries are followed from a copy of a function towards its declaration.
const MAX_ORIGINS: usize = 8;

pub(super) type DwarfUnit<'u, 'd> = gimli::UnitRef<'u, DwarfReader<'d>>;
type Dwarf<'d> = gimli::Dwarf<DwarfReader<'d>>;
type LazyUnit<'d> =
    (gimli::UnitHeader<DwarfReader<'d>>, OnceLock<Option<Box<gimli::Unit<DwarfReader<'d>>>>>);

type DwarfFiles = (DebugSections, SplitFiles);

self_cell::self_cell!(
    pub(super) struct UnitsCell {
        owner: DwarfFiles,
        #[not_covariant]
        dependent: CompilationUnits,
    }
);

impl UnitsCell {
    pub fn with<T>(&self, read: impl FnOnce(&CompilationUnits<'_>) -> T) -> T {
        self.with_dependent(|_, units| read(units))
    }
}

/// Where an entry is. The file's own units are numbered first, then the supplement's, and then the
/// [`TypeUnits`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct EntryId {
    pub unit: usize,
    pub offset: UnitOffset,
}

pub(super) struct CompilationUnits<'d> {
    dwarf: Dwarf<'d>,
    own: Vec<LazyUnit<'d>>,
    /// For each of those, its full form if it is a skeleton.
    split: Vec<OnceLock<Option<Box<SplitUnit<'d>>>>>,
    files: &'d DwarfFiles,
    /// What `dwz` moved to a file that several binaries share.
    shared: Vec<LazyUnit<'d>>,
    type_units: OnceLock<TypeUnits<'d>>,
    /// The types that have units of their own, wherever those are.
    by_signature: OnceLock<FxHashMap<DebugTypeSignature, EntryId>>,
}

impl<'d> CompilationUnits<'d> {
    pub fn new(files @ (sections, _): &'d DwarfFiles) -> Self {
        let dwarf = sections.dwarf();
        let list = |dwarf: &Dwarf<'d>| {
            let mut headers = dwarf.units();
            from_fn(|| Some((headers.next().ok()??, OnceLock::new()))).collect()
        };
        let (own, shared): (Vec<_>, _) = (list(&dwarf), dwarf.sup().map(list).unwrap_or_default());
        let split = own.iter().map(|_| OnceLock::new()).collect();
        let (type_units, by_signature) = Default::default();
        Self { own, split, files, shared, dwarf, type_units, by_signature }
    }

    pub fn count(&self) -> usize {
        self.own.len()
    }

    /// How many units there are, with those of the supplement and of types.
    pub fn count_all(&self) -> usize {
        self.count_linked() + self.type_units().units.len()
    }

    fn count_linked(&self) -> usize {
        self.own.len() + self.shared.len()
    }

    /// The unit with all its entries. `None` if its header is damaged.
    pub fn get(&self, index: usize) -> Option<DwarfUnit<'_, 'd>> {
        if let Some(index) = index.checked_sub(self.count_linked()) {
            return self.type_units().units.get(index).map(|(dwarf, unit)| unit.unit_ref(dwarf));
        }
        let split = self.split(index).map(|split| split.unit.unit_ref(&split.dwarf));
        split.or_else(|| self.linked(index))
    }

    fn split(&self, index: usize) -> Option<&SplitUnit<'d>> {
        let skeleton = self.linked(index).filter(|unit| unit.dwo_id.is_some())?;
        let read = || {
            let mut split = self.files.1.unit(skeleton)?;
            // The ID has done its work of matching, and from here on tells `id_of` which unit it is.
            split.unit.dwo_id = Some(DwoId(index as u64));
            Some(Box::new(split))
        };
        self.split.get(index)?.get_or_init(read).as_deref()
    }

    /// A unit can use a type from any other's file, so this opens all the split DWARF.
    fn type_units(&self) -> &TypeUnits<'d> {
        self.type_units.get_or_init(|| {
            let ((sections, split_files), mut types) = (self.files, TypeUnits::default());
            types.add_all(sections.only_types());
            // Before DWARF 5 a skeleton has no header of its own, but it does need `.debug_addr`.
            let has_addresses = !self.dwarf.debug_addr.reader().is_empty();
            for (index, (header, _)) in self.own.iter().enumerate() {
                let is_skeleton = matches!(header.type_(), UnitType::Skeleton(_));
                if is_skeleton || header.version() < 5 && has_addresses {
                    self.split(index).inspect(|split| types.add_all(split.type_sections()));
                }
            }
            split_files.add_packaged_types(&self.dwarf, &mut types);
            for (index, (_, unit)) in (self.count_linked()..).zip(&mut types.units) {
                unit.dwo_id = Some(DwoId(index as u64));
            }
            types
        })
    }

    /// The unit as the binary has it, which is enough for its lines and its ranges of code.
    pub fn linked(&self, index: usize) -> Option<DwarfUnit<'_, 'd>> {
        match index.checked_sub(self.own.len()) {
            None => parsed(&self.dwarf, &self.own[index]),
            Some(index) => parsed(self.dwarf.sup()?, &self.shared[index]),
        }
    }

    pub fn entry(&self, id: EntryId) -> Option<DebugEntry<'_, 'd>> {
        DebugEntry::at(self.get(id.unit)?, id.offset)
    }

    pub fn id_of(&self, entry: &DebugEntry<'_, 'd>) -> EntryId {
        let gimli::UnitRef { dwarf, unit } = entry.unit;
        let unit = if dwarf.file_type == DwarfFileType::Dwo
            || unit.header.section() == SectionId::DebugTypes
        {
            unit.dwo_id.map(|index| index.0 as usize)
        } else {
            self.unit_at(self.is_own(entry), unit.header.offset().0)
        };
        EntryId { unit: unit.unwrap_or_default(), offset: entry.entry.offset() }
    }

    /// The entry that an attribute of `entry` refers to.
    pub fn follow<'u>(
        &'u self,
        entry: &DebugEntry<'u, 'd>,
        name: DwAt,
    ) -> Option<DebugEntry<'u, 'd>> {
        match entry.value(name)? {
            AttributeValue::UnitRef(offset) => DebugEntry::at(entry.unit, offset),
            _ => self.entry(self.target(entry, name)?),
        }
    }

    /// As [`follow`](Self::follow), without reading the entry.
    pub fn target(&self, entry: &DebugEntry<'_, 'd>, name: DwAt) -> Option<EntryId> {
        let (is_own, offset) = match entry.value(name)? {
            AttributeValue::UnitRef(offset) => {
                return Some(EntryId { offset, ..self.id_of(entry) });
            }
            AttributeValue::DebugTypesRef(signature) => return self.with_signature(signature),
            AttributeValue::DebugInfoRef(offset)
                if entry.unit.dwarf.file_type == DwarfFileType::Dwo =>
            {
                let offset = offset.to_unit_offset(&entry.unit.header)?;
                return Some(EntryId { offset, ..self.id_of(entry) });
            }
            AttributeValue::DebugInfoRef(offset) => (self.is_own(entry), offset),
            AttributeValue::DebugInfoRefSup(offset) => (false, offset),
            _ => return None,
        };
        let unit = self.unit_at(is_own, offset.0)?;
        Some(EntryId { unit, offset: offset.to_unit_offset(&self.get(unit)?.header)? })
    }

    /// The entry at `offset`, and then each that the one before is a copy or the definition of. An
    /// entry inherits the attributes that it lacks from those after it.
    pub fn origins<'u>(
        &'u self,
        unit: DwarfUnit<'u, 'd>,
        offset: UnitOffset,
    ) -> impl Iterator<Item = DebugEntry<'u, 'd>> {
        DebugEntry::at(unit, offset).into_iter().flat_map(|entry| self.origins_of(entry))
    }

    /// As [`origins`](Self::origins), for an entry that has been read.
    pub fn origins_of<'u>(
        &'u self,
        entry: DebugEntry<'u, 'd>,
    ) -> impl Iterator<Item = DebugEntry<'u, 'd>> {
        let links = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification];
        let origin = move |entry: &_| links.into_iter().find_map(|link| self.follow(entry, link));
        successors(Some(entry), origin).take(MAX_ORIGINS)
    }

    fn is_own(&self, entry: &DebugEntry<'_, 'd>) -> bool {
        self.dwarf.sup().is_none_or(|supplement| !std::ptr::eq(entry.unit.dwarf, supplement))
    }

    /// The unit that has this offset of the file's `.debug_info`, or of the supplement's.
    fn unit_at(&self, is_own: bool, offset: usize) -> Option<usize> {
        let (first, units) = if is_own { (0, &self.own) } else { (self.own.len(), &self.shared) };
        let started = units.partition_point(|(header, _)| header.offset().0 <= offset);
        Some(first + started.checked_sub(1)?)
    }

    fn with_signature(&self, signature: DebugTypeSignature) -> Option<EntryId> {
        let read = || {
            let own = self.own.iter().map(|(header, _)| header).enumerate();
            let others = self.type_units().units.iter().map(|(_, unit)| &unit.header);
            let defined = |(unit, header)| {
                defined_type(header)
                    .map(|(signature, offset)| (signature, EntryId { unit, offset }))
            };
            own.chain((self.count_linked()..).zip(others)).filter_map(defined).collect()
        };
        self.by_signature.get_or_init(read).get(&signature).copied()
    }
}

fn parsed<'u, 'd>(dwarf: &'u Dwarf<'d>, lazy: &'u LazyUnit<'d>) -> Option<DwarfUnit<'u, 'd>> {
    let (header, unit) = lazy;
    Some(unit.get_or_init(|| dwarf.unit(*header).ok().map(Box::new)).as_ref()?.unit_ref(dwarf))
}

/// A debugging information entry, with the unit that gives its attributes their meaning.
#[derive(Clone)]
pub(super) struct DebugEntry<'u, 'd> {
    pub unit: DwarfUnit<'u, 'd>,
    entry: gimli::DebuggingInformationEntry<DwarfReader<'d>>,
}

impl<'u, 'd> DebugEntry<'u, 'd> {
    pub fn at(unit: DwarfUnit<'u, 'd>, offset: UnitOffset) -> Option<Self> {
        Some(Self { unit, entry: unit.entry(offset).ok()? })
    }

    /// The entry that describes the unit itself.
    pub fn root(unit: DwarfUnit<'u, 'd>) -> Option<Self> {
        Self::at(unit, unit.header.root_offset())
    }

    pub fn tag(&self) -> DwTag {
        self.entry.tag()
    }

    pub fn children(&self) -> impl Iterator<Item = Self> + use<'u, 'd> {
        let (unit, mut is_first) = (self.unit, true);
        let entries = unit.unit.entries_at_offset(self.entry.offset()).ok();
        let mut entries = entries.filter(|_| self.entry.has_children());
        from_fn(move || {
            let entries = entries.as_mut()?;
            let entry = if std::mem::take(&mut is_first) {
                entries.next_entry().and_then(|_| entries.next_entry()).ok()?;
                entries.current()
            } else {
                entries.next_sibling().ok()?
            };
            Some(Self { unit, entry: entry?.clone() })
        })
        .fuse()
    }

    /// Itself at depth 0, and then all the entries below it, each with its depth.
    pub fn with_descendants(&self) -> impl Iterator<Item = (isize, Self)> + use<'u, 'd> {
        let (unit, offset) = (self.unit, self.entry.offset());
        let mut entries = unit.unit.entries_at_offset(offset).ok();
        from_fn(move || {
            let entry = entries.as_mut()?.next_dfs().ok()??;
            let is_inside = entry.depth() > 0 || entry.offset() == offset;
            is_inside.then(|| (entry.depth(), Self { unit, entry: entry.clone() }))
        })
    }

    pub fn is_declaration(&self) -> bool {
        self.value(gimli::DW_AT_declaration).is_some()
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.value(name)?.udata_value()
    }

    pub fn address(&self, name: DwAt) -> Option<u64> {
        self.unit.attr_address(self.value(name)?).ok()?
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
        self.number(name)?.try_into().ok()
    }

    /// The ranges of its code that start at `lowest` or above.
    pub fn ranges(&self, lowest: u64) -> Vec<Range<u64>> {
        let Ok(mut listed) = self.unit.die_ranges(&self.entry) else { return Vec::new() };
        let ranges = from_fn(|| listed.next().ok()?).map(|range| range.begin..range.end);
        ranges.filter(|range| !range.is_empty() && range.start >= lowest).collect()
    }
}

/// The name of a function with these `origins`: its linkage name, if any of them has one.
pub(super) fn function_name(origins: &[DebugEntry<'_, '_>]) -> Option<String> {
    linkage_name(origins).or_else(|| origins.iter().find_map(|it| it.text(gimli::DW_AT_name)))
}

pub(super) fn linkage_name(origins: &[DebugEntry<'_, '_>]) -> Option<String> {
    let names = [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name];
    names.into_iter().find_map(|name| origins.iter().find_map(|origin| origin.text(name)))
}

//! The bytes of a file's debug sections.

use std::borrow::Cow;
use std::convert::Infallible;
use std::sync::OnceLock;

use gimli::{DwarfSections, EndianSlice, LocationLists, RunTimeEndian, SectionId};
use hwtrace_capture::perf::DecompressionBudget;
use object::{Object, ObjectSection};

use super::relocations::relocate_debug_section;
use crate::code::ObjectFile;
use crate::code::elf::bytes::Bytes;

pub(crate) type DwarfReader<'d> = EndianSlice<'d, RunTimeEndian>;

/// The most that a compressed section may grow to.
const MAX_SECTION: u64 = 1 << 32;

/// These describe no code, and can take longer to decompress than all the rest. The location lists
/// and the types are read when something asks for them.
const UNUSED: [SectionId; 7] = [
    SectionId::DebugAranges,
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
    SectionId::DebugNames,
    SectionId::DebugTypes,
];

pub(super) struct DebugSections {
    main: DwarfSections<Bytes>,
    supplement: Option<DwarfSections<Bytes>>,
    endian: RunTimeEndian,
    source: ObjectFile,
    location_lists: OnceLock<[Bytes; 2]>,
    types: OnceLock<Bytes>,
}

impl DebugSections {
    pub fn read(source: &ObjectFile, supplement: Option<&ObjectFile>) -> Option<Self> {
        let is_little = source.elf()?.is_little_endian();
        let endian = if is_little { RunTimeEndian::Little } else { RunTimeEndian::Big };
        let (main, supplement) = (sections(source)?, supplement.and_then(sections));
        Some(Self {
            main,
            supplement,
            endian,
            source: source.clone(),
            location_lists: OnceLock::new(),
            types: OnceLock::new(),
        })
    }

    pub fn location_lists(&self) -> LocationLists<DwarfReader<'_>> {
        let read = |id: SectionId| section(&self.source, self.source.elf().as_ref(), id.name());
        let both = self
            .location_lists
            .get_or_init(|| [SectionId::DebugLoc, SectionId::DebugLocLists].map(read));
        let [old, new] = both.each_ref().map(|bytes| EndianSlice::new(bytes, self.endian));
        LocationLists::new(old.into(), new.into())
    }

    /// The DWARF with no units but those of `.debug_types`.
    pub fn only_types(&self) -> gimli::Dwarf<DwarfReader<'_>> {
        let read = || section(&self.source, self.source.elf().as_ref(), ".debug_types");
        let types = EndianSlice::new(self.types.get_or_init(read), self.endian);
        gimli::Dwarf {
            debug_types: types.into(),
            debug_info: types.range(0..0).into(),
            ..self.dwarf()
        }
    }

    pub fn dwarf(&self) -> gimli::Dwarf<DwarfReader<'_>> {
        let supplement = self.supplement.as_ref();
        self.main.borrow_with_sup(supplement, |bytes| EndianSlice::new(bytes, self.endian))
    }
}

fn sections(image: &ObjectFile) -> Option<DwarfSections<Bytes>> {
    let file = image.elf()?;
    let read =
        |id: SectionId| section(image, Some(&file).filter(|_| !UNUSED.contains(&id)), id.name());
    DwarfSections::load(|id| Ok::<_, Infallible>(read(id))).ok()
}

/// A section that is missing or damaged is empty.
pub(super) fn section(image: &ObjectFile, file: Option<&object::File<'_>>, name: &str) -> Bytes {
    let read = |file: &object::File<'_>| contents(image, file, &file.section_by_name(name)?);
    file.and_then(read).unwrap_or_else(|| Vec::new().into())
}

/// All the sections with one name, end to end. GCC gives each type unit of a `.dwo` file its own.
pub(super) fn joined_sections(image: &ObjectFile, name: &str) -> Bytes {
    let Some(file) = image.elf() else { return Vec::new().into() };
    let named = Vec::from_iter(file.sections().filter(|section| section.name() == Ok(name)));
    if named.len() < 2 {
        return section(image, Some(&file), name);
    }
    let parts = named.iter().map_while(|part| contents(image, &file, part));
    let mut joined = Vec::new();
    for part in parts {
        joined.extend_from_slice(&part);
        // The parts of a damaged file can overlap, and so add up to any size.
        if joined.len() as u64 > DecompressionBudget::limit(image.bytes()) {
            break;
        }
    }
    joined.into()
}

fn contents(
    image: &ObjectFile,
    file: &object::File<'_>,
    section: &object::Section<'_, '_>,
) -> Option<Bytes> {
    let stored = section.compressed_data().ok()?;
    let size = stored.uncompressed_size;
    let is_sane = size <= MAX_SECTION && size <= DecompressionBudget::limit(stored.data);
    let data = is_sane.then(|| stored.decompress().ok())??;
    Some(match relocate_debug_section(image, file, section, data) {
        Cow::Owned(data) => data.into(),
        Cow::Borrowed(data) => image.bytes.part(data)?,
    })
}

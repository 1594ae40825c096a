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
/// are read when something asks for them.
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
    let read = |file: &object::File<'_>| {
        let section = file.section_by_name(name)?;
        let stored = section.compressed_data().ok()?;
        let size = stored.uncompressed_size;
        let is_sane = size <= MAX_SECTION && size <= DecompressionBudget::limit(stored.data);
        let data = is_sane.then(|| stored.decompress().ok())??;
        Some(match relocate_debug_section(image, file, &section, data) {
            Cow::Owned(data) => data.into(),
            Cow::Borrowed(data) => image.bytes.part(data)?,
        })
    };
    file.and_then(read).unwrap_or_else(|| Vec::new().into())
}

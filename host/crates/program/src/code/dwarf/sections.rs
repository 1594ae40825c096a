//! The bytes of a file's debug sections.

use std::borrow::Cow;
use std::convert::Infallible;

use gimli::{DwarfSections, EndianSlice, RunTimeEndian, SectionId};
use hwtrace_capture::perf::DecompressionBudget;
use object::{Object, ObjectSection};

use super::relocations::relocate_debug_section;
use super::units::DwarfReader;
use crate::code::ObjectFile;
use crate::code::bytes::Bytes;

/// The most that a compressed section may grow to.
const MAX_SECTION: u64 = 1 << 32;

/// These describe no code, and can take longer to decompress than all the rest.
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
}

impl DebugSections {
    pub fn read(source: &ObjectFile, supplement: Option<&ObjectFile>) -> Option<Self> {
        let is_little = source.elf()?.is_little_endian();
        let endian = if is_little { RunTimeEndian::Little } else { RunTimeEndian::Big };
        Some(Self { main: sections(source)?, supplement: supplement.and_then(sections), endian })
    }

    pub fn dwarf(&self) -> gimli::Dwarf<DwarfReader<'_>> {
        let supplement = self.supplement.as_ref();
        self.main.borrow_with_sup(supplement, |bytes| EndianSlice::new(bytes, self.endian))
    }
}

fn sections(image: &ObjectFile) -> Option<DwarfSections<Bytes>> {
    let file = image.elf()?;
    let read = |id: SectionId| {
        let section = file.section_by_name(id.name()).filter(|_| !UNUSED.contains(&id))?;
        let stored = section.compressed_data().ok()?;
        let size = stored.uncompressed_size;
        let is_sane = size <= MAX_SECTION && size <= DecompressionBudget::limit(stored.data);
        let data = is_sane.then(|| stored.decompress().ok())??;
        Some(match relocate_debug_section(image, &file, &section, data) {
            Cow::Owned(data) => data.into(),
            Cow::Borrowed(data) => image.bytes.part(data)?,
        })
    };
    let or_empty = |bytes: Option<Bytes>| bytes.unwrap_or_else(|| Vec::new().into());
    DwarfSections::load(|id| Ok::<_, Infallible>(or_empty(read(id)))).ok()
}

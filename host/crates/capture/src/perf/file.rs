//! A whole perf.data file: its header, events and feature sections.

use zerocopy::FromBytes;

use super::cursor::{ByteCursor, Malformed};
use super::header::{Ending, PerfHeader, part};
use super::layout::{self, FileSection, feature};
use super::{Attrs, BuildIdEntry, Features, MappedFile, Records};

/// An open perf.data file.
#[derive(Debug)]
pub struct PerfFile {
    bytes: MappedFile,
    header: PerfHeader,
}

/// Why a file cannot be read at all.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("is empty; record again, and let `perf record` finish")]
    Empty,
    #[error(
        "is not a perf.data file; give a raw buffer its program with --elf, or name its format with --input-format"
    )]
    NotPerfData,
    #[error("has a damaged header: {0}; copy or record it again")]
    DamagedHeader(#[from] Malformed),
}

impl PerfFile {
    /// Whether `start`, the first bytes of a file, are those of a perf.data of either byte order.
    pub(crate) fn has_magic(start: &[u8]) -> bool {
        start.starts_with(layout::MAGIC) || start.starts_with(layout::MAGIC_BIG_ENDIAN)
    }

    pub fn parse(bytes: MappedFile) -> Result<Self, Unreadable> {
        match bytes.first_chunk() {
            Some(layout::MAGIC) => {}
            _ if bytes.is_empty() => return Err(Unreadable::Empty),
            _ => return Err(Unreadable::NotPerfData),
        }
        let mut header = match ByteCursor::at(&bytes, 8).u64("header.size")? {
            layout::PIPE_HEADER_SIZE => PerfHeader::of_pipe(&bytes)?,
            _ => PerfHeader::of_file(&bytes)?,
        };
        header.read_features(&bytes);
        Ok(Self { bytes, header })
    }

    pub fn bytes(&self) -> &MappedFile {
        &self.bytes
    }

    /// Whether the file was written to a pipe, so that its attrs and features are records.
    pub fn is_pipe(&self) -> bool {
        self.header.is_pipe
    }

    pub(crate) fn ending(&self) -> Ending {
        self.header.ending
    }

    pub fn attrs(&self) -> &Attrs {
        &self.header.attrs
    }

    pub fn features(&self) -> &Features {
        &self.header.features
    }

    /// The bytes of a feature section, by its number in [`layout::feature`].
    fn feature_section(&self, number: u8) -> Option<&[u8]> {
        Some(part(&self.bytes, self.header.sections.get(&number)?).rest)
    }

    /// Every feature section, by rising number.
    pub fn feature_sections(&self) -> impl Iterator<Item = (u8, &[u8])> {
        self.header.sections.iter().map(|(&number, range)| (number, part(&self.bytes, range).rest))
    }

    /// The feature sections that are damaged, and how.
    pub(crate) fn ignored_features(&self) -> &[(u8, Malformed)] {
        &self.header.ignored
    }

    /// The table of build IDs. In pipe mode they are records instead.
    pub fn build_ids(&self) -> impl Iterator<Item = BuildIdEntry<'_>> {
        let section = self.feature_section(feature::BUILD_ID).unwrap_or_default();
        BuildIdEntry::table(ByteCursor::new(section, 0)).flatten()
    }

    pub fn records(&self) -> Records<'_> {
        // perf puts a count before the entries of its index, and simpleperf does not.
        let index = self.feature_section(feature::AUXTRACE).unwrap_or_default();
        let index = <[FileSection]>::ref_from_suffix(index).map_or(&[][..], |(_, all)| all);
        Records::new(&self.bytes, part(&self.bytes, &self.header.data), index)
    }

    /// simpleperf's records of the threads and maps that existed at the start, which it keeps in a
    /// feature section.
    pub(crate) fn initial_records(&self) -> Records<'_> {
        let section = self.header.sections.get(&feature::SIMPLEPERF_INIT_MAP);
        Records::new(&self.bytes, part(&self.bytes, section.unwrap_or(&(0..0))), &[])
    }

    /// Whether simpleperf recorded it, with events that follow threads and not CPUs.
    pub(crate) fn is_simpleperf_of_threads(&self) -> bool {
        let settings = self.feature_section(feature::SIMPLEPERF_META_INFO).unwrap_or_default();
        memchr::memmem::find(settings, b"system_wide_collection\0false\0").is_some()
    }
}

//! A whole perf.data file: its header, events and feature sections.

use std::collections::BTreeMap;
use std::ops::Range;

use zerocopy::FromBytes;

use super::cursor::{Cursor, Malformed, Parsed};
use super::layout::{self, FileHeader, FileSection, feature, record};
use super::{Attr, Attrs, BuildIdEntry, Features, MappedFile, Record, Records};

/// `PERF_EVENT_UPDATE__NAME`.
const UPDATE_NAME: u64 = 2;

/// Records that perf only ever copies out of the kernel's buffers. Others it can make up at the end.
const ONLY_IN_ROUNDS: [u32; 8] = {
    use record::*;
    [AUX, ITRACE_START, SWITCH, SWITCH_CPU_WIDE, EXIT, SAMPLE, COMPRESSED, COMPRESSED2]
};

const TAR_MAGIC_AT: Range<usize> = 257..262;

/// An open perf.data file.
#[derive(Debug)]
pub struct PerfFile {
    bytes: MappedFile,
    header: Header,
}

/// Why a file cannot be read at all.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("is empty; record again, and let `perf record` finish")]
    Empty,
    #[error(
        "is not a perf.data file; decompress it if it is one, or name its format with --input-format"
    )]
    NotPerfData,
    #[error(
        "is a tar file; unpack it with `tar xf`, and give -i the folder or capture that it holds"
    )]
    Tar,
    #[error("was recorded on a big-endian machine; hwtrace reads only little-endian captures")]
    BigEndian,
    #[error("has a damaged header: {0}; copy or record it again")]
    Header(#[from] Malformed),
}

/// What is known before the records are read. In pipe mode it comes from records too.
#[derive(Debug, Default)]
struct Header {
    is_pipe: bool,
    attrs: Attrs,
    data: Range<u64>,
    sections: BTreeMap<u8, Range<u64>>,
    features: Features,
    ending: Ending,
    ignored: Vec<(u8, Malformed)>,
}

/// Whether the file is as long as its header says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    #[default]
    Whole,
    /// The recorder never came back to finish the header.
    Unfinished,
    CutInRecords,
    CutInFeatures,
}

impl PerfFile {
    /// Whether `start`, the first bytes of a file, are those of a perf.data of either byte order.
    pub fn has_magic(start: &[u8]) -> bool {
        start.starts_with(layout::MAGIC) || start.starts_with(layout::MAGIC_BIG_ENDIAN)
    }

    pub fn parse(bytes: MappedFile) -> Result<Self, Unreadable> {
        match bytes.first_chunk() {
            Some(layout::MAGIC) => {}
            Some(layout::MAGIC_BIG_ENDIAN) => return Err(Unreadable::BigEndian),
            _ if bytes.is_empty() => return Err(Unreadable::Empty),
            _ if bytes.get(TAR_MAGIC_AT) == Some(b"ustar") => return Err(Unreadable::Tar),
            _ => return Err(Unreadable::NotPerfData),
        }
        let mut header = match Cursor::at(&bytes, 8).u64("header.size")? {
            layout::PIPE_HEADER_SIZE => Header::of_pipe(&bytes)?,
            _ => Header::of_file(&bytes)?,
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

    pub fn ending(&self) -> Ending {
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
    pub fn ignored_features(&self) -> &[(u8, Malformed)] {
        &self.header.ignored
    }

    /// The table of build IDs. In pipe mode they are records instead.
    pub fn build_ids(&self) -> impl Iterator<Item = BuildIdEntry<'_>> {
        let section = self.feature_section(feature::BUILD_ID).unwrap_or_default();
        BuildIdEntry::table(Cursor::new(section, 0)).flatten()
    }

    pub fn records(&self) -> Records<'_> {
        // perf puts a count before the entries of its index, and simpleperf does not.
        let index = self.feature_section(feature::AUXTRACE).unwrap_or_default();
        let landmarks = <[FileSection]>::ref_from_suffix(index).map_or(&[][..], |(_, all)| all);
        Records::new(&self.bytes, part(&self.bytes, &self.header.data), landmarks)
    }

    /// The records that come before all others in time, but that the file keeps apart.
    pub fn initial_records(&self) -> Records<'_> {
        let section = self.header.sections.get(&feature::SIMPLEPERF_INIT_MAP);
        Records::new(&self.bytes, part(&self.bytes, section.unwrap_or(&(0..0))), &[])
    }

    /// Reads every record, to count them by kind.
    pub fn record_counts(&self) -> BTreeMap<u32, u64> {
        let mut counts = BTreeMap::new();
        let mut records = self.records();
        while let Some(record) = records.next_record() {
            if let Ok(record) = record {
                *counts.entry(record.kind).or_default() += 1;
            }
        }
        counts
    }
}

/// As much of `range` as the file has.
fn part<'a>(file: &'a [u8], range: &Range<u64>) -> Cursor<'a> {
    Cursor::at(&file[..range.end.min(file.len() as u64) as usize], range.start)
}

impl FileSection {
    fn range(&self) -> Range<u64> {
        self.offset.get()..self.offset.get().saturating_add(self.size.get())
    }

    fn within<'a>(&self, file: &'a [u8], field: &'static str) -> Parsed<Cursor<'a>> {
        Cursor::at(file, self.offset.get()).part(self.size.get(), field)
    }
}

impl Header {
    fn of_file(file: &[u8]) -> Parsed<Self> {
        let raw: &FileHeader = Cursor::at(file, 0).read("the file header")?;
        let mut header = Self { attrs: read_attrs(file, raw)?, ..Self::default() };
        header.data = raw.data.range();
        if header.data.is_empty() {
            (header.data.end, header.ending) = (u64::MAX, Ending::Unfinished);
        } else if header.data.end > file.len() as u64 {
            header.ending = Ending::CutInRecords;
        } else {
            header.find_sections(file, &raw.adds_features);
        }
        Ok(header)
    }

    /// Reads the table that follows the records: one entry for each bit of `bitmap`.
    fn find_sections(&mut self, file: &[u8], bitmap: &[u8; 32]) {
        let is_set = |number: &u8| bitmap[usize::from(number / 8)] >> (number % 8) & 1 != 0;
        let mut table = Cursor::at(file, self.data.end);
        // Sections do not overlap, so together they fit in the file.
        let mut room = file.len();
        for number in (0..=u8::MAX).filter(is_set) {
            let overlaps = Malformed::impossible("its size", table.offset);
            let Ok(section) = table.read::<FileSection>("feature table") else {
                self.ending = Ending::CutInFeatures;
                break;
            };
            let content = section.within(file, "its content");
            match content.and_then(|content| room.checked_sub(content.rest.len()).ok_or(overlaps)) {
                Ok(left) => {
                    room = left;
                    self.sections.insert(number, section.range());
                }
                Err(damage) => self.ignored.push((number, damage)),
            }
        }
        // A cut runs through the section that follows the last whole one. Other entries that
        // point past the end of the file are only wrong.
        let whole_end = self.sections.values().map(|range| range.end).fold(table.offset, u64::max);
        let is_cut = |(_, damage): &(u8, Malformed)| {
            (whole_end..=file.len() as u64).contains(&damage.offset)
        };
        if self.ending == Ending::CutInFeatures || self.ignored.iter().any(is_cut) {
            self.ending = Ending::CutInFeatures;
            self.ignored.clear();
        }
    }

    fn of_pipe(file: &MappedFile) -> Parsed<Self> {
        let data = layout::PIPE_HEADER_SIZE..u64::MAX;
        let mut records = Records::new(file, part(file, &data), &[]);
        let mut header = Self { is_pipe: true, data, ..Self::default() };
        // perf ends each pass over its buffers with FINISHED_ROUND, which other writers may not.
        let (mut is_from_perf, mut is_in_round) = (false, false);
        while let Some(record) = records.next_stored() {
            // Damage among the records is for whoever reads them to report.
            let Ok(record) = record else { return Ok(header) };
            header.add_pipe_record(&record)?;
            match record.kind {
                record::FINISHED_INIT => (is_from_perf, is_in_round) = (true, false),
                record::FINISHED_ROUND => is_in_round = false,
                kind => is_in_round |= ONLY_IN_ROUNDS.contains(&kind),
            }
        }
        if is_from_perf && is_in_round {
            header.ending = Ending::CutInRecords;
        }
        Ok(header)
    }

    fn add_pipe_record(&mut self, record: &Record<'_>) -> Parsed<()> {
        let mut body = record.body();
        match record.kind {
            record::ATTR => {
                let size = declared_attr_size(body)?;
                let bytes = body.bytes(size, "attr")?;
                self.attrs.push(Attr::new(bytes, body.words().collect()));
            }
            record::FEATURE => {
                // The mark that ends the features has a number but no content.
                if let Ok(Ok(number)) = body.u64("feature.feat_id").map(u8::try_from)
                    && !body.rest.is_empty()
                {
                    self.sections.insert(number, body.offset..body.offset + body.rest.len() as u64);
                }
            }
            record::EVENT_UPDATE => {
                if body.u64("event_update.type") == Ok(UPDATE_NAME)
                    && let Ok(id) = body.u64("event_update.id")
                    && let Some(index) = self.attrs.index_of_id(id)
                {
                    self.attrs.set_name(index, String::from_utf8_lossy(body.c_string()).into());
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn read_features(&mut self, file: &[u8]) {
        for (&number, range) in &self.sections {
            // perf leaves a section empty when it has nothing to say.
            if !range.is_empty()
                && let Err(damage) = self.features.add(number, part(file, range))
            {
                self.ignored.push((number, damage));
            }
        }
        for (index, name) in self.features.event_names.drain(..).enumerate() {
            self.attrs.set_name(index, name);
        }
    }
}

fn read_attrs(file: &[u8], header: &FileHeader) -> Parsed<Attrs> {
    let attr_size = (header.attr_size.get().checked_sub(size_of::<FileSection>() as u64))
        .filter(|&size| size >= layout::ATTR_SIZE_VER0 as u64)
        .ok_or(Malformed::impossible("header.attr_size", 16))?;
    let mut table = header.attrs.within(file, "the attr table")?;
    let mut attrs = Attrs::default();
    // Lists of ids do not overlap, so together they fit in the file.
    let mut room_for_ids = file.len();
    while !table.rest.is_empty() {
        let attr = table.part(attr_size, "attr")?;
        let ids = table.read::<FileSection>("attr.ids")?.within(file, "attr.ids")?;
        room_for_ids = (room_for_ids.checked_sub(ids.rest.len()))
            .ok_or(Malformed::impossible("attr.ids", ids.offset))?;
        let size = declared_attr_size(attr).unwrap_or(attr_size).min(attr_size);
        attrs.push(Attr::new(&attr.rest[..size as usize], ids.words().collect()));
    }
    Ok(attrs)
}

/// The `size` field of the attr at `attr`. The first attrs left it 0.
fn declared_attr_size(mut attr: Cursor<'_>) -> Parsed<u64> {
    attr.u32("attr.type")?;
    let offset = attr.offset;
    match attr.u32("attr.size")? as usize {
        0 => Ok(layout::ATTR_SIZE_VER0 as u64),
        1..layout::ATTR_SIZE_VER0 => Err(Malformed::impossible("attr.size", offset)),
        size => Ok(size as u64),
    }
}

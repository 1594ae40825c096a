//! What a perf.data says before its records: its events, and where its sections are.

use std::collections::BTreeMap;
use std::ops::Range;

use super::cursor::{ByteCursor, Malformed, ReadResult};
use super::layout::{self, FileHeader, FileSection, record};
use super::{Attr, Attrs, Features, MappedFile, Record, Records};

/// `PERF_EVENT_UPDATE__NAME`.
const UPDATE_NAME: u64 = 2;

/// Records that perf writes only while it drains the kernel's buffers, so a `FINISHED_ROUND` must
/// follow them. It may synthesise other kinds after the last round.
const ONLY_IN_ROUNDS: [u32; 8] = {
    use record::*;
    [AUX, ITRACE_START, SWITCH, SWITCH_CPU_WIDE, EXIT, SAMPLE, COMPRESSED, COMPRESSED2]
};

/// The file header and what it points to. In pipe mode, all of this comes from records.
#[derive(Debug, Default)]
pub(super) struct PerfHeader {
    pub is_pipe: bool,
    pub attrs: Attrs,
    pub data: Range<u64>,
    pub sections: BTreeMap<u8, Range<u64>>,
    pub features: Features,
    pub ending: Ending,
    pub ignored: Vec<(u8, Malformed)>,
}

/// Whether the file is as long as its header says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    #[default]
    Whole,
    /// The recorder stopped before it wrote the size of the data, as when it is killed.
    Unfinished,
    CutInRecords,
    CutInFeatures,
}

impl PerfHeader {
    pub fn of_file(file: &[u8]) -> ReadResult<Self> {
        let raw: &FileHeader = ByteCursor::at(file, 0).read("the file header")?;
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
        let mut table = ByteCursor::at(file, self.data.end);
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
        // If the file is truncated, the first bad section starts after the last whole one and
        // within the file. Any other entry that points past the end is merely damaged.
        let whole_end = self.sections.values().map(|range| range.end).fold(table.offset, u64::max);
        let is_cut = |(_, damage): &(u8, Malformed)| {
            (whole_end..=file.len() as u64).contains(&damage.offset)
        };
        if self.ending == Ending::CutInFeatures || self.ignored.iter().any(is_cut) {
            self.ending = Ending::CutInFeatures;
            self.ignored.clear();
        }
    }

    pub fn of_pipe(file: &MappedFile) -> ReadResult<Self> {
        let data = layout::PIPE_HEADER_SIZE..u64::MAX;
        let mut records = Records::new(file, part(file, &data), &[]);
        let mut header = Self { is_pipe: true, data, ..Self::default() };
        // perf ends each pass over its buffers with FINISHED_ROUND, which other writers may not.
        let (mut is_from_perf, mut is_in_round) = (false, false);
        while let Some(record) = records.next_stored() {
            // Damaged records are reported later, by the pass that reads them all.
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

    fn add_pipe_record(&mut self, record: &Record<'_>) -> ReadResult<()> {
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

    pub fn read_features(&mut self, file: &[u8]) {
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

/// As much of `range` as the file has.
pub(super) fn part<'a>(file: &'a [u8], range: &Range<u64>) -> ByteCursor<'a> {
    ByteCursor::at(&file[..range.end.min(file.len() as u64) as usize], range.start)
}

impl FileSection {
    fn range(&self) -> Range<u64> {
        self.offset.get()..self.offset.get().saturating_add(self.size.get())
    }

    fn within<'a>(&self, file: &'a [u8], field: &'static str) -> ReadResult<ByteCursor<'a>> {
        ByteCursor::at(file, self.offset.get()).part(self.size.get(), field)
    }
}

fn read_attrs(file: &[u8], header: &FileHeader) -> ReadResult<Attrs> {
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

/// The `size` field of the attr at `attr`. The oldest versions of perf leave it 0.
fn declared_attr_size(mut attr: ByteCursor<'_>) -> ReadResult<u64> {
    attr.u32("attr.type")?;
    let offset = attr.offset;
    match attr.u32("attr.size")? as usize {
        0 => Ok(layout::ATTR_SIZE_VER0 as u64),
        1..layout::ATTR_SIZE_VER0 => Err(Malformed::impossible("attr.size", offset)),
        size => Ok(size as u64),
    }
}

//! What goes around the records: the events, the build IDs and the feature sections.

use std::collections::BTreeMap;

use hwtrace_capture::Result;
use hwtrace_capture::perf::layout::{self, FileHeader, FileSection, feature, misc, record, sample};
use hwtrace_capture::perf::{BuildIdEntry, PerfFile};
use hwtrace_plugin_api::NO_ID;
use zerocopy::{FromZeros, IntoBytes};

use super::events::{ATTR_SIZE, OutputEvent};
use super::records::RecordEncoder;
use crate::destination::Destination;
use crate::output_buffer::OutputBuffer;

/// The feature sections that describe the input's events or storage, and so are wrong for the
/// output.
const STALE_FEATURES: [u8; 5] = [
    feature::GROUP_DESC,
    feature::AUXTRACE,
    feature::DIR_FORMAT,
    feature::COMPRESSED,
    feature::BRANCH_STACK,
];

/// A file has its header at the start and its features at the end. A pipe has both as records.
pub struct Container {
    pub output: OutputBuffer,
    /// `None` for a pipe.
    header: Option<FileHeader>,
    features: BTreeMap<u8, Vec<u8>>,
}

impl Container {
    pub fn start(out: Destination, events: &[OutputEvent], perf: Option<&PerfFile>) -> Self {
        let (is_file, features) = (out.is_file(), features(events, perf));
        let mut output = OutputBuffer::new(out);
        let header = is_file.then(|| start_file(&mut output.bytes, events));
        if !is_file {
            start_pipe(&mut output.bytes, events, &features);
        }
        Self { output, header, features }
    }

    pub fn finish(self) -> Result<()> {
        let Self { mut output, header, features } = self;
        let Some(mut header) = header else { return output.into_destination()?.commit() };
        header.data.size.set(output.position() - header.data.offset.get());
        let mut offset = output.position() as usize + features.len() * size_of::<FileSection>();
        for (&number, content) in &features {
            add_feature(&mut header, number);
            output.bytes.extend_from_slice(section(offset, content.len()).as_bytes());
            offset += content.len();
        }
        output.bytes.extend(features.into_values().flatten());
        let mut out = output.into_destination()?;
        out.rewrite_start(header.as_bytes())?;
        out.commit()
    }
}

pub(super) fn add_feature(header: &mut FileHeader, number: u8) {
    header.adds_features[usize::from(number / 8)] |= 1 << (number % 8);
}

pub(super) fn section(offset: usize, size: usize) -> FileSection {
    FileSection { offset: (offset as u64).into(), size: (size as u64).into() }
}

/// Leaves room for the header, and returns it as far as it is known.
fn start_file(out: &mut Vec<u8>, events: &[OutputEvent]) -> FileHeader {
    out.resize(size_of::<FileHeader>(), 0);
    let mut table = Vec::new();
    for event in events {
        table.extend(event.attr_bytes());
        table.extend_from_slice(section(out.len(), 8 * event.ids.len()).as_bytes());
        event.ids.iter().for_each(|&id| out.word(id));
    }
    let attrs = section(out.len(), table.len());
    out.extend(table);
    file_header(attrs, section(out.len(), 0))
}

/// The header of a file that has these sections, and no features yet.
pub(super) fn file_header(attrs: FileSection, data: FileSection) -> FileHeader {
    FileHeader {
        magic: *layout::MAGIC,
        size: (size_of::<FileHeader>() as u64).into(),
        attr_size: ((ATTR_SIZE + size_of::<FileSection>()) as u64).into(),
        attrs,
        data,
        ..FileHeader::new_zeroed()
    }
}

fn start_pipe(out: &mut Vec<u8>, events: &[OutputEvent], features: &BTreeMap<u8, Vec<u8>>) {
    out.extend(layout::MAGIC);
    out.word(layout::PIPE_HEADER_SIZE);
    for event in events {
        out.record(record::ATTR, 0, |out| {
            out.extend(event.attr_bytes());
            event.ids.iter().for_each(|&id| out.word(id));
        });
    }
    for (&number, content) in features {
        match number {
            feature::BUILD_ID => out.extend(content),
            feature::TRACING_DATA => {}
            // It has no padding, since perf tells from a feature's size which parts it has.
            _ => drop(out.record(record::FEATURE, 0, |out| {
                out.word(number.into());
                out.extend(content);
            })),
        }
    }
}

fn features(events: &[OutputEvent], perf: Option<&PerfFile>) -> BTreeMap<u8, Vec<u8>> {
    let sections = perf.into_iter().flat_map(PerfFile::feature_sections);
    let kept = sections.filter(|(number, _)| !STALE_FEATURES.contains(number));
    let mut features: BTreeMap<_, _> =
        kept.map(|(number, content)| (number, content.to_vec())).collect();
    features.insert(feature::EVENT_DESC, event_descriptions(events));
    if let Some((perf, table)) = perf.zip(features.get_mut(&feature::BUILD_ID)) {
        table.clear();
        perf.build_ids().for_each(|entry| write_build_id(table, entry));
    }
    if events.iter().any(|event| event.has(sample::BRANCH_STACK)) {
        features.insert(feature::BRANCH_STACK, Vec::new());
    }
    features
}

/// A row of the table, which is also a whole record for a pipe.
fn write_build_id(out: &mut Vec<u8>, entry: BuildIdEntry<'_>) {
    let mut fields = layout::BuildId::new_zeroed();
    fields.pid.set(NO_ID);
    fields.size = entry.id.len() as u8;
    fields.data[..entry.id.len()].copy_from_slice(entry.id);
    let body = [fields.as_bytes(), entry.filename].concat();
    out.record(record::BUILD_ID, entry.mode.0 as u16 | misc::BUILD_ID_SIZE, |out| {
        out.padded(&body)
    });
}

fn event_descriptions(events: &[OutputEvent]) -> Vec<u8> {
    let mut out = Vec::new();
    out.halves(events.len() as u32, ATTR_SIZE as u32);
    for event in events {
        let mut name = Vec::new();
        name.padded(event.name.as_bytes());
        out.extend(event.attr_bytes());
        out.halves(event.ids.len() as u32, name.len() as u32);
        out.extend(name);
        event.ids.iter().for_each(|&id| out.word(id));
    }
    out
}

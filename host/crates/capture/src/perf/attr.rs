//! The events that were recorded, and which of them a record belongs to.

use std::ops::Deref;

use rustc_hash::FxHashMap;
use zerocopy::{FromZeros, IntoBytes};

use super::Record;
use super::layout::{ATTR_SAMPLE_ID_ALL, EventAttr, exclude, record, sample};

/// One event.
#[derive(Clone, Debug)]
pub struct Attr {
    /// The `perf_event_attr` as the file has it.
    pub bytes: Vec<u8>,
    /// Its fields; those that an older attr lacks are zero.
    pub fields: EventAttr,
    /// The sample ids: one for each CPU or thread that the event was opened on.
    pub ids: Vec<u64>,
    /// Such as `cycles:u`; empty if the file does not say.
    pub name: String,
}

impl Attr {
    pub fn new(bytes: &[u8], ids: Vec<u64>) -> Self {
        let mut fields = EventAttr::new_zeroed();
        let known = bytes.len().min(size_of::<EventAttr>());
        fields.as_mut_bytes()[..known].copy_from_slice(&bytes[..known]);
        Self { bytes: bytes.to_vec(), fields, ids, name: String::new() }
    }

    /// The number of the event's PMU.
    pub fn pmu_type(&self) -> u32 {
        self.fields.kind.get()
    }

    pub fn excludes_kernel(&self) -> bool {
        self.fields.flags.get() & exclude::KERNEL != 0
    }

    pub fn sample_type(&self) -> u64 {
        self.fields.sample_type.get()
    }

    /// The `PERF_SAMPLE_*` fields that end the event's records, other than samples.
    pub fn sample_id_type(&self) -> u64 {
        use sample::{CPU, ID, IDENTIFIER, STREAM_ID, TID, TIME};
        match self.fields.flags.get() & ATTR_SAMPLE_ID_ALL {
            0 => 0,
            _ => self.sample_type() & (TID | TIME | ID | STREAM_ID | CPU | IDENTIFIER),
        }
    }

    /// The sample id in `record`, if it is laid out as this event's records are.
    fn id_in(&self, record: &Record<'_>) -> Option<u64> {
        let words = record.bytes.get(8..)?.as_chunks().0;
        let is_sample = record.kind == record::SAMPLE;
        let (fields, outside_id) = match is_sample {
            true => (self.sample_type(), sample::IP | sample::TID | sample::TIME | sample::ADDR),
            false => (self.sample_id_type(), sample::STREAM_ID | sample::CPU),
        };
        let skipped = match (fields & sample::IDENTIFIER, fields & sample::ID) {
            (0, 0) => return None,
            (0, _) => (fields & outside_id).count_ones() as usize,
            _ => 0,
        };
        let word = if is_sample { words.get(skipped) } else { words.iter().nth_back(skipped) };
        word.copied().map(u64::from_le_bytes)
    }
}

/// A file's events, in its order.
#[derive(Debug, Default)]
pub struct Attrs {
    attrs: Vec<Attr>,
    index_by_id: FxHashMap<u64, usize>,
}

impl Attrs {
    pub(super) fn push(&mut self, attr: Attr) {
        self.index_by_id.extend(attr.ids.iter().map(|&id| (id, self.attrs.len())));
        self.attrs.push(attr);
    }

    pub(super) fn set_name(&mut self, index: usize, name: String) {
        if let Some(attr) = self.attrs.get_mut(index) {
            attr.name = name;
        }
    }

    pub(crate) fn index_of_id(&self, id: u64) -> Option<usize> {
        self.index_by_id.get(&id).copied()
    }

    /// The event that a kernel record belongs to. perf puts the sample id in the same place for all
    /// events. The records that perf synthesises have none, and use the layout of the first event.
    pub fn index_of(&self, record: &Record<'_>) -> usize {
        match &self.attrs[..] {
            [first, _, ..] => first.id_in(record).and_then(|id| self.index_of_id(id)).unwrap_or(0),
            _ => 0,
        }
    }
}

impl Deref for Attrs {
    type Target = [Attr];

    fn deref(&self) -> &[Attr] {
        &self.attrs
    }
}

//! The file around the records.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use super::{Header, feature, misc, record};
use crate::bytes::Fields;

const MAGIC: &[u8] = b"PERFILE2";
const FILE_HEADER_SIZE: u64 = 104;
const SECTION_SIZE: u64 = 16;

/// Who, where and when: what a kernel record says besides its own fields.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    pub time: u64,
}

impl Stamp {
    pub(super) fn pid_and_tid(&self) -> u64 {
        u64::from(self.tid) << 32 | u64::from(self.pid)
    }
}

/// A perf.data that is being written. A write error waits for [`PerfData::finish`].
///
/// Dropping it unfinished leaves what a killed `perf record` does.
pub struct PerfData {
    pub stamp: Stamp,
    pub(super) header: Header,
    /// The event that AUX records belong to.
    pub(super) aux_event: usize,
    /// The index and the head of each ring buffer, by its thread and CPU.
    pub(super) rings: HashMap<(u32, u32), (u32, u64)>,
    /// The file offset and size of each AUXTRACE record.
    pub(super) auxtrace_index: Vec<[u64; 2]>,
    pub(super) position: u64,
    /// Whether it has passed for perf's own, which ends a pipe with a whole round.
    pub(super) has_finished_init: bool,
    /// The records that wait in each buffer, if the header has a target.
    unread: BTreeMap<u32, Vec<u8>>,
    /// How many IDs each event has.
    buffers: usize,
    build_ids: BTreeMap<String, Vec<u8>>,
    data_start: u64,
    out: BufWriter<File>,
    status: io::Result<()>,
}

impl PerfData {
    pub(super) fn create(header: Header, path: &Path) -> io::Result<Self> {
        let mut perf = Self {
            stamp: Stamp { pid: 1000, tid: 1000, cpu: 0, time: 1 },
            unread: BTreeMap::new(),
            buffers: header.buffers().len(),
            header,
            aux_event: 0,
            has_finished_init: false,
            rings: HashMap::new(),
            auxtrace_index: Vec::new(),
            position: 0,
            build_ids: BTreeMap::new(),
            data_start: 0,
            out: BufWriter::new(File::create(path)?),
            status: Ok(()),
        };
        if perf.header.pipe {
            perf.start_pipe();
        } else {
            perf.start_file();
        }
        Ok(perf)
    }

    /// Later records come from the main thread of `pid`.
    pub fn process(&mut self, pid: u32) -> &mut Self {
        self.thread(pid, pid)
    }

    pub fn thread(&mut self, pid: u32, tid: u32) -> &mut Self {
        (self.stamp.pid, self.stamp.tid) = (pid, tid);
        self
    }

    pub fn cpu(&mut self, cpu: u32) -> &mut Self {
        self.stamp.cpu = cpu;
        self
    }

    pub fn time(&mut self, time: u64) -> &mut Self {
        self.stamp.time = time;
        self
    }

    /// Any bytes, for damage that no record can express.
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        if self.status.is_ok() {
            self.status = self.out.write_all(bytes);
        }
        self.position += bytes.len() as u64;
        self
    }

    /// Any record, exactly as given.
    pub fn record(&mut self, kind: u32, misc: u16, body: &[u8]) -> &mut Self {
        self.raw(&framed(kind, misc, body))
    }

    /// A record of the kernel's for the event at `event`, with the stamp appended.
    pub fn stamped(&mut self, event: usize, kind: u32, misc: u16, body: Vec<u8>) -> &mut Self {
        let sample_id = self.header.events[event].sample_id(&self.stamp, self.id(event));
        let record = framed(kind, misc, &body.align(8).bytes(&sample_id));
        match self.buffer() {
            Some(buffer) => self.unread.entry(buffer).or_default().extend(record),
            None => _ = self.raw(&record),
        }
        self
    }

    /// The ID that the current thread's records have for the event at index `event`.
    pub(super) fn id(&self, event: usize) -> u64 {
        (event * self.buffers) as u64 + u64::from(self.buffer().unwrap_or(0)) + 1
    }

    /// Writes the records that wait in the buffers up to `last`, as perf reads them: in turn.
    pub(super) fn read_buffers(&mut self, last: u32) -> &mut Self {
        while let Some(buffer) = self.unread.first_entry().filter(|it| *it.key() <= last) {
            let records = buffer.remove();
            self.raw(&records);
        }
        self
    }

    pub fn finished_round(&mut self) -> &mut Self {
        self.read_buffers(u32::MAX).record(record::FINISHED_ROUND, 0, &[])
    }

    /// Lists a file in the build-ID table. A path that names the kernel is listed as the kernel's.
    pub fn build_id(&mut self, path: &str, id: &[u8]) -> &mut Self {
        let in_kernel = path.starts_with("[kernel") || path.ends_with(".ko");
        let misc = misc::BUILD_ID_SIZE | if in_kernel { misc::KERNEL } else { misc::USER };
        let padded = Vec::from(id).align(20).u32(id.len() as u32);
        let body = Vec::new().u32(super::ANY).bytes(&padded).c_string(path, 64);
        if self.header.pipe {
            return self.record(record::HEADER_BUILD_ID, misc, &body.u32(0));
        }
        self.build_ids.insert(path.into(), framed(0, misc, &body));
        self
    }

    /// Writes the feature sections and completes the header.
    pub fn finish(mut self) -> io::Result<()> {
        self.read_buffers(u32::MAX);
        if self.header.pipe {
            if self.has_finished_init {
                self.finished_round();
            }
            return self.status.and_then(|()| self.out.flush());
        }
        let data_size = self.position - self.data_start;
        let sections = self.header.sections(self.sections_of_records());
        let mut at = self.position + SECTION_SIZE * sections.len() as u64;
        let mut present = [0; 4];
        for (&number, section) in &sections {
            self.raw(&Vec::new().words(&[at, section.len() as u64]));
            at += section.len() as u64;
            present[number as usize / 64] |= 1 << (number % 64);
        }
        for section in sections.values() {
            self.raw(section);
        }
        let file_header = self.file_header(data_size, present);
        self.status?;
        self.out.rewind()?;
        self.out.write_all(&file_header)?;
        self.out.flush()
    }

    fn sections_of_records(&self) -> Vec<(u32, Vec<u8>)> {
        let index = &self.auxtrace_index;
        let mut sections = Vec::new();
        if !self.build_ids.is_empty() {
            sections
                .push((feature::BUILD_ID, self.build_ids.values().flatten().copied().collect()));
        }
        if !index.is_empty() {
            let table = Vec::new().u64(index.len() as u64).words(index.as_flattened());
            sections.push((feature::AUXTRACE, table));
        }
        sections
    }

    fn start_pipe(&mut self) {
        self.raw(&Vec::from(MAGIC).u64(16));
        for (event, attr) in self.header.events.clone().iter().enumerate() {
            self.record(record::HEADER_ATTR, 0, &attr.encode().words(&self.header.ids(event)));
        }
        for (number, section) in self.header.sections(Vec::new()) {
            let body = Vec::new().u64(number.into()).bytes(&section).align(8);
            self.record(record::HEADER_FEATURE, 0, &body);
        }
    }

    /// The file header, each event's IDs, then each event's attr with the place of its IDs.
    fn start_file(&mut self) {
        let events = &self.header.events;
        let ids = Vec::new().words(&Vec::from_iter(1..=(events.len() * self.buffers) as u64));
        let size = 8 * self.buffers as u64;
        let table = events.iter().zip(0..).fold(ids, |out, (attr, index)| {
            out.bytes(&attr.encode()).words(&[FILE_HEADER_SIZE + size * index, size])
        });
        self.data_start = FILE_HEADER_SIZE + table.len() as u64;
        self.raw(&self.file_header(0, [0; 4])).raw(&table);
    }

    fn file_header(&self, data_size: u64, features: [u64; 4]) -> Vec<u8> {
        let events = self.header.events.len() as u64;
        let entry_size = u64::from(self.header.attr_size()) + SECTION_SIZE;
        Vec::from(MAGIC)
            .words(&[FILE_HEADER_SIZE, entry_size])
            .words(&[FILE_HEADER_SIZE + 8 * events * self.buffers as u64, entry_size * events])
            .words(&[self.data_start, data_size, 0, 0])
            .words(&features)
    }
}

fn framed(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    let size = u16::try_from(8 + body.len()).expect("a record holds less than 64 KiB");
    Vec::new().u32(kind).u16(misc).u16(size).bytes(body)
}

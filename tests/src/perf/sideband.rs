//! Records about threads, their memory, and ordinary samples.

use super::attr::mode_of;
use super::{PerfData, Sample, attr_flag, misc, record};
use crate::bytes::Fields;

/// A range of memory, as an MMAP2 record gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub path: String,
    pub start: u64,
    pub size: u64,
    pub file_offset: u64,
    pub executable: bool,
    /// Empty if the capture does not give one.
    pub build_id: Vec<u8>,
}

impl Mapping {
    /// Executable memory from the start of a file.
    pub fn code(path: &str, start: u64, size: u64) -> Self {
        Self { path: path.into(), start, size, file_offset: 0, executable: true, build_id: vec![] }
    }

    /// Writable memory, as `perf record -d` notes it.
    pub fn data(path: &str, start: u64, size: u64) -> Self {
        Self { executable: false, ..Self::code(path, start, size) }
    }

    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size
    }
}

impl PerfData {
    /// The current thread takes a new name.
    pub fn comm(&mut self, name: &str) -> &mut Self {
        self.sideband(record::COMM, 0, self.ids().c_string(name, 8))
    }

    /// The current thread starts a new program.
    pub fn exec(&mut self, name: &str) -> &mut Self {
        self.sideband(record::COMM, misc::COMM_EXEC, self.ids().c_string(name, 8))
    }

    /// The current thread starts the thread `tid` of process `pid`.
    pub fn fork(&mut self, pid: u32, tid: u32) -> &mut Self {
        self.task(record::FORK, pid, tid)
    }

    pub fn exit(&mut self) -> &mut Self {
        self.task(record::EXIT, self.stamp.pid, self.stamp.tid)
    }

    /// Maps memory into the current process, and lists its build ID in the file's table.
    /// An address in the upper half makes a kernel mapping, which belongs to process
    /// [`ANY`](super::ANY).
    pub fn mmap(&mut self, mapping: &Mapping) -> &mut Self {
        if !mapping.build_id.is_empty() {
            self.build_id(&mapping.path.replace("]_text", "]"), &mapping.build_id);
        }
        self.mmap2(mapping, 0, &[0; 24])
    }

    /// As [`PerfData::mmap`], but with the build ID in the record, as `--buildid-mmap` has it.
    pub fn mmap_with_build_id(&mut self, mapping: &Mapping) -> &mut Self {
        let id = &mapping.build_id;
        self.mmap2(
            mapping,
            misc::MMAP_BUILD_ID,
            &Vec::new().u32(id.len() as u32).bytes(id).align(24),
        )
    }

    /// The current CPU switches to another thread, which becomes the current one.
    pub fn switch_to(&mut self, pid: u32, tid: u32) -> &mut Self {
        let previous = self.ids();
        self.sideband(record::SWITCH_CPU_WIDE, misc::SWITCH_OUT, Vec::new().u32(pid).u32(tid));
        self.thread(pid, tid).sideband(record::SWITCH_CPU_WIDE, 0, previous)
    }

    /// The current thread gets the CPU, as a capture of one process sees it.
    pub fn switch_in(&mut self) -> &mut Self {
        self.sideband(record::SWITCH, 0, Vec::new())
    }

    pub fn switch_out(&mut self) -> &mut Self {
        self.sideband(record::SWITCH, misc::SWITCH_OUT, Vec::new())
    }

    /// The kernel patches its own code.
    pub fn text_poke(&mut self, address: u64, old: &[u8], new: &[u8]) -> &mut Self {
        let sizes = Vec::new().u64(address).u16(old.len() as u16).u16(new.len() as u16);
        self.sideband(record::TEXT_POKE, misc::KERNEL, sizes.bytes(old).bytes(new))
    }

    /// A sample of the event at index `event`.
    pub fn sample(&mut self, event: usize, sample: &Sample) -> &mut Self {
        let body = self.header.events[event].sample(sample, &self.stamp, self.id(event));
        self.record(record::SAMPLE, sample.mode(), &body)
    }

    pub(super) fn ids(&self) -> Vec<u8> {
        Vec::new().u64(self.stamp.pid_and_tid())
    }

    fn task(&mut self, kind: u32, pid: u32, tid: u32) -> &mut Self {
        let parent = self.stamp;
        let body = Vec::new().u32(pid).u32(parent.pid).u32(tid).u32(parent.tid).u64(parent.time);
        self.sideband(kind, 0, body)
    }

    fn mmap2(&mut self, mapping: &Mapping, flags: u16, file_identity: &[u8]) -> &mut Self {
        const READ_EXECUTE: u32 = 5;
        const READ_WRITE: u32 = 3;
        const PRIVATE: u32 = 2;
        let mode = mode_of(mapping.start);
        let ids = if mode == misc::KERNEL { Vec::new().u32(super::ANY).u32(0) } else { self.ids() };
        let (protection, data) =
            if mapping.executable { (READ_EXECUTE, 0) } else { (READ_WRITE, misc::MMAP_DATA) };
        let body = ids
            .words(&[mapping.start, mapping.size, mapping.file_offset])
            .bytes(file_identity)
            .u32(protection)
            .u32(PRIVATE)
            .c_string(&mapping.path, 8);
        self.sideband(record::MMAP2, mode | data | flags, body)
    }

    fn sideband(&mut self, kind: u32, misc: u16, body: Vec<u8>) -> &mut Self {
        let tracking = self.header.events.iter().position(|attr| attr.flags & attr_flag::COMM != 0);
        self.stamped(tracking.unwrap_or(0), kind, misc, body)
    }
}

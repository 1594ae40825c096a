//! What `perf record` 7.3 writes differently for each kind of target.

use super::{ANY, Header, PerfData, attr_flag, record, sample_type};
use crate::bytes::Fields;

/// What `perf record` was told to follow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A command with this process ID, and its children. Each CPU has a buffer.
    Command(u32),
    /// `--per-thread`: each of these threads has a buffer.
    Threads(Vec<u32>),
    /// `-a`.
    AllCpus,
}

impl Header {
    /// Makes the events of [`Header::aux`] what perf makes them for user code on `target`. Each event
    /// then has an ID for each buffer, and a buffer's records wait until perf reads that buffer.
    #[must_use]
    pub fn recording(mut self, target: Target) -> Self {
        use attr_flag::*;
        use sample_type::{CPU, IDENTIFIER, IP, TID, TIME};
        const READ_ID_AND_LOST: u64 = 0x14;
        let (flags, fields, tracking_fields) = match target {
            Target::Command(_) => (DISABLED | INHERIT | ENABLE_ON_EXEC, TIME | CPU, TIME),
            Target::Threads(_) => (DISABLED | ENABLE_ON_EXEC, CPU, 0),
            Target::AllCpus => (0, TIME | CPU, TIME | CPU),
        };
        let tracking = CONTEXT_SWITCH | KSYMBOL | BPF_EVENT | BUILD_ID;
        let of_each = [(DISABLED, fields), (tracking, tracking_fields)];
        for (attr, (own_flags, fields)) in self.events.iter_mut().zip(of_each) {
            attr.flags |= flags | own_flags | EXCLUDE_KERNEL | EXCLUDE_HV;
            attr.sample_type = IP | TID | IDENTIFIER | fields;
            (attr.size, attr.read_format) = (144, READ_ID_AND_LOST);
        }
        Self { per_thread: matches!(target, Target::Threads(_)), target: Some(target), ..self }
    }

    /// The thread and the CPU of each buffer, in perf's order.
    pub(super) fn buffers(&self) -> Vec<(u32, u32)> {
        match &self.target {
            None => vec![(ANY, ANY)],
            Some(Target::Command(pid)) => (0..self.cpus).map(|cpu| (*pid, cpu)).collect(),
            Some(Target::Threads(tids)) => tids.iter().map(|&tid| (tid, ANY)).collect(),
            Some(Target::AllCpus) => (0..self.cpus).map(|cpu| (ANY, cpu)).collect(),
        }
    }

    /// The IDs of the event at index `event`, one for each buffer.
    pub(super) fn ids(&self, event: usize) -> Vec<u64> {
        let buffers = self.buffers().len();
        (1..=buffers).map(|number| (event * buffers + number) as u64).collect()
    }
}

impl PerfData {
    pub fn target(&self) -> Option<&Target> {
        self.header.target.as_ref()
    }

    /// The buffer that takes the current thread's records, if the header has a [`Target`].
    pub(super) fn buffer(&self) -> Option<u32> {
        Some(match self.header.target.as_ref()? {
            Target::Threads(tids) => tids.iter().position(|&tid| tid == self.stamp.tid)? as u32,
            _ => self.stamp.cpu,
        })
    }

    /// Says which buffer, CPU and thread each ID belongs to.
    pub fn id_index(&mut self) -> &mut Self {
        let wide = |number: u32| i64::from(number.cast_signed()).cast_unsigned();
        let mut entries = Vec::new();
        for event in 0..self.header.events.len() {
            let places = self.header.buffers().into_iter().zip(0..);
            for (id, ((tid, cpu), index)) in self.header.ids(event).into_iter().zip(places) {
                entries.push([id, index, wide(cpu), wide(tid)]);
            }
        }
        let body = Vec::new().u64(entries.len() as u64).words(entries.as_flattened());
        self.record(record::ID_INDEX, 0, &body)
    }

    /// The last records that perf writes itself: the target's threads and CPUs, and FINISHED_INIT.
    pub fn finished_init(&mut self) -> &mut Self {
        const CPU_LIST: u16 = 0;
        const CPU_RANGE: u16 = 2;
        let mut tids = Vec::from_iter(self.header.buffers().into_iter().map(|(tid, _)| tid));
        tids.dedup();
        let threads = tids.iter().fold(Vec::new().u64(tids.len() as u64), |out, tid| {
            out.words(&[i64::from(tid.cast_signed()).cast_unsigned(), 0, 0])
        });
        let cpus = if self.header.per_thread {
            Vec::new().u16(CPU_LIST).u16(1).u16(u16::MAX).u16(0)
        } else {
            Vec::new().u16(CPU_RANGE).u16(0).u16(0).u16(self.header.cpus as u16 - 1)
        };
        self.record(record::THREAD_MAP, 0, &threads).record(record::CPU_MAP, 0, &cpus);
        self.has_finished_init = true;
        self.record(record::FINISHED_INIT, 0, &[])
    }
}

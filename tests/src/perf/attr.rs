//! Event attributes, and the layouts that follow from their sample type.

use super::{Stamp, misc};
use crate::bytes::Fields;

/// `PERF_SAMPLE_*` bits: the fields that the writer can fill.
pub mod sample_type {
    pub const IP: u64 = 1;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const AUX: u64 = 1 << 20;
    /// What `perf record` asks for beside an AUX trace.
    pub const USUAL: u64 = IP | TID | TIME | CPU | IDENTIFIER;
}

/// Bits of the flags word of `perf_event_attr`.
pub mod attr_flag {
    pub const DISABLED: u64 = 1;
    pub const INHERIT: u64 = 1 << 1;
    pub const EXCLUDE_USER: u64 = 1 << 4;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const EXCLUDE_HV: u64 = 1 << 6;
    pub const MMAP: u64 = 1 << 8;
    pub const COMM: u64 = 1 << 9;
    pub const ENABLE_ON_EXEC: u64 = 1 << 12;
    pub const TASK: u64 = 1 << 13;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const MMAP2: u64 = 1 << 23;
    pub const COMM_EXEC: u64 = 1 << 24;
    pub const CONTEXT_SWITCH: u64 = 1 << 26;
    pub const KSYMBOL: u64 = 1 << 29;
    pub const BPF_EVENT: u64 = 1 << 30;
    pub const TEXT_POKE: u64 = 1 << 33;
    pub const BUILD_ID: u64 = 1 << 34;
}

/// A `perf_event_attr` and the event's name.
#[derive(Clone, Debug)]
pub struct Attr {
    pub name: String,
    pub kind: u32,
    /// The struct is cut or padded to this many bytes.
    pub size: u32,
    /// `config`, `config1` and `config2`.
    pub config: [u64; 3],
    pub period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    pub aux_sample_size: u32,
}

/// The fields of a sample that its [`Stamp`] does not give.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub ip: u64,
    pub addr: u64,
    pub period: u64,
    pub callchain: Vec<u64>,
    /// Padded with zeros to whole words.
    pub aux: Vec<u8>,
}

impl Sample {
    pub(super) fn mode(&self) -> u16 {
        mode_of(self.ip)
    }
}

/// The upper half of the address space is the kernel's.
pub(super) fn mode_of(address: u64) -> u16 {
    if address >> 63 == 1 { misc::KERNEL } else { misc::USER }
}

impl Attr {
    pub fn new(name: &str, kind: u32, config: u64) -> Self {
        const READ_FORMAT_ID: u64 = 4;
        Self {
            name: name.into(),
            kind,
            size: 128,
            config: [config, 0, 0],
            period: 1,
            sample_type: sample_type::USUAL,
            read_format: READ_FORMAT_ID,
            flags: attr_flag::SAMPLE_ID_ALL,
            aux_sample_size: 0,
        }
    }

    /// The dummy event that carries the sideband records.
    pub fn tracking() -> Self {
        use attr_flag::*;
        let mut attr = Self::new("dummy:u", 1, 9);
        attr.flags |= EXCLUDE_KERNEL | EXCLUDE_HV | MMAP | MMAP2 | COMM | COMM_EXEC | TASK;
        attr
    }

    /// A sampling event on CPU cycles.
    pub fn cycles(period: u64) -> Self {
        let sample_type = sample_type::USUAL | sample_type::PERIOD;
        Self { period, sample_type, ..Self::new("cycles", 0, 0) }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let [config, config1, config2] = self.config;
        let mut out = Vec::new()
            .u32(self.kind)
            .u32(self.size)
            .words(&[config, self.period, self.sample_type, self.read_format, self.flags])
            .words(&[0, config1, config2, 0, 0, 0, 0, 0])
            .u32(self.aux_sample_size);
        out.resize(self.size as usize, 0);
        out
    }

    /// What ends each kernel record other than a sample.
    pub(super) fn sample_id(&self, stamp: &Stamp, id: u64) -> Vec<u8> {
        use sample_type::*;
        if self.flags & attr_flag::SAMPLE_ID_ALL == 0 {
            return Vec::new();
        }
        self.select(&[
            (TID, &[stamp.pid_and_tid()]),
            (TIME, &[stamp.time]),
            (ID, &[id]),
            (CPU, &[stamp.cpu.into()]),
            (IDENTIFIER, &[id]),
        ])
    }

    pub(super) fn sample(&self, sample: &Sample, stamp: &Stamp, id: u64) -> Vec<u8> {
        use sample_type::*;
        let aux = sample.aux.clone().align(8);
        let out = self.select(&[
            (IDENTIFIER, &[id]),
            (IP, &[sample.ip]),
            (TID, &[stamp.pid_and_tid()]),
            (TIME, &[stamp.time]),
            (ADDR, &[sample.addr]),
            (ID, &[id]),
            (CPU, &[stamp.cpu.into()]),
            (PERIOD, &[sample.period]),
            (CALLCHAIN, &[sample.callchain.len() as u64]),
            (CALLCHAIN, &sample.callchain),
            (AUX, &[aux.len() as u64]),
        ]);
        if self.sample_type & AUX == 0 { out } else { out.bytes(&aux) }
    }

    fn select(&self, fields: &[(u64, &[u64])]) -> Vec<u8> {
        let chosen = fields.iter().filter(|(bit, _)| self.sample_type & bit != 0);
        chosen.fold(Vec::new(), |out, (_, words)| out.words(words))
    }
}

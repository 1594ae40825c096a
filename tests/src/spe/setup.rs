//! How the profiling units were configured, and what perf records about that.

use std::io;
use std::path::Path;

use crate::perf::{Header, PMU_TYPE, PerfData, TimeConv, sample_type};
use crate::{Case, Elf};

const AUXTRACE_ARM_SPE: u32 = 4;

/// The profiling units of a machine. The default is one Neoverse V2 with timestamps.
#[derive(Clone, Debug)]
pub struct Setup {
    /// The MIDR of each CPU, from CPU 0.
    pub midrs: Vec<u64>,
    /// Of AUXTRACE_INFO: 1 or 2.
    pub info_version: u64,
    pub timestamps: bool,
    /// Operations between samples.
    pub period: u64,
    pub per_thread: bool,
}

impl Default for Setup {
    fn default() -> Self {
        Self::cpus(1)
    }
}

impl Setup {
    pub fn cpus(count: usize) -> Self {
        let midrs = vec![Header::MIDR; count];
        Self { midrs, info_version: 2, timestamps: true, period: 1024, per_thread: false }
    }

    /// Writes the case's capture: process 1000, `prog`, runs `/prog` on CPU 0.
    pub fn capture(&self, case: &Case, program: &Elf, records: &[u8]) {
        let perf = self.create(case.data()).expect("cannot create the capture");
        case.capture(perf, program, records, 0);
    }

    /// Starts a capture with the usual [`Setup::header`] and the [`Setup::preamble`].
    pub fn create(&self, path: impl AsRef<Path>) -> io::Result<PerfData> {
        let mut perf = self.header().create(path)?;
        self.preamble(&mut perf);
        Ok(perf)
    }

    pub fn header(&self) -> Header {
        const PHYSICAL_ADDRESSES: u64 = 2;
        /// `PERF_SAMPLE_DATA_SRC`, which perf asks for although the event makes no samples.
        const DATA_SOURCE: u64 = 1 << 15;
        let config = PHYSICAL_ADDRESSES | u64::from(self.timestamps);
        let mut header = Header::aux("arm_spe_0", config).cpus(self.midrs.len() as u32);
        header.events[0].period = self.period;
        header.events[0].sample_type |= DATA_SOURCE;
        if self.per_thread {
            // perf then records neither the time nor the CPU of anything.
            let absent = sample_type::TIME | sample_type::CPU;
            header.events.iter_mut().for_each(|event| event.sample_type &= !absent);
        }
        Header { cpuid: self.midrs[0], per_thread: self.per_thread, ..header }
    }

    /// TIME_CONV and AUXTRACE_INFO.
    pub fn preamble(&self, perf: &mut PerfData) {
        perf.time_conv(TimeConv::default()).auxtrace_info(AUXTRACE_ARM_SPE, &self.info());
    }

    /// The words of AUXTRACE_INFO.
    pub fn info(&self) -> Vec<u64> {
        const HEADER_WORDS: u64 = 4;
        const CPU_MAGIC: u64 = 0x1010_1010_1010_1010;
        const MINIMUM_PERIOD: u64 = 1024;
        /// The events that a Neoverse V2 can filter on.
        const EVENT_FILTER: u64 = 0xffff_0000_ff06_08ea;
        let pmu = u64::from(PMU_TYPE);
        if self.info_version == 1 {
            return vec![pmu, u64::from(!self.per_thread)];
        }
        let mut words = vec![self.info_version, HEADER_WORDS, pmu, self.midrs.len() as u64];
        for (&midr, cpu) in self.midrs.iter().zip(0..) {
            let parameters = [midr, pmu, MINIMUM_PERIOD, EVENT_FILTER];
            words.extend([CPU_MAGIC, cpu, parameters.len() as u64]);
            words.extend(parameters);
        }
        words
    }
}

//! Writes perf.data as `perf record` lays it out.
//!
//! A [`Header`] describes the events and the machine. [`PerfData`] then streams records, each
//! stamped with the thread, CPU and time that were last set:
//!
//! ```
//! # use hwtrace_tests::{Case, perf::*};
//! # let case = Case::new();
//! let mut perf = Header::aux("vendor_pmu0", 0).cpus(2).create(case.data())?;
//! perf.auxtrace_info(99, &[PMU_TYPE.into()]);
//! perf.process(42).cpu(1).time(1000).exec("prog").mmap(&Mapping::code("/prog", 0x40_0000, 0x1000));
//! perf.time(2000).trace(b"12345678", 0);
//! perf.finish()?;
//! # Ok::<(), std::io::Error>(())
//! ```

mod attr;
mod aux_records;
mod either_endian;
mod file;
mod header;
mod read;
mod sideband;
mod target;

pub use attr::{Attr, Sample, attr_flag, sample_type};
pub use aux_records::{Auxtrace, TimeConv, aux_flag};
pub use either_endian::EitherEndian;
pub use file::{PerfData, Stamp};
pub use header::{Header, feature};
pub use read::{aux_bytes, records};
pub use sideband::Mapping;
pub use target::Target;

/// The type number of the first AUX PMU in a [`Header`]. Later ones count up from it.
pub const PMU_TYPE: u32 = 9;
/// Stands for no particular process, thread or CPU.
pub const ANY: u32 = u32::MAX;

/// `PERF_RECORD_MISC_*` bits.
pub mod misc {
    pub const KERNEL: u16 = 1;
    pub const USER: u16 = 2;
    pub const GUEST_KERNEL: u16 = 4;
    pub const GUEST_USER: u16 = 5;
    pub const COMM_EXEC: u16 = 1 << 13;
    pub const SWITCH_OUT: u16 = 1 << 13;
    pub const MMAP_DATA: u16 = 1 << 13;
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
    pub const BUILD_ID_SIZE: u16 = 1 << 15;
}

/// `PERF_RECORD_*` types.
pub mod record {
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const AUX: u32 = 11;
    pub const ITRACE_START: u32 = 12;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    pub const TEXT_POKE: u32 = 20;
    pub const AUX_OUTPUT_HW_ID: u32 = 21;
    pub const HEADER_ATTR: u32 = 64;
    pub const HEADER_BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const ID_INDEX: u32 = 69;
    pub const AUXTRACE_INFO: u32 = 70;
    pub const AUXTRACE: u32 = 71;
    pub const THREAD_MAP: u32 = 73;
    pub const CPU_MAP: u32 = 74;
    pub const TIME_CONV: u32 = 79;
    pub const HEADER_FEATURE: u32 = 80;
    pub const FINISHED_INIT: u32 = 82;
}

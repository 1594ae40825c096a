//! The structures and numbers of perf.data, under the names that Linux gives them.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub const MAGIC: &[u8; 8] = b"PERFILE2";
pub const MAGIC_BIG_ENDIAN: &[u8; 8] = b"2ELIFREP";
/// The header of a file that was written to a pipe is only the magic and this size.
pub const PIPE_HEADER_SIZE: u64 = 16;

macro_rules! layouts {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }
    )*};
}

layouts! {
    FileSection { offset: U64, size: U64 }
    FileHeader {
        magic: [u8; 8],
        size: U64,
        attr_size: U64,
        attrs: FileSection,
        data: FileSection,
        event_types: FileSection,
        adds_features: [u8; 32],
    }
    /// `perf_event_attr`, as far as we read it. Older ones are shorter and newer ones longer.
    EventAttr {
        kind: U32,
        size: U32,
        config: U64,
        sample_period: U64,
        sample_type: U64,
        read_format: U64,
        flags: U64,
        wakeup_events: U32,
        bp_type: U32,
        config1: U64,
        config2: U64,
        branch_sample_type: U64,
        sample_regs_user: U64,
        sample_stack_user: U32,
        clockid: U32,
        sample_regs_intr: U64,
        aux_watermark: U32,
        sample_max_stack: U16,
        reserved: U16,
        aux_sample_size: U32,
        aux_action: U32,
    }
    EventHeader { kind: U32, misc: U16, size: U16 }
    Mmap { pid: U32, tid: U32, start: U64, len: U64, pgoff: U64 }
    /// What `PERF_RECORD_MMAP2` adds. `identity` is a device and inode, or a size and build ID.
    Mmap2 { identity: [u8; 24], prot: U32, flags: U32 }
    Inode { maj: U32, min: U32, ino: U64, ino_generation: U64 }
    Thread { pid: U32, tid: U32 }
    /// `PERF_RECORD_FORK` and `PERF_RECORD_EXIT`.
    Fork { pid: U32, ppid: U32, tid: U32, ptid: U32, time: U64 }
    Aux { aux_offset: U64, aux_size: U64, flags: U64 }
    Auxtrace { size: U64, offset: U64, reference: U64, idx: U32, tid: U32, cpu: U32 }
    Ksymbol { addr: U64, len: U32, ksym_type: U16, flags: U16 }
    TextPoke { addr: U64, old_len: U16, new_len: U16 }
    TimeConv { time_shift: U64, time_mult: U64, time_zero: U64 }
    /// What Linux 5.10 added to `PERF_RECORD_TIME_CONV`.
    TimeConvShort { time_cycles: U64, time_mask: U64, cap_user_time_zero: u8, cap_user_time_short: u8 }
    IdIndexEntry { id: U64, idx: U64, cpu: U64, tid: U64 }
    BuildId { pid: U32, data: [u8; 20], size: u8, reserved: [u8; 3] }
    BranchEntry { from: U64, to: U64, flags: U64 }
}

/// `PERF_RECORD_*`.
pub mod record {
    macro_rules! kinds {
        ($($name:ident = $number:literal,)*) => {
            $(pub const $name: u32 = $number;)*
            pub(crate) const NAMES: &[(u32, &str)] = &[$(($number, stringify!($name))),*];
        };
    }

    kinds! {
        MMAP = 1, LOST = 2, COMM = 3, EXIT = 4, THROTTLE = 5, UNTHROTTLE = 6, FORK = 7, READ = 8,
        SAMPLE = 9, MMAP2 = 10, AUX = 11, ITRACE_START = 12, LOST_SAMPLES = 13, SWITCH = 14,
        SWITCH_CPU_WIDE = 15, NAMESPACES = 16, KSYMBOL = 17, BPF_EVENT = 18, CGROUP = 19,
        TEXT_POKE = 20, AUX_OUTPUT_HW_ID = 21, CALLCHAIN_DEFERRED = 22,
        ATTR = 64, EVENT_TYPE = 65, TRACING_DATA = 66, BUILD_ID = 67, FINISHED_ROUND = 68,
        ID_INDEX = 69, AUXTRACE_INFO = 70, AUXTRACE = 71, AUXTRACE_ERROR = 72, THREAD_MAP = 73,
        CPU_MAP = 74, STAT_CONFIG = 75, STAT = 76, STAT_ROUND = 77, EVENT_UPDATE = 78,
        TIME_CONV = 79, FEATURE = 80, COMPRESSED = 81, FINISHED_INIT = 82, COMPRESSED2 = 83,
        BPF_METADATA = 84, SCHEDSTAT_CPU = 85, SCHEDSTAT_DOMAIN = 86,
    }

    /// Records from here on come from the recorder, not the kernel, and have no sample id.
    pub const USER_TYPE_START: u32 = 64;
    /// The kinds that Linux and perf have, with room for those they may add.
    pub const PERF_TYPES: std::ops::Range<u32> = 0..256;
    /// simpleperf's own records, which hold the top of their size in `misc`.
    pub const SIMPLEPERF_TYPES: std::ops::Range<u32> = 32768..33024;
}

/// `PERF_RECORD_MISC_*`.
pub mod misc {
    pub const CPUMODE_MASK: u16 = 7;
    pub const MMAP_DATA: u16 = 1 << 13;
    pub const COMM_EXEC: u16 = 1 << 13;
    pub const FORK_EXEC: u16 = 1 << 13;
    pub const SWITCH_OUT: u16 = 1 << 13;
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
    pub const BUILD_ID_SIZE: u16 = 1 << 15;
}

/// `PERF_SAMPLE_*`.
pub mod sample {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const WEIGHT: u64 = 1 << 14;
    pub const DATA_SRC: u64 = 1 << 15;
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const TRANSACTION: u64 = 1 << 17;
    pub const REGS_INTR: u64 = 1 << 18;
    pub const PHYS_ADDR: u64 = 1 << 19;
    pub const AUX: u64 = 1 << 20;
    pub const CGROUP: u64 = 1 << 21;
    pub const DATA_PAGE_SIZE: u64 = 1 << 22;
    pub const CODE_PAGE_SIZE: u64 = 1 << 23;
    pub const WEIGHT_STRUCT: u64 = 1 << 24;

    /// `PERF_SAMPLE_BRANCH_*`.
    pub const BRANCH_HW_INDEX: u64 = 1 << 17;
    pub const BRANCH_COUNTERS: u64 = 1 << 19;
}

/// `PERF_FORMAT_*`.
pub mod read_format {
    pub const TOTAL_TIME_ENABLED: u64 = 1 << 0;
    pub const TOTAL_TIME_RUNNING: u64 = 1 << 1;
    pub const ID: u64 = 1 << 2;
    pub const GROUP: u64 = 1 << 3;
    pub const LOST: u64 = 1 << 4;
}

/// `HEADER_*`: the numbers of feature sections.
pub mod feature {
    pub const TRACING_DATA: u8 = 1;
    pub const BUILD_ID: u8 = 2;
    pub const HOSTNAME: u8 = 3;
    pub const OSRELEASE: u8 = 4;
    pub const VERSION: u8 = 5;
    pub const ARCH: u8 = 6;
    pub const NRCPUS: u8 = 7;
    pub const CPUID: u8 = 9;
    pub const CMDLINE: u8 = 11;
    pub const EVENT_DESC: u8 = 12;
    pub const NUMA_TOPOLOGY: u8 = 14;
    pub const BRANCH_STACK: u8 = 15;
    pub const PMU_MAPPINGS: u8 = 16;
    pub const GROUP_DESC: u8 = 17;
    pub const AUXTRACE: u8 = 18;
    pub const MEM_TOPOLOGY: u8 = 22;
    pub const DIR_FORMAT: u8 = 24;
    pub const COMPRESSED: u8 = 27;
    /// simpleperf's settings, as keys and values that each end in a NUL.
    pub const SIMPLEPERF_META_INFO: u8 = 129;
    /// Records of the threads and maps that a system-wide simpleperf recording began with.
    pub const SIMPLEPERF_INIT_MAP: u8 = 134;
}

/// The `sample_id_all` bit of [`EventAttr::flags`].
pub const ATTR_SAMPLE_ID_ALL: u64 = 1 << 18;
/// The `exclude_user` and `exclude_kernel` bits of [`EventAttr::flags`].
pub(crate) const ATTR_EXCLUDED: u64 = 3 << 4;
/// The `freq` bit of [`EventAttr::flags`], which makes `sample_period` a frequency.
pub(crate) const ATTR_FREQ: u64 = 1 << 10;
pub(crate) const ATTR_USE_CLOCKID: u64 = 1 << 25;
/// `PERF_ATTR_SIZE_VER0`.
pub const ATTR_SIZE_VER0: usize = 64;
/// `PERF_TYPE_MAX`: PMUs with a driver of their own are numbered from here.
pub const FIRST_DYNAMIC_PMU: u32 = 6;
/// `PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER`.
pub const KSYMBOL_UNREGISTER: u16 = 1;
pub const PROT_EXEC: u32 = 4;

/// The bits of [`EventAttr::flags`] that say where an event does not count.
pub mod exclude {
    pub const USER: u64 = 1 << 4;
    pub const KERNEL: u64 = 1 << 5;
    pub const HYPERVISOR: u64 = 1 << 6;
    pub const HOST: u64 = 1 << 19;
    pub const GUEST: u64 = 1 << 20;
    pub const ALL: u64 = USER | KERNEL | HYPERVISOR | HOST | GUEST;
}

/// `PERF_CONTEXT_*`: the marks in a call chain that say whose addresses follow.
pub mod chain {
    pub const HYPERVISOR: u64 = -32_i64 as u64;
    pub const KERNEL: u64 = -128_i64 as u64;
    pub const USER: u64 = -512_i64 as u64;
    pub const GUEST_KERNEL: u64 = -2176_i64 as u64;
    pub const GUEST_USER: u64 = -2560_i64 as u64;
    pub const FIRST_MARK: u64 = -4095_i64 as u64;
}

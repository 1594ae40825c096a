//! What the host read from a capture for one plugin.

use abi_stable::StableAbi;

use crate::{Slice, Str};

/// Stands for a CPU, thread or other id that is not known.
pub const NO_ID: u32 = 0xffff_ffff;
/// Stands for a time that is not known. Other times are nanoseconds on perf's clock.
pub const NO_TIME: u64 = 0;

/// One PMU's trace. It and all that it points to outlive the session that is opened on it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, StableAbi)]
pub struct Trace<'a> {
    /// The PMU's name; empty if the capture has no PMU names.
    pub pmu: Str<'a>,
    /// The private words of `PERF_RECORD_AUXTRACE_INFO`, or what the plugin's importer gave.
    pub info: Slice<'a, u8>,
    /// The `perf_event_attr` of the event that made the trace; empty for an imported trace.
    pub attr: Slice<'a, u8>,
    /// The recording machine's `HEADER_CPUID`, or empty.
    pub cpu_id: Str<'a>,
    /// The `PERF_RECORD_AUX_OUTPUT_HW_ID` records, in file order.
    pub hardware_ids: Slice<'a, HardwareId>,
    /// The trace bytes, sorted by queue and, within a queue, in the order they were written.
    pub chunks: Slice<'a, Chunk<'a>>,
    /// The user's values for the plugin's declared options, already checked against their types.
    pub options: Slice<'a, Setting<'a>>,
    pub clock: Clock,
}

impl<'a> Trace<'a> {
    /// `info` as little-endian words.
    pub fn info_words(&self) -> Vec<u64> {
        self.info.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
    }

    /// The attr's `config`, `config1`, `config2` or `config3`, by its number.
    pub fn config(&self, number: usize) -> Option<u64> {
        let offset = *[8, 56, 64, 128].get(number)?;
        self.attr.get(offset..)?.first_chunk().copied().map(u64::from_le_bytes)
    }

    /// The value of an option, if the user set it.
    pub fn option(&self, name: &str) -> Option<Str<'a>> {
        Setting::last(&self.options, name)
    }
}

/// The bytes of one `PERF_RECORD_AUX`. Decoder state may carry over from the chunk before only if
/// this one has the flag [`CHUNK_CONTINUES`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, StableAbi)]
pub struct Chunk<'a> {
    pub data: Slice<'a, u8>,
    /// Where `data` starts in the capture's file, for messages.
    pub file_offset: u64,
    /// When the kernel closed the chunk, which is after everything in it; or [`NO_TIME`].
    pub time: u64,
    /// The record's `PERF_AUX_FLAG_*` bits, with the PMU's format in bits 15:8, and
    /// [`CHUNK_CONTINUES`].
    pub flags: u64,
    /// Which AUX buffer held it, counted from 0.
    pub queue: u32,
    /// The CPU that the buffer is bound to; [`NO_ID`] in a per-thread capture.
    pub cpu: u32,
    /// The thread that the buffer is bound to; [`NO_ID`] in a per-CPU capture.
    pub tid: u32,
    /// The CPU that closed the chunk, or [`NO_ID`]. A per-thread capture may know it too.
    pub closing_cpu: u32,
}

/// `PERF_AUX_FLAG_TRUNCATED`: the buffer was full, so trace was lost after this chunk.
pub const AUX_TRUNCATED: u64 = 0x1;
/// `PERF_AUX_FLAG_OVERWRITE`: a snapshot, which can start anywhere in the stream.
pub const AUX_OVERWRITE: u64 = 0x2;
/// `PERF_AUX_FLAG_PARTIAL`: the chunk has gaps, or ends inside a packet.
pub const AUX_PARTIAL: u64 = 0x4;
/// `PERF_AUX_FLAG_COLLISION`: a sample or a wrap collided with another.
pub const AUX_COLLISION: u64 = 0x8;
/// The chunk starts at the very byte where the one before it in its queue ended, and nothing was
/// lost between them. It is the host's flag, not the kernel's. Since API 1.1.
pub const CHUNK_CONTINUES: u64 = 0x8000_0000;

/// The id that the hardware gave to a CPU's trace.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, StableAbi)]
pub struct HardwareId {
    pub id: u64,
    pub cpu: u32,
    pub tid: u32,
}

/// The value of an option, as text: `true` or `false`, a decimal integer, or a string.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Setting<'a> {
    pub name: Str<'a>,
    pub value: Str<'a>,
}

impl<'a> Setting<'a> {
    pub(crate) fn last(settings: &[Self], name: &str) -> Option<Str<'a>> {
        settings.iter().rfind(|setting| setting.name == name).map(|setting| setting.value)
    }
}

/// `PERF_RECORD_TIME_CONV`: how the hardware counter relates to perf's clock.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, StableAbi)]
pub struct Clock {
    pub time_zero: u64,
    pub time_cycles: u64,
    /// 0 unless the counter is narrower than 64 bits.
    pub time_mask: u64,
    /// 0 if the capture has no conversion.
    pub time_mult: u32,
    pub time_shift: u32,
}

impl Clock {
    /// A counter value in nanoseconds on perf's clock, if the capture has the conversion.
    #[inline]
    pub fn to_perf_time(&self, counter: u64) -> Option<u64> {
        let cycles = match self.time_mask {
            0 => counter,
            mask => self.time_cycles.wrapping_add(counter.wrapping_sub(self.time_cycles) & mask),
        };
        // The two halves are scaled apart, as `perf_event.h` prescribes, so that neither overflows.
        let (mult, shift) = (u64::from(self.time_mult), self.time_shift % 64);
        let (high, low) = (cycles >> shift, cycles & ((1 << shift) - 1));
        let scaled = high.wrapping_mul(mult).wrapping_add(low.wrapping_mul(mult) >> shift);
        (mult != 0).then_some(self.time_zero.wrapping_add(scaled))
    }
}

//! Records that carry or describe AUX trace.

use super::{ANY, PerfData, Target, record};
use crate::bytes::Fields;

/// `PERF_AUX_FLAG_*` bits.
pub mod aux_flag {
    pub const TRUNCATED: u64 = 1;
    pub const OVERWRITE: u64 = 2;
    pub const PARTIAL: u64 = 4;
    pub const COLLISION: u64 = 8;
    /// CoreSight trace without formatter frames.
    pub const RAW: u64 = 0x100;
}

/// Where the bytes of an AUXTRACE record came from.
#[derive(Clone, Copy, Debug)]
pub struct Auxtrace {
    /// Their position in the stream of the ring buffer.
    pub offset: u64,
    /// The ring buffer's number.
    pub index: u32,
    pub tid: u32,
    pub cpu: u32,
}

/// Nanoseconds are `zero + (ticks * multiplier >> shift)`. The default is a 1 GHz counter.
#[derive(Clone, Copy, Debug)]
pub struct TimeConv {
    pub shift: u64,
    pub multiplier: u64,
    pub zero: u64,
}

impl Default for TimeConv {
    fn default() -> Self {
        Self { shift: 0, multiplier: 1, zero: 0 }
    }
}

impl PerfData {
    pub fn auxtrace_info(&mut self, kind: u32, words: &[u64]) -> &mut Self {
        self.record(record::AUXTRACE_INFO, 0, &Vec::new().u64(kind.into()).words(words))
    }

    pub fn time_conv(&mut self, conversion: TimeConv) -> &mut Self {
        const HAS_ZERO: u64 = 1;
        let TimeConv { shift, multiplier, zero } = conversion;
        let body = Vec::new().words(&[shift, multiplier, zero, 0, u64::MAX, HAS_ZERO]);
        self.record(record::TIME_CONV, 0, &body)
    }

    /// Later AUX, ITRACE_START and hardware ID records belong to the event at `index`, not event 0.
    pub fn aux_event(&mut self, index: usize) -> &mut Self {
        self.aux_event = index;
        self
    }

    pub fn itrace_start(&mut self) -> &mut Self {
        self.stamped(self.aux_event, record::ITRACE_START, 0, self.ids())
    }

    pub fn hardware_id(&mut self, id: u64) -> &mut Self {
        self.stamped(self.aux_event, record::AUX_OUTPUT_HW_ID, 0, Vec::new().u64(id))
    }

    /// The kernel's note that `size` bytes have landed at `offset` in the ring buffer.
    pub fn aux(&mut self, offset: u64, size: u64, flags: u64) -> &mut Self {
        self.stamped(self.aux_event, record::AUX, 0, Vec::new().words(&[offset, size, flags]))
    }

    /// perf's copy of a stretch of the ring buffer, padded with zeros to whole words.
    pub fn auxtrace(&mut self, place: Auxtrace, data: &[u8]) -> &mut Self {
        let size = data.len().next_multiple_of(8);
        let start = self.read_buffers(place.index).position;
        let reference = self.auxtrace_index.len() as u64 + 1;
        let body = Vec::new().words(&[size as u64, place.offset, reference]);
        self.record(
            record::AUXTRACE,
            0,
            &body.u32(place.index).u32(place.tid).u32(place.cpu).u32(0),
        );
        self.auxtrace_index.push([start, self.position - start]);
        self.raw(data).raw(&[0; 8][..size - data.len()])
    }

    /// Adds `data` to the buffer of the current CPU or thread, with both of its records.
    pub fn trace(&mut self, data: &[u8], flags: u64) -> &mut Self {
        self.traces(&[data], flags)
    }

    /// One AUX record for each of `pieces`, and one AUXTRACE record that holds them all.
    pub fn traces(&mut self, pieces: &[&[u8]], flags: u64) -> &mut Self {
        let data = pieces.concat();
        let place = self.reserve(data.len() as u64);
        let mut offset = place.offset;
        for piece in pieces {
            self.aux(offset, piece.len() as u64, flags);
            offset += piece.len() as u64;
        }
        self.auxtrace(place, &data)
    }

    /// As [`PerfData::trace`], for a driver that starts each piece at a multiple of `alignment` and
    /// fills the gap before it with `filler`. No AUX record covers the gap, but perf copies it.
    pub fn aligned_trace(
        &mut self,
        data: &[u8],
        flags: u64,
        alignment: u64,
        filler: u8,
    ) -> &mut Self {
        let (place, head) = self.ring();
        let start = head.next_multiple_of(alignment);
        *head = start + data.len() as u64;
        let gap = vec![filler; (start - place.offset) as usize];
        self.aux(start, data.len() as u64, flags).auxtrace(place, &gap.bytes(data))
    }

    /// Moves the head of the current CPU's or thread's buffer past `size` more bytes.
    pub fn reserve(&mut self, size: u64) -> Auxtrace {
        let (place, head) = self.ring();
        *head += size.next_multiple_of(8);
        place
    }

    /// The place at the head of the current CPU's or thread's buffer, and that head.
    fn ring(&mut self) -> (Auxtrace, &mut u64) {
        let (tid, cpu) = match self.header.target {
            _ if self.header.per_thread => (self.stamp.tid, ANY),
            Some(Target::Command(pid)) => (pid, self.stamp.cpu),
            _ => (ANY, self.stamp.cpu),
        };
        let next_index = if cpu == ANY { self.rings.len() as u32 } else { cpu };
        let next_index = self.buffer().unwrap_or(next_index);
        let (index, head) = self.rings.entry((tid, cpu)).or_insert((next_index, 0));
        (Auxtrace { offset: *head, index: *index, tid, cpu }, head)
    }
}

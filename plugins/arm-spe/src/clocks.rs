//! Converts SPE timestamps to the clock of the capture's other records.
//!
//! With `perf record -k`, those records use another clock, and perf saves nothing that relates it
//! to the counter. But the kernel writes a chunk's AUX record after the chunk's last SPE record,
//! often within microseconds. Each chunk therefore gives an upper bound on the offset between the
//! two clocks, and the tightest bound is used as the offset.

use std::ops::Range;

use hwtrace_plugin_api::{AUX_OVERWRITE, Chunk, Clock, NO_TIME, Trace};

use crate::layout::Field;
use crate::record::perf_time;
use crate::scan::Scanner;
use crate::split::Splitter;

/// Where `perf_event_attr` has its `use_clockid` flag.
const USE_CLOCKID: (usize, u8) = (43, 1 << 1);
/// NTP changes a clock's rate by at most 500 ppm, which is one part in this many.
const MAX_SLEW: i128 = 2000;
/// How many bytes are read at each end of a chunk to find its times. This covers several records.
const SAMPLE_BYTES: usize = 1024;

pub struct ChunkClocks {
    recorded: Clock,
    /// What to add to each chunk's times; empty if the capture is on perf's own clock.
    offsets: Vec<u64>,
}

/// The bounds that one chunk puts on the offset between the clocks.
struct OffsetBounds {
    chunk: usize,
    /// The time of its last record, before any offset.
    time: i128,
    /// A lower offset would put its first record before the previous chunk was closed.
    lower: Option<i128>,
    /// A higher offset would put its last record after the chunk itself was closed.
    upper: Option<i128>,
}

impl ChunkClocks {
    pub fn new(trace: &Trace<'_>) -> Self {
        let (byte, flag) = USE_CLOCKID;
        let is_moved = trace.attr.get(byte).is_some_and(|flags| flags & flag != 0);
        let offsets = if is_moved { offsets(&trace.chunks, &trace.clock) } else { Vec::new() };
        Self { recorded: trace.clock, offsets }
    }

    pub fn are_estimated(&self) -> bool {
        !self.offsets.is_empty()
    }

    pub fn of(&self, chunk: usize) -> Clock {
        let offset = self.offsets.get(chunk).map_or(0, |&offset| offset);
        Clock { time_zero: self.recorded.time_zero.wrapping_add(offset), ..self.recorded }
    }
}

/// The offset for each chunk. The clocks drift apart, so a bound is loosened in proportion to the
/// time since or until its chunk. Any error then makes a record slightly late, so it never precedes
/// the mmap of the code that it ran.
fn offsets(chunks: &[Chunk<'_>], clock: &Clock) -> Vec<u64> {
    let mut scanner = Scanner::new();
    let bounds_of = |index| OffsetBounds::new(chunks, index, clock, &mut scanner);
    let mut bounds: Vec<_> = (0..chunks.len()).filter_map(bounds_of).collect();
    bounds.sort_by_key(|bounds| bounds.time);
    let from_earlier = tightest(bounds.iter());
    let from_later = tightest(bounds.iter().rev());

    let mut offsets = vec![0; chunks.len()];
    let both = from_earlier.into_iter().zip(from_later.into_iter().rev());
    for (own, (earlier, later)) in bounds.iter().zip(both) {
        offsets[own.chunk] = earlier.into_iter().chain(later).min().unwrap_or(0) as u64;
    }
    offsets
}

/// For each chunk, the tightest upper bound from that chunk and those before it in `bounds`.
fn tightest<'b>(bounds: impl Iterator<Item = &'b OffsetBounds>) -> Vec<Option<i128>> {
    let mut best: Option<&OffsetBounds> = None;
    let step = |own: &'b OffsetBounds| {
        let here =
            |from: &OffsetBounds| Some(from.upper? + (own.time - from.time).abs() / MAX_SLEW);
        // A bound that contradicts this chunk's lower bound is from before the clock was stepped.
        let holds = |from: &&OffsetBounds| here(from) >= own.lower;
        let candidates = best.filter(holds).into_iter().chain(own.upper.and(Some(own)));
        best = candidates.min_by_key(|from| here(from));
        here(best?)
    };
    bounds.map(step).collect()
}

impl OffsetBounds {
    /// `None` for a chunk that has no timestamps.
    fn new(
        chunks: &[Chunk<'_>],
        index: usize,
        clock: &Clock,
        scanner: &mut Scanner,
    ) -> Option<Self> {
        let chunk = &chunks[index];
        // The driver can fill much of a chunk's end with padding.
        let end = chunk.data.iter().rposition(|&byte| byte != 0)? + 1;
        let mut times = Vec::new();
        for bytes in [0..end.min(SAMPLE_BYTES), end.saturating_sub(SAMPLE_BYTES)..end] {
            let counters = counters(&chunk.data, bytes, scanner).into_iter();
            times.extend(counters.filter_map(|counter| perf_time(clock, counter)).map(i128::from));
        }
        let (first, last) = (*times.iter().min()?, *times.iter().max()?);
        let closed = |chunk: &Chunk<'_>| (chunk.time != NO_TIME).then_some(i128::from(chunk.time));
        // A snapshot's time can be that of the copy, which may be long after it was closed.
        let previous = (chunks[..index].last())
            .filter(|previous| previous.queue == chunk.queue && chunk.flags & AUX_OVERWRITE == 0);
        Some(Self {
            chunk: index,
            time: last,
            lower: previous.and_then(closed).map(|closed| closed - first),
            upper: closed(chunk).map(|closed| closed - last),
        })
    }
}

/// The timestamps of the undamaged records that start within `bytes`.
fn counters(data: &[u8], bytes: Range<usize>, scanner: &mut Scanner) -> Vec<u64> {
    let mut range = Splitter::default().records(0, data, bytes);
    let (mut rows, mut counters) = (Vec::new(), Vec::new());
    while !range.is_empty() {
        scanner.scan(data, &mut range, usize::MAX, &mut rows);
        counters.extend(rows.iter().map(|&row| scanner.record(data, row).bits(Field::Timestamp)));
    }
    counters
}

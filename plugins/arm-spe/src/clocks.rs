//! Puts timestamps on the clock of the capture's other records.
//!
//! `perf record -k` dates those records by another clock, and saves nothing that relates it to the
//! counter. But the kernel closes a chunk after the chunk's last record, often within microseconds,
//! so each chunk bounds the offset between the two clocks. The tightest bound stands for it.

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
/// How much is read at each end of a chunk. It holds several records.
const SAMPLE_BYTES: usize = 1024;

pub struct Clocks {
    recorded: Clock,
    /// What to add to each chunk's times; empty if the capture is on perf's own clock.
    offsets: Vec<u64>,
}

/// What one chunk shows of the offset.
struct Bounds {
    chunk: usize,
    /// The time of its last record, before any offset.
    time: i128,
    /// A lower offset would put its first record before the previous chunk was closed.
    least: Option<i128>,
    /// A higher one would put its last record after it was closed itself.
    most: Option<i128>,
}

impl Clocks {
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

/// The clocks drift apart, so a bound loosens with the distance from its chunk. That way a record
/// is dated a little late, and never before the mapping of the code that it ran.
fn offsets(chunks: &[Chunk<'_>], clock: &Clock) -> Vec<u64> {
    let mut scanner = Scanner::new();
    let bounds_of = |index| Bounds::new(chunks, index, clock, &mut scanner);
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

/// For each chunk, the tightest upper bound that it and those before it give.
fn tightest<'b>(bounds: impl Iterator<Item = &'b Bounds>) -> Vec<Option<i128>> {
    let mut best: Option<&Bounds> = None;
    let step = |own: &'b Bounds| {
        let here = |from: &Bounds| Some(from.most? + (own.time - from.time).abs() / MAX_SLEW);
        // Where someone has set the clock, a bound from beyond that step does not hold.
        let holds = |from: &&Bounds| here(from) >= own.least;
        let candidates = best.filter(holds).into_iter().chain(own.most.and(Some(own)));
        best = candidates.min_by_key(|from| here(from));
        here(best?)
    };
    bounds.map(step).collect()
}

impl Bounds {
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
            least: previous.and_then(closed).map(|closed| closed - first),
            most: closed(chunk).map(|closed| closed - last),
        })
    }
}

/// The timestamps of the sound records that start within `bytes`.
fn counters(data: &[u8], bytes: Range<usize>, scanner: &mut Scanner) -> Vec<u64> {
    let mut range = Splitter::default().records(0, data, bytes);
    let (mut rows, mut counters) = (Vec::new(), Vec::new());
    while !range.is_empty() {
        scanner.scan(data, &mut range, usize::MAX, &mut rows);
        counters.extend(rows.iter().map(|&row| scanner.record(data, row).bits(Field::Timestamp)));
    }
    counters
}

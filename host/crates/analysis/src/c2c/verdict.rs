//! Tells true sharing from false, by the bytes that each access covers.

use std::collections::hash_map::Entry;

use hwtrace_plugin_api::NO_ID;
use rustc_hash::FxHashMap;

use super::access::CacheLine;
use super::accessors::Accessor;
use super::lines::ContendedLines;

/// A thread; or a CPU, if the trace does not tell threads apart.
type ThreadOrCpu = (u32, u32);

fn thread_or_cpu(accessor: &Accessor<'_>) -> ThreadOrCpu {
    let context = accessor.place.context;
    (context.tid, if [0, NO_ID].contains(&context.tid) { context.cpu } else { NO_ID })
}

/// A line's hits, by their cause. A hit with no other writer in the samples has neither.
#[derive(Clone, Copy, Default)]
pub struct Sharing {
    /// Hits on bytes that another thread writes.
    pub true_hits: u64,
    /// Hits on a line that other threads write only elsewhere.
    pub false_hits: u64,
}

impl Sharing {
    pub fn name(self) -> &'static str {
        match (self.true_hits, self.false_hits) {
            (0, 0) => "unknown",
            (true_hits, false_hits) if true_hits >= false_hits => "true sharing",
            _ => "false sharing",
        }
    }
}

/// Who writes each contended line, and each of its bytes.
pub struct Writers<'l> {
    lines: &'l ContendedLines,
    /// The only writer of each byte, or `None` if it has several. A key with no offset stands
    /// for the whole line.
    writers: FxHashMap<(CacheLine, Option<u64>), Option<ThreadOrCpu>>,
}

impl<'l> Writers<'l> {
    pub fn new(lines: &'l ContendedLines, accessors: &[Accessor<'_>]) -> Self {
        let mut writers = FxHashMap::default();
        for accessor in accessors.iter().filter(|accessor| accessor.stats.writes) {
            let writer = Some(thread_or_cpu(accessor));
            let places =
                bytes(lines, accessor).flat_map(|(line, at)| [(line, None), (line, Some(at))]);
            for place in places {
                match writers.entry(place) {
                    Entry::Occupied(known) if *known.get() != writer => *known.into_mut() = None,
                    entry => _ = entry.or_insert(writer),
                }
            }
        }
        Self { lines, writers }
    }

    /// Judges the accessors of one line.
    pub fn judge(&self, accessors: &[Accessor<'_>]) -> Sharing {
        let mut verdict = Sharing::default();
        for accessor in accessors.iter().filter(|accessor| accessor.stats.counts.hits > 0) {
            let another_writes = |place| {
                self.writers
                    .get(&place)
                    .is_some_and(|&writer| writer != Some(thread_or_cpu(accessor)))
            };
            if bytes(self.lines, accessor).any(|(line, at)| another_writes((line, Some(at)))) {
                verdict.true_hits += accessor.stats.counts.hits;
            } else if bytes(self.lines, accessor).any(|(line, _)| another_writes((line, None))) {
                verdict.false_hits += accessor.stats.counts.hits;
            }
        }
        verdict
    }
}

/// The line and offset of each byte that an accessor touches. They can run on into the next line.
fn bytes(
    lines: &ContendedLines,
    accessor: &Accessor<'_>,
) -> impl Iterator<Item = (CacheLine, u64)> {
    let (site, size) = (accessor.site, accessor.size.map_or(1, u64::from));
    (site.offset..site.offset + size).filter_map(move |offset| {
        if offset < lines.size {
            return Some((site.line, offset));
        }
        let within = offset % lines.size;
        let address = site.line.address.wrapping_add(offset - within);
        Some((lines.at(CacheLine { address, ..site.line })?, within))
    })
}

//! Tells true sharing from false, by the bytes that each access covers.

use std::collections::hash_map::Entry;

use hwtrace_plugin_api::NO_ID;
use rustc_hash::FxHashMap;

use super::access::Line;
use super::lines::Lines;
use super::users::Party;

/// A thread; or a CPU, if the trace does not tell threads apart.
type Identity = (u32, u32);

fn identity(party: &Party<'_>) -> Identity {
    let context = party.place.context;
    (context.tid, if [0, NO_ID].contains(&context.tid) { context.cpu } else { NO_ID })
}

/// A line's hits, by their cause. A hit with no other writer in the samples has neither.
#[derive(Clone, Copy, Default)]
pub struct Verdict {
    /// On bytes that another thread writes.
    pub true_hits: u64,
    /// On a line that other threads write only elsewhere.
    pub false_hits: u64,
}

impl Verdict {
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
    lines: &'l Lines,
    /// By line and offset, with no offset for the whole line. The value is `None` for several.
    writers: FxHashMap<(Line, Option<u64>), Option<Identity>>,
}

impl<'l> Writers<'l> {
    pub fn new(lines: &'l Lines, parties: &[Party<'_>]) -> Self {
        let mut writers = FxHashMap::default();
        for party in parties.iter().filter(|party| party.usage.writes) {
            let writer = Some(identity(party));
            let places =
                bytes(lines, party).flat_map(|(line, at)| [(line, None), (line, Some(at))]);
            for place in places {
                match writers.entry(place) {
                    Entry::Occupied(known) if *known.get() != writer => *known.into_mut() = None,
                    entry => _ = entry.or_insert(writer),
                }
            }
        }
        Self { lines, writers }
    }

    /// Judges the parties of one line.
    pub fn judge(&self, parties: &[Party<'_>]) -> Verdict {
        let mut verdict = Verdict::default();
        for party in parties.iter().filter(|party| party.usage.counts.hits > 0) {
            let another_writes = |place| {
                self.writers.get(&place).is_some_and(|&writer| writer != Some(identity(party)))
            };
            if bytes(self.lines, party).any(|(line, at)| another_writes((line, Some(at)))) {
                verdict.true_hits += party.usage.counts.hits;
            } else if bytes(self.lines, party).any(|(line, _)| another_writes((line, None))) {
                verdict.false_hits += party.usage.counts.hits;
            }
        }
        verdict
    }
}

/// The line and offset of each byte that a party touches. They can run on into the next line.
fn bytes(lines: &Lines, party: &Party<'_>) -> impl Iterator<Item = (Line, u64)> {
    let (user, size) = (party.user, party.size.map_or(1, u64::from));
    (user.offset..user.offset + size).filter_map(move |offset| {
        if offset < lines.size {
            return Some((user.line, offset));
        }
        let within = offset % lines.size;
        let address = user.line.address.wrapping_add(offset - within);
        Some((lines.at(Line { address, ..user.line })?, within))
    })
}

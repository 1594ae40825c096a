//! Tells true sharing from false, by the bytes that each access covers.

use std::collections::hash_map::Entry;
use std::ops::Range;

use hwtrace_engine::{Input, Place};
use hwtrace_plugin_api::NO_ID;
use hwtrace_program::machine::Machine;
use rustc_hash::FxHashMap;

use super::access::CacheLine;
use super::accessors::{AccessSite, Accessor, Accessors};
use super::lines::ContendedLines;

/// A thread; or a CPU, if the trace does not tell threads apart.
type ThreadOrCpu = (u32, u32);

fn thread_or_cpu(machine: &Machine, site: &AccessSite) -> ThreadOrCpu {
    let context = Place::new(machine, site.context(), None).context;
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

/// Judges one line at a time.
pub struct Judge<'j> {
    machine: &'j Machine,
    accessors: &'j Accessors,
    /// The writes that run on into each line from one before it.
    overruns: FxHashMap<CacheLine, Vec<&'j AccessSite>>,
}

/// The only writer of each byte, or `None` if it has several. A key with no offset stands for the
/// whole line.
pub type Writers = FxHashMap<(CacheLine, Option<u64>), Option<ThreadOrCpu>>;

impl<'j> Judge<'j> {
    pub fn new(input: &'j Input<'j>, accessors: &'j Accessors) -> Self {
        let of_shard = |shard: &'j [Accessor]| {
            let writes = shard.iter().map(|it| &it.site).filter(|site| site.kind.writes());
            let entered = |site| spans(&accessors.lines, site).skip(1).map(move |it| (it.0, site));
            Vec::from_iter(writes.flat_map(entered))
        };
        let mut overruns = FxHashMap::<_, Vec<_>>::default();
        for (line, site) in input.tuning.map(accessors.filled_shards(), of_shard).concat() {
            overruns.entry(line).or_default().push(site);
        }
        Self { machine: &input.machine, accessors, overruns }
    }

    /// Judges the accessors of one line. `writers` is only room to work in.
    pub fn judge(&self, own: &[Accessor], writers: &mut Writers) -> Sharing {
        let (lines, mut verdict) = (&*self.accessors.lines, Sharing::default());
        // Clearing takes as long as the table is large.
        writers.clear();
        writers.shrink_to(4 * own.len().max(64));
        self.add_writers(own[0].site.line, own, writers);
        let mut added = Vec::new();
        for accessor @ Accessor { site, .. } in own.iter().filter(|it| it.hits() > 0) {
            for (line, _) in spans(lines, site).skip(1) {
                if !added.contains(&line) {
                    added.push(line);
                    self.add_writers(line, self.accessors.of(line), writers);
                }
            }
            let thread = Some(thread_or_cpu(self.machine, site));
            let another_writes = |place| writers.get(&place).is_some_and(|&it| it != thread);
            let mut bytes =
                spans(lines, site).flat_map(|(line, span)| span.map(move |at| (line, Some(at))));
            if bytes.any(another_writes) {
                verdict.true_hits += accessor.hits();
            } else if spans(lines, site).any(|(line, _)| another_writes((line, None))) {
                verdict.false_hits += accessor.hits();
            }
        }
        verdict
    }

    /// Notes who writes `line`, which has these `accessors`.
    fn add_writers(&self, line: CacheLine, accessors: &[Accessor], writers: &mut Writers) {
        let own = accessors.iter().map(|it| &it.site).filter(|site| site.kind.writes());
        for site in own.chain(self.overruns.get(&line).into_iter().flatten().copied()) {
            let writer = Some(thread_or_cpu(self.machine, site));
            let offsets =
                spans(&self.accessors.lines, site).filter(|it| it.0 == line).flat_map(|it| it.1);
            for offset in offsets.map(Some).chain([None]) {
                match writers.entry((line, offset)) {
                    Entry::Occupied(known) if *known.get() != writer => *known.into_mut() = None,
                    entry => _ = entry.or_insert(writer),
                }
            }
        }
    }
}

/// The offsets that a site touches in its own line, and then in each contended line that it runs
/// on into.
fn spans(
    lines: &ContendedLines,
    site: &AccessSite,
) -> impl Iterator<Item = (CacheLine, Range<u64>)> {
    let (own, start) = (site.line, lines.offset_of(site.address));
    let end = start + site.size.map_or(1, |size| size.get().into());
    let later = (1..=(end - 1) >> lines.size.ilog2()).filter_map(move |count| {
        let passed = count * lines.size;
        let line = lines.at(CacheLine { address: own.address.wrapping_add(passed), ..own })?;
        Some((line, 0..lines.size.min(end - passed)))
    });
    [(own, start..end.min(lines.size))].into_iter().chain(later)
}

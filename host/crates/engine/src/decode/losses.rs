//! Sums a decode's problems by cause.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hwtrace_plugin_api::{Chunk, ContextId, NO_ADDRESS, Problem, ProblemKind};
use hwtrace_program::machine::{Machine, Mapping, Stretch};
use rustc_hash::{FxHashMap, FxHashSet};

use super::advice::{self, Explanation};
use crate::health::Loss;

/// The problems that one decoding thread has met, summed by cause.
#[derive(Default)]
pub(super) struct LossCounter<'a> {
    pub decoded_any: bool,
    causes: FxHashMap<ProblemKey, (Option<&'a Mapping>, ProblemCounts)>,
    details: FxHashSet<Arc<str>>,
    /// The flag is set if it is the thread that is unknown, and clear if it is the binary.
    ambiguous: BTreeSet<(bool, Stretch)>,
}

/// A problem's kind, the plugin's description of it, and the id of the mapping that it is in.
type ProblemKey = (ProblemKind, Arc<str>, Option<u32>);
#[derive(Clone, Copy)]
struct ProblemCounts {
    count: u64,
    bytes: u64,
    first_offset: u64,
}

impl ProblemCounts {
    const NONE: Self = Self { count: 0, bytes: 0, first_offset: u64::MAX };

    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.first_offset = self.first_offset.min(other.first_offset);
    }
}

impl<'a> LossCounter<'a> {
    /// The plugin's description of a problem. Equal descriptions share one allocation.
    pub fn intern_detail(&mut self, problem: &Problem<'_>) -> Arc<str> {
        let detail = problem.detail.text();
        self.details.get(&*detail).cloned().unwrap_or_else(|| {
            let detail = Arc::<str>::from(detail);
            self.details.insert(Arc::clone(&detail));
            detail
        })
    }

    pub fn add(&mut self, machine: &'a Machine, context: ContextId, problem: &Problem<'_>) {
        let mapping = (problem.address != NO_ADDRESS)
            .then(|| machine.mapping_at(context, problem.address))
            .flatten();
        let detail = match (problem.kind, mapping) {
            (ProblemKind::NO_CODE, None) => advice::unmapped(machine, context).into(),
            _ => self.intern_detail(problem),
        };
        let cause = (problem.kind, detail, mapping.map(|mapping| mapping.id));
        let (_, sums) = self.causes.entry(cause).or_insert((mapping, ProblemCounts::NONE));
        sums.add(ProblemCounts {
            count: problem.count.into(),
            bytes: problem.bytes,
            first_offset: problem.file_offset,
        });
    }

    /// Notes trace that decoded, but that could be from more than one thread or binary.
    pub fn add_ambiguous(&mut self, stretch: Stretch, is_thread: bool) {
        // Several threads or CPUs can share the same bytes, which must be counted once.
        self.ambiguous.insert((is_thread, Stretch { cpu: 0, tid: 0, ..stretch }));
    }

    /// Whether the decoder found wrong code in a file for which the capture has no build ID.
    pub fn suspects_a_build(&self) -> bool {
        self.causes.iter().any(|((kind, ..), (mapping, _))| {
            *kind == ProblemKind::WRONG_CODE && mapping.is_some_and(Mapping::is_unchecked)
        })
    }
}

/// Joins all the threads' counts and the `gaps` into the losses of a trace, the largest first.
pub(super) fn total(
    counters: &[LossCounter<'_>],
    gaps: Vec<(Explanation, u64)>,
    machine: &Machine,
    chunks: &[Chunk<'_>],
    trace_bytes: u64,
) -> Vec<Loss> {
    let mut sums = BTreeMap::<Explanation, ProblemCounts>::new();
    let mut add = |why, more| sums.entry(why).or_insert(ProblemCounts::NONE).add(more);
    let once = |first_offset, bytes| ProblemCounts { count: 1, bytes, first_offset };
    for ((kind, detail, _), &(mapping, more)) in counters.iter().flat_map(|it| &it.causes) {
        add(advice::explain(machine, *kind, detail, mapping), more);
    }
    let ambiguous = BTreeSet::from_iter(counters.iter().flat_map(|it| &it.ambiguous));
    for &(is_thread, Stretch { chunk, start, end, .. }) in ambiguous {
        let counts = once(chunks[chunk].file_offset + start, end.saturating_sub(start));
        add(advice::ambiguous(is_thread), counts);
    }
    gaps.into_iter().for_each(|(why, offset)| add(why, once(offset, 0)));
    let mut losses = Vec::from_iter(sums.into_iter().map(|(why, sum)| loss(why, sum, trace_bytes)));
    losses.sort_by_key(|loss| Reverse(loss.bytes));
    losses
}

fn loss((kind, reason, file): Explanation, sums: ProblemCounts, trace_bytes: u64) -> Loss {
    let ProblemCounts { count, bytes, first_offset } = sums;
    let is_gap = ["overflow", "overwritten", "offline", "damaged"].contains(&kind);
    let percent = (100.0 * bytes as f64 / trace_bytes.max(1) as f64).min(100.0);
    let percent = (!is_gap || bytes > 0).then_some(percent);
    // The count is 0 for a loss that began before the --time window and goes on into it.
    Loss { kind, is_gap, file, reason, count: count.max(1), bytes, percent, first_offset }
}

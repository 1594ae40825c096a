//! ProblemCounts a decode's problems by cause, and says what the user can do about each.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hwtrace_plugin_api::{AUX_OVERWRITE, ContextId, Mode, NO_ADDRESS, Problem, ProblemKind};
use hwtrace_program::machine::{Machine, Mapping, Stretch};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::health::{Loss, TraceHealth, kind_name};
use crate::input::Input;

const AMBIGUOUS: &str = "ambiguous";
const AMBIGUOUS_CODE: &str = "one binary replaced another at the same address, and nothing shows which \
    of them ran; record with timestamps and without --per-thread";
const AMBIGUOUS_THREAD: &str = "the trace has neither thread IDs nor timestamps, and several threads \
    ran within one AUX record; record with timestamps, or with --per-thread";
const DAMAGED: &str = "part of the capture is missing or damaged; copy or record it again";
const OVERWRITTEN: &str = "newer trace overwrote older between snapshots; that is normal in snapshot \
    mode, and a larger buffer (-m) reaches further back";
const UNMAPPED: &str = "code ran at addresses that the capture has no map for; record with -a, or let \
    perf start the program without -C, unless the program moves its code with mremap";
const UNMAPPED_KERNEL: &str = "kernel code ran at addresses that the capture has no map for; record \
    as root with every module loaded, since perf maps none that comes later, nor any .init code";

/// One thread's running sums of problems.
#[derive(Default)]
pub(super) struct LossCounter<'a> {
    pub decoded_any: bool,
    causes: FxHashMap<ProblemKey, (Option<&'a Mapping>, ProblemCounts)>,
    details: FxHashSet<Arc<str>>,
    /// Each with whether it is the thread that is open, rather than the code.
    ambiguous: BTreeSet<(bool, Stretch)>,
}

/// A kind, the plugin's words, and a mapping's id.
type ProblemKey = (ProblemKind, Arc<str>, Option<u32>);
/// A kind's name, the reason, and the file at fault.
type Explanation = (&'static str, String, Option<String>);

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
    /// A problem's words, shared with the others that have the same.
    pub fn words_of(&mut self, problem: &Problem<'_>) -> Arc<str> {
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
        let in_kernel = || machine.context(context).is_some_and(|it| it.mode == Mode::KERNEL);
        let detail = match (problem.kind, mapping) {
            (ProblemKind::NO_CODE, None) if in_kernel() => UNMAPPED_KERNEL.into(),
            (ProblemKind::NO_CODE, None) => UNMAPPED.into(),
            _ => self.words_of(problem),
        };
        let cause = (problem.kind, detail, mapping.map(|mapping| mapping.id));
        let (_, sums) = self.causes.entry(cause).or_insert((mapping, ProblemCounts::NONE));
        sums.add(ProblemCounts {
            count: problem.count.into(),
            bytes: problem.bytes,
            first_offset: problem.file_offset,
        });
    }

    /// Notes trace that decoded, but to no one thread or binary.
    pub fn add_ambiguous(&mut self, stretch: Stretch, is_thread: bool) {
        // Several threads or CPUs can each have a part in the same bytes.
        self.ambiguous.insert((is_thread, Stretch { cpu: 0, tid: 0, ..stretch }));
    }

    /// Joins the threads' tallies for `bytes` of a trace, and adds what the capture itself lacks.
    pub fn total(tallies: Vec<Self>, input: &Input<'_>, trace: usize, bytes: u64) -> TraceHealth {
        let chunks = input.traces[trace].chunks;
        let mut sums = BTreeMap::<Explanation, ProblemCounts>::new();
        let mut add = |why, more| sums.entry(why).or_insert(ProblemCounts::NONE).add(more);
        let mut suspects_a_build = false;
        for ((kind, detail, _), &(mapping, more)) in tallies.iter().flat_map(|it| &it.causes) {
            suspects_a_build |=
                *kind == ProblemKind::WRONG_CODE && mapping.is_some_and(Mapping::is_unchecked);
            add(explain(&input.machine, *kind, detail, mapping), more);
        }
        let ambiguous = BTreeSet::from_iter(tallies.iter().flat_map(|it| &it.ambiguous));
        for &(is_thread, Stretch { chunk, start, end, .. }) in ambiguous {
            let reason = if is_thread { AMBIGUOUS_THREAD } else { AMBIGUOUS_CODE };
            let first_offset = chunks[chunk].file_offset + start;
            let bytes = end.saturating_sub(start);
            add((AMBIGUOUS, reason.into(), None), ProblemCounts { count: 1, bytes, first_offset });
        }
        let gap_at = |first_offset| ProblemCounts { count: 1, bytes: 0, first_offset };
        let snapshot = chunks.iter().find(|chunk| chunk.flags & AUX_OVERWRITE != 0);
        if let Some(chunk) = snapshot.filter(|_| input.capture.has_overwritten_trace) {
            add(("overwritten", OVERWRITTEN.into(), None), gap_at(chunk.file_offset));
        }
        // The kernel drops a CPU's events as it goes offline, with what their buffers hold.
        let hotplugged =
            input.machine.hotplugged_cpus().filter(|_| input.traces[trace].traces_code());
        for cpu in hotplugged.filter(|&cpu| input.selection.admits_cpu(cpu)) {
            let reason = format!("CPU {cpu} went offline or online; record while no CPU does");
            add(("offline", reason, None), gap_at(0));
        }
        if !input.capture.damage.is_empty() {
            let ends = chunks.iter().map(|chunk| chunk.file_offset + chunk.data.len() as u64);
            add(("damaged", DAMAGED.into(), None), gap_at(ends.max().unwrap_or(0)));
        }
        let mut losses = Vec::from_iter(sums.into_iter().map(|(why, sums)| loss(why, sums, bytes)));
        losses.sort_by_key(|loss| Reverse(loss.bytes));
        let decoded_any = tallies.iter().any(|tally| tally.decoded_any);
        let name = input.traces[trace].name().to_owned();
        TraceHealth { trace, name, bytes, decoded_any, suspects_a_build, losses }
    }
}

fn loss((kind, reason, file): Explanation, sums: ProblemCounts, trace_bytes: u64) -> Loss {
    let ProblemCounts { count, bytes, first_offset } = sums;
    let is_gap = ["overflow", "overwritten", "offline", "damaged"].contains(&kind);
    let percent = (100.0 * bytes as f64 / trace_bytes.max(1) as f64).min(100.0);
    let percent = (!is_gap || bytes > 0).then_some(percent);
    // A loss can begin before the user's time window, and go on into it.
    Loss { kind, is_gap, file, reason, count: count.max(1), bytes, percent, first_offset }
}

fn explain(
    machine: &Machine,
    kind: ProblemKind,
    detail: &str,
    mapping: Option<&Mapping>,
) -> Explanation {
    let advised = || match detail.contains("; ") {
        true => detail.to_owned(),
        false => format!("{detail}; {}", usual_advice(kind)),
    };
    let Some(mapping) = mapping else {
        return (kind_name(kind), advised(), None);
    };
    if mapping.id == machine.ambiguous().id {
        return (AMBIGUOUS, AMBIGUOUS_CODE.to_owned(), None);
    }
    let path = mapping.path.display();
    let reason = match (kind, mapping.image()) {
        (ProblemKind::NO_CODE, Err(missing)) => format!("{path}: {missing}"),
        (ProblemKind::NO_CODE, Ok(_)) if mapping.mode == Mode::KERNEL => {
            format!("{path} has no code at an address that ran; record with --kcore")
        }
        (ProblemKind::NO_CODE, Ok(_)) => {
            format!("{path} has no code at an address that ran; check that the file is whole")
        }
        (ProblemKind::WRONG_CODE, _) => {
            format!("{path} does not fit the trace ({detail}); {}", misfit_advice(mapping))
        }
        _ => format!("{path}: {}", advised()),
    };
    (kind_name(kind), reason, Some(path.to_string()))
}

fn misfit_advice(mapping: &Mapping) -> &'static str {
    match mapping.mode {
        Mode::KERNEL if mapping.is_from_kcore() => {
            "the kernel patched this code during the recording, so leave probes, tracepoints and \
             modules as they are while it runs"
        }
        Mode::KERNEL => "the kernel patches its own code, so record with --kcore",
        _ if mapping.build_id.is_none() => "check that it is the traced build",
        _ => "it is the traced build, so remove any breakpoint or probe that changed it as it ran",
    }
}

/// For a plugin that gives none of its own.
fn usual_advice(kind: ProblemKind) -> &'static str {
    match kind {
        ProblemKind::WRONG_CODE => "check that the binaries are the traced builds",
        ProblemKind::OVERFLOW => {
            "trace less at a time, with filters or fewer options, or give it a larger buffer"
        }
        ProblemKind::UNSYNCHRONISED => {
            "that is normal where trace starts or stops in mid-stream, as at a gap"
        }
        ProblemKind::BAD_PACKET => {
            "the trace is damaged there, so record it again if much is lost; `hwtrace dump` shows it"
        }
        ProblemKind::UNSUPPORTED => "record without that, or read it with `hwtrace dump`",
        _ => "`hwtrace dump` shows the trace there",
    }
}

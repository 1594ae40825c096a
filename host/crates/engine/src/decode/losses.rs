//! ProblemCounts a decode's problems by cause, and says what the user can do about each.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hwtrace_capture::CaptureFile;
use hwtrace_plugin_api::{AUX_OVERWRITE, Chunk, ContextId, Mode, NO_ADDRESS, Problem, ProblemKind};
use hwtrace_program::machine::{Machine, Mapping, Stretch};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::health::{Loss, kind_name};
use crate::select::Selection;
use crate::trace::OpenTrace;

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
const NOT_LOADED: &str = "code ran at addresses that no memory image or ELF file covers; give its \
    program with --elf FILE, or with --elf FILE@ADDRESS if it did not run where it was linked";
const UNMAPPED_KERNEL: &str = "kernel code ran at addresses that the capture has no map for; record \
    as root and load every module first, since perf has no map for a later one or for .init code";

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
/// The [`Loss::kind`], [`Loss::reason`] and [`Loss::file`] of a loss.
pub(super) type Explanation = (&'static str, String, Option<String>);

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
        let in_kernel = || machine.context(context).is_some_and(|it| it.mode == Mode::KERNEL);
        let detail = match (problem.kind, mapping) {
            (ProblemKind::NO_CODE, None) if machine.is_imported => NOT_LOADED.into(),
            (ProblemKind::NO_CODE, None) if in_kernel() => UNMAPPED_KERNEL.into(),
            (ProblemKind::NO_CODE, None) => UNMAPPED.into(),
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

/// The gaps that no decoder can see, each with its offset in the capture.
pub(super) fn sideband_gaps(
    capture: &CaptureFile,
    machine: &Machine,
    trace: &OpenTrace<'_>,
    selection: &Selection,
) -> Vec<(Explanation, u64)> {
    let mut gaps = Vec::new();
    let snapshot = trace.chunks.iter().find(|chunk| chunk.flags & AUX_OVERWRITE != 0);
    if let Some(chunk) = snapshot.filter(|_| capture.has_overwritten_trace) {
        gaps.push((("overwritten", OVERWRITTEN.into(), None), chunk.file_offset));
    }
    // When a CPU goes offline, the kernel drops its events and whatever their buffers hold.
    let hotplugged = machine.hotplugged_cpus().filter(|_| trace.traces_code());
    for cpu in hotplugged.filter(|&cpu| selection.admits_cpu(cpu)) {
        let reason = format!("CPU {cpu} went offline or online; record while no CPU does");
        gaps.push((("offline", reason, None), 0));
    }
    if !capture.damage.is_empty() {
        let ends = trace.chunks.iter().map(|chunk| chunk.file_offset + chunk.data.len() as u64);
        gaps.push((("damaged", DAMAGED.into(), None), ends.max().unwrap_or(0)));
    }
    gaps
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
        add(explain(machine, *kind, detail, mapping), more);
    }
    let ambiguous = BTreeSet::from_iter(counters.iter().flat_map(|it| &it.ambiguous));
    for &(is_thread, Stretch { chunk, start, end, .. }) in ambiguous {
        let reason = if is_thread { AMBIGUOUS_THREAD } else { AMBIGUOUS_CODE };
        let counts = once(chunks[chunk].file_offset + start, end.saturating_sub(start));
        add((AMBIGUOUS, reason.into(), None), counts);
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

fn explain(
    machine: &Machine,
    kind: ProblemKind,
    detail: &str,
    mapping: Option<&Mapping>,
) -> Explanation {
    // A plugin puts its own advice after a semicolon.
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
            "the kernel patched this code during the recording, so do not change probes, \
             tracepoints or modules while you record"
        }
        Mode::KERNEL => "the kernel patches its own code, so record with --kcore",
        _ if mapping.is_jitted() => {
            "the JIT changed this code after it logged it, so only SPE can profile it"
        }
        _ if mapping.build_id.is_none() => "check that it is the traced build",
        _ => "it is the traced build, so remove any breakpoint or probe that changed it as it ran",
    }
}

/// The advice for a problem whose plugin gives none.
fn usual_advice(kind: ProblemKind) -> &'static str {
    match kind {
        ProblemKind::WRONG_CODE => "check that the binaries are the traced builds",
        ProblemKind::OVERFLOW => {
            "trace less at a time, with filters or fewer options, or record with a larger buffer"
        }
        ProblemKind::UNSYNCHRONISED => {
            "that is normal where trace starts or stops in mid-stream, as at a gap"
        }
        ProblemKind::BAD_PACKET => {
            "the trace is damaged there, so record it again if much is lost; `hwtrace dump` shows it"
        }
        ProblemKind::UNSUPPORTED => {
            "record without that feature, or list the packets with `hwtrace dump`"
        }
        _ => "`hwtrace dump` shows the trace there",
    }
}

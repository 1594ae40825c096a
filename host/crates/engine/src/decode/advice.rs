//! Says what caused each kind of loss, and what the user can do about it.

use hwtrace_capture::CaptureFile;
use hwtrace_plugin_api::{AUX_OVERWRITE, ContextId, Mode, ProblemKind};
use hwtrace_program::machine::{Machine, Mapping};

use crate::health::kind_name;
use crate::select::Selection;
use crate::trace::OpenTrace;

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

/// The `kind`, `reason` and `file` of a [`Loss`](crate::Loss).
pub(super) type Explanation = (&'static str, String, Option<String>);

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

/// Why code ran at an address that has no mapping.
pub(super) fn unmapped(machine: &Machine, context: ContextId) -> &'static str {
    match machine.context(context) {
        _ if machine.is_imported => NOT_LOADED,
        Some(context) if context.mode == Mode::KERNEL => UNMAPPED_KERNEL,
        _ => UNMAPPED,
    }
}

/// For trace that could be from more than one thread, or else from more than one binary.
pub(super) fn ambiguous(is_thread: bool) -> Explanation {
    ("ambiguous", if is_thread { AMBIGUOUS_THREAD } else { AMBIGUOUS_CODE }.to_owned(), None)
}

/// For a decoder's problem in `mapping`, which its plugin described as `detail`.
pub(super) fn explain(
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
        return ambiguous(false);
    }
    let path = mapping.path.display();
    let reason = match (kind, mapping.image()) {
        (ProblemKind::NO_CODE, Err(missing)) => format!("{path}: {missing}"),
        (ProblemKind::NO_CODE, Ok(kcore)) if mapping.is_from_kcore() => {
            let kcore = kcore.path().display();
            format!("{path} ran at an address that {kcore} lacks; check that the file is whole")
        }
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
        Mode::KERNEL if mapping.is_unlinked_module() => {
            "its calls into the kernel are unknown, so give -k VMLINUX, or the traced boot's \
             --kallsyms"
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

//! Finds out whether a trace has timestamps, and whether its thread IDs are those of the sideband.
//!
//! In a PID namespace the IDs differ: perf's records have the namespace's, while SPE traces those
//! of the root namespace. A kernel that does not write CONTEXTIDR leaves the traced ID at 0.

use std::collections::BTreeSet;
use std::sync::PoisonError;

use hwtrace_capture::Result;
use hwtrace_plugin_api::{Mode, NO_ID, POSITION_AS_TIME, Whereabouts};

use crate::analysis::{Needs, Order, UnitList};
use crate::decode;
use crate::input::Input;

/// The first unit of this many sources is decoded.
const SOURCES: usize = 4;
/// If those show only idle CPUs, the search goes on, to at most this many units in all.
const MAX_SEARCHED_UNITS: usize = 256;
const MIN_UNIT_BYTES: u64 = 4 << 10;
/// Planning takes time for each unit, even for those that are not decoded.
const MAX_PLANNED_UNITS: u64 = 4096;

/// Records the findings in the trace's attribution. Returns whether the trace has usable thread
/// IDs.
pub(super) fn check(input: &mut Input<'_>, trace: usize) -> Result<bool> {
    if !input.traces[trace].traces_code() {
        return Ok(false);
    }
    let lookups = first_lookups(input, trace)?;
    let (mut known, mut foreign) = (BTreeSet::new(), BTreeSet::new());
    for &Whereabouts { tid, mode, .. } in lookups.iter().filter(|it| it.tid != NO_ID) {
        // The idle task has ID 0 in every namespace, and runs no user code.
        if !input.machine.knows_thread(tid) || (tid, mode) == (0, Mode::USER) {
            foreign.insert(tid);
        } else if tid != 0 {
            known.insert(tid);
        }
    }
    let attribution = &mut input.traces[trace].attribution;
    attribution.has_foreign_ids = input.machine.knows_all_threads() && foreign.len() > known.len();
    attribution.lacks_times = lookups.iter().any(|it| it.time >= POSITION_AS_TIME);
    Ok(!attribution.has_foreign_ids && lookups.iter().any(|it| it.tid != NO_ID))
}

/// The threads, times and modes that the decoder looks up near the start of the trace.
fn first_lookups(input: &mut Input<'_>, trace: usize) -> Result<Vec<Whereabouts>> {
    let stream = input.traces[trace].main_stream(0);
    let needs = Needs { contexts: true, ..Needs::new(trace, stream, Order::Any) };
    let unit_bytes = MIN_UNIT_BYTES.max(input.traces[trace].bytes() / MAX_PLANNED_UNITS);
    let planned = decode::plan(input, &needs, unit_bytes)?.units;
    // Every source's first unit comes first, then every source's second, and so on.
    let sources = planned.chunk_by(|a, b| a.source == b.source);
    let mut queue = Vec::from_iter(sources.clone().flat_map(|units| units.iter().enumerate()));
    queue.sort_by_key(|&(place, _)| place);
    queue.truncate(MAX_SEARCHED_UNITS);

    let is_idle = |it: &Whereabouts| it.tid == 0 && it.mode != Mode::USER;
    let (mut lookups, mut count) = (Vec::new(), sources.count().min(SOURCES));
    while !queue.is_empty() && lookups.iter().all(is_idle) {
        let units = queue.drain(..count.min(queue.len())).map(|(_, unit)| *unit).collect();
        let only = Some(UnitList { unit_bytes, units });
        input.traces[trace].attribution.lookups = Some(lookups.into());
        decode::visit(input, Needs { only, ..needs.clone() }, |_| {})?;
        let all = input.traces[trace].attribution.lookups.take().unwrap_or_default();
        (lookups, count) = (all.into_inner().unwrap_or_else(PoisonError::into_inner), 2 * count);
    }
    Ok(lookups)
}

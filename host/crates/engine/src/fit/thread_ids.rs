//! Whether a trace's thread IDs are those of the sideband.
//!
//! In a PID namespace they are not: the records have the namespace's IDs, while SPE traces the root
//! namespace's. A kernel that does not write the register leaves them all 0.

use std::collections::BTreeSet;
use std::sync::PoisonError;

use hwtrace_capture::Result;
use hwtrace_plugin_api::{Mode, NO_ID, POSITION_AS_TIME, Whereabouts};

use crate::analysis::{Needs, Order};
use crate::decode::pass;
use crate::input::Input;

/// The start of this many sources is decoded.
const SOURCES: usize = 4;
const MIN_UNIT_BYTES: u64 = 4 << 10;
/// Planning takes time for each unit, also for those that are not decoded.
const MAX_UNITS: u64 = 4096;

/// Sets how the trace's threads are found. Says whether the trace itself names them.
pub(super) fn check(input: &mut Input<'_>, trace: usize) -> Result<bool> {
    if !input.traces[trace].traces_code() {
        return Ok(false);
    }
    let questions = first_questions(input, trace)?;
    let machine = &input.machine;
    let (mut known, mut foreign) = (BTreeSet::new(), BTreeSet::new());
    for &Whereabouts { tid, mode, .. } in questions.iter().filter(|it| it.tid != NO_ID) {
        match tid {
            _ if !machine.knows_thread(tid) || (tid, mode) == (0, Mode::USER) => {
                foreign.insert(tid)
            }
            0 => continue,
            _ => known.insert(tid),
        };
    }
    let has_foreign_ids = machine.knows_all_threads() && foreign.len() > known.len();
    let lacks_times = questions.iter().any(|it| it.time >= POSITION_AS_TIME);
    let attribution = &mut input.traces[trace].attribution;
    attribution.has_foreign_ids = has_foreign_ids;
    attribution.lacks_times = lacks_times;
    Ok(!has_foreign_ids && questions.iter().any(|it| it.tid != NO_ID))
}

/// What the decoder asks about who is running, as it starts on the trace.
fn first_questions(input: &mut Input<'_>, trace: usize) -> Result<Vec<Whereabouts>> {
    let stream = input.traces[trace].main_stream(0);
    let needs = Needs { contexts: true, ..Needs::new(trace, stream, Order::Any) };
    let unit_bytes = MIN_UNIT_BYTES.max(input.traces[trace].bytes() / MAX_UNITS);
    let mut only = pass::plan(input, &needs, unit_bytes)?;
    only.units.dedup_by_key(|unit| unit.source);
    only.units.truncate(SOURCES);
    input.traces[trace].attribution.questions = Some(Default::default());
    pass::visit(input, Needs { only: Some(only), ..needs }, |_| {})?;
    let questions = input.traces[trace].attribution.questions.take().unwrap_or_default();
    Ok(questions.into_inner().unwrap_or_else(PoisonError::into_inner))
}

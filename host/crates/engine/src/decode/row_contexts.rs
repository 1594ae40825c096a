//! Gives each row of a table its time and its context.

use std::borrow::Cow;

use hwtrace_capture::PAGE;
use hwtrace_plugin_api::{ContextId, Mode, NO_ID, NO_TIME, Position, Residence, Role, Whereabouts};
use rustc_hash::FxHashMap;

use super::losses::LossCounter;
use crate::analysis::Needs;
use crate::batch::Rows;
use crate::locator::Locator;
use crate::plugin::Table;

/// Fills in the times and the contexts, where those were asked for.
pub(super) fn fill_times_and_contexts(
    locator: Locator<'_>,
    needs: &Needs,
    table: &Table,
    source: usize,
    chunk_index: usize,
    rows: &mut Rows,
    losses: &mut LossCounter<'_>,
) {
    let chunk = &locator.trace.chunks[chunk_index];
    let cells = |role| table.role(role).map(|column| &rows.columns[column]);
    let fill = |role, absent: u64| match cells(role) {
        Some(cells) => cells.or(absent),
        None => vec![absent; rows.len].into(),
    };
    if needs.time {
        (*fill(Role::TIME, chunk.time)).clone_into(&mut rows.times);
    }
    if !needs.contexts {
        return;
    }
    let position = Position { chunk: chunk_index as u64, offset: 0 }.as_time();
    let times = match chunk.time {
        NO_TIME => Cow::from(vec![position; rows.len]),
        _ => fill(Role::TIME, position),
    };
    let (threads, modes) =
        (fill(Role::THREAD, chunk.tid.into()), fill(Role::MODE, Mode::UNKNOWN.0.into()));
    let cpu = locator.trace.cpu_of(source, chunk);
    locate_rows(locator, cpu, [&times, &threads, &modes], &mut rows.contexts);
    if locator.trace.attribution.lacks_times {
        narrow_by_address(locator, table, rows, losses);
    }
}

fn locate_rows(
    locator: Locator<'_>,
    cpu: u32,
    [times, threads, modes]: [&[u64]; 3],
    contexts: &mut Vec<ContextId>,
) {
    // A thread keeps alternating between user and kernel mode, so each mode caches its last answer.
    let mut known: [Option<((u64, u64), Residence)>; 2] = [None; 2];
    contexts.clear();
    while contexts.len() < times.len() {
        let row = contexts.len();
        let (who @ (tid, mode), time) = ((threads[row], modes[row]), times[row]);
        let holds = |found: Residence, time| (found.from <= time) & (time < found.until);
        let known = &mut known[mode as usize % 2];
        let (_, found) = known
            .filter(|&(other, found)| other == who && holds(found, time))
            .unwrap_or_else(|| {
                let whereabouts =
                    Whereabouts { time, cpu, tid: tid as u32, mode: Mode(mode as u32) };
                *known.insert((who, locator.locate(&whereabouts)))
            });
        // Most batches have one context throughout. A loop with no early exit vectorises.
        let is_uniform =
            |cells: &[u64]| cells.iter().fold(0, |changes, cell| changes | cell ^ cells[0]) == 0;
        let all_hold = || {
            (found.from, found.until) == (NO_TIME, u64::MAX)
                || times.iter().all(|&time| holds(found, time))
        };
        if row == 0 && is_uniform(threads) && is_uniform(modes) && all_hold() {
            return contexts.resize(times.len(), found.context);
        }
        let later = threads[row + 1..].iter().zip(&modes[row + 1..]).zip(&times[row + 1..]);
        let run =
            later.take_while(|&((&tid, &mode), &time)| (tid, mode) == who && holds(found, time));
        contexts.resize(row + 1 + run.count(), found.context);
    }
}

/// Narrows the context of each untimed row to the epochs that had code at the row's address, and
/// reports the rows that stay ambiguous.
fn narrow_by_address(
    locator: Locator<'_>,
    table: &Table,
    rows: &mut Rows,
    losses: &mut LossCounter<'_>,
) {
    let (machine, code) = (locator.machine, table.role(Role::CODE_ADDRESS));
    let mut narrowed = FxHashMap::default();
    for row in 0..rows.len {
        let (id, address) = (rows.contexts[row], rows.get(code, row));
        let Some(context) = machine.context(id) else { continue };
        let Some(stretch) = context.open_stretch else { continue };
        let narrow = || {
            let id = address.map_or(id, |at| locator.locate_code(stretch, context.mode, at));
            let mapping = address.and_then(|address| machine.mapping_at(id, address));
            let lacks_thread = machine.context(id).is_some_and(|context| context.tid == NO_ID);
            if lacks_thread || mapping.is_some_and(|it| it.id == machine.ambiguous().id) {
                losses.add_ambiguous(stretch, lacks_thread);
            }
            id
        };
        rows.contexts[row] =
            *narrowed.entry((id, address.map(|address| address / PAGE))).or_insert_with(narrow);
    }
}

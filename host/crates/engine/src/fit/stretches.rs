//! Attributes trace with no timestamps to one of the epochs that its chunk spans.
//!
//! An exec, a remap or a context switch starts a new epoch, and all of those happen in the kernel.
//! So each stretch of trace, from one entry to user code to the next, lies within one epoch. These
//! rules then narrow down which:
//!
//! - The epoch has code at the addresses where the stretch ran.
//! - That code does not contradict the stretch. One trial decode is run for each candidate binary.
//! - After the chunk's last system call that can map code, the thread has made all of its own maps.
//! - Later stretches are in the same or later epochs.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};

use hwtrace_capture::Result;
use hwtrace_plugin_api::{Mode, NO_ADDRESS, NO_ID};
use hwtrace_program::machine::{Epoch, EpochChoice, Machine, MappedContent, Stretch};
use rustc_hash::FxHasher;

use super::segments::{self, FlowSegment, SegmentVerdict};
use crate::analysis::{Needs, Order, Stream, UnitList};
use crate::attribution::ChunkPart;
use crate::decode;
use crate::input::Input;

const UNIT_BYTES: u64 = 64 << 10;
/// If one address holds more binaries than this within a chunk, the earliest are not tried.
const MAX_TRIALS: usize = 32;

/// What the trials have shown of one stretch.
#[derive(Default)]
struct StretchEvidence {
    /// An address that the trace gave, in each region of user code that the stretch entered.
    entered: BTreeMap<u32, u64>,
    /// The candidates that the stretch contradicted, each with an address in it.
    misfits: BTreeSet<(u64, MappedContent)>,
    /// For each candidate: the first trial that used it, and a hash of the blocks that it decoded
    /// to.
    paths: BTreeMap<MappedContent, (usize, u64)>,
    /// Whether the stretch may have ended in a system call that maps code.
    may_map_code: bool,
}

/// Runs the trials, and records the result in the trace's attribution.
pub(super) fn attribute(input: &mut Input<'_>, trace: usize, has_thread_ids: bool) -> Result<()> {
    let needs = Needs::new(trace, Stream::Flow, Order::BySource);
    let Some(units) = units_in_doubt(input, &needs, has_thread_ids)? else { return Ok(()) };
    let mut evidence = BTreeMap::new();
    for rank in 0..MAX_TRIALS {
        input.traces[trace].attribution.trial = Some(rank);
        if run_trial(input, trace, units.clone(), rank, &mut evidence)? <= rank + 1 {
            break;
        }
    }
    let evidence = Vec::from_iter(evidence);
    let owner = |stretch: &Stretch| (stretch.chunk, stretch.cpu, stretch.tid);
    let parts = evidence.chunk_by(|a, b| owner(&a.0) == owner(&b.0)).map(|stretches| {
        let (first, _) = stretches[0];
        let (_, epochs) = input.locator(trace).epochs_of(first, Mode::UNKNOWN);
        (owner(&first), solve(&input.machine, &epochs, stretches))
    });
    let parts = parts.collect();
    let attribution = &mut input.traces[trace].attribution;
    (attribution.parts, attribution.trial) = (parts, None);
    Ok(())
}

/// The units that touch a chunk during which the code at some address may have changed.
fn units_in_doubt(
    input: &Input<'_>,
    needs: &Needs,
    has_thread_ids: bool,
) -> Result<Option<UnitList>> {
    let trace = &input.traces[needs.trace];
    if !trace.attribution.lacks_times {
        return Ok(None);
    }
    let replacements = input.machine.replacements();
    let is_open = |&chunk: &usize| {
        let (period, cpu) = (trace.period(chunk), trace.chunks[chunk].cpu);
        let next = replacements.partition_point(|time| time <= period.start());
        let whole = Stretch { trace: needs.trace, chunk, cpu, tid: NO_ID, start: 0, end: 0 };
        replacements.get(next).is_some_and(|time| time <= period.end())
            || !has_thread_ids
                && !Epoch::share_code(&input.locator(needs.trace).epochs_of(whole, Mode::USER).1)
    };
    let end_of = |chunk: usize| *trace.period(chunk).end();
    let open_ends = BTreeSet::from_iter((0..trace.chunks.len()).filter(is_open).map(end_of));
    if open_ends.is_empty() {
        return Ok(None);
    }
    // Where CPUs share a sink, a unit can read chunks that its bounds do not name. So a unit is
    // kept if a chunk in doubt ended between its start and the start of the source's next unit.
    let all = decode::plan(input, needs, UNIT_BYTES)?;
    let units = all.units.iter().enumerate().filter(|&(index, unit)| {
        let next = all.units.get(index + 1).filter(|next| next.source == unit.source);
        let until = next.map_or(u64::MAX, |next| end_of(next.start.chunk as usize));
        open_ends.range(end_of(unit.start.chunk as usize)..).next().is_some_and(|&end| end <= until)
    });
    Ok(Some(UnitList { units: units.map(|(_, unit)| *unit).collect(), ..all }))
}

/// Decodes with the candidates at `rank`, and adds to the `evidence`. Returns the largest number of
/// candidates at any newly entered address.
fn run_trial(
    input: &Input<'_>,
    trace: usize,
    units: UnitList,
    rank: usize,
    evidence: &mut BTreeMap<Stretch, StretchEvidence>,
) -> Result<usize> {
    let (machine, mut candidates) = (&input.machine, 0);
    let weigh = |FlowSegment { context, steps, verdict, may_map_code, .. }: FlowSegment<'_>| {
        let Some(who) = machine.context(context) else { return };
        let Some(stretch) = who.open_stretch else { return };
        let evidence = evidence.entry(stretch).or_default();
        evidence.may_map_code |=
            may_map_code && (who.mode == Mode::USER || verdict == SegmentVerdict::Lost);
        let (region, address) = match (steps.first(), verdict) {
            _ if who.mode != Mode::USER => return,
            (Some(&step), _) => (input.blocks[step].region, input.blocks[step].start),
            (None, SegmentVerdict::Contradicted(at) | SegmentVerdict::NoCode(at))
                if at != NO_ADDRESS =>
            {
                (machine.region(context, at).id, at)
            }
            (None, _) => return,
        };
        let Some(content) = machine.mapping_of(region).map(MappedContent::of) else { return };
        let address = *evidence.entered.entry(region).or_insert_with(|| {
            candidates = machine.candidates_at(context, address).max(candidates);
            address
        });
        // Wrong code can lead the decoder into another binary, which is not to blame if it is the
        // only candidate there.
        let is_contested = || machine.candidates_at(context, address) > 1;
        if matches!(verdict, SegmentVerdict::Contradicted(_)) && is_contested() {
            evidence.misfits.insert((address, content));
        }
        let (trial, path) = evidence.paths.entry(content).or_insert((rank, 0));
        if *trial == rank {
            let mut hasher = FxHasher::with_seed(*path as usize);
            let blocks = steps.iter().map(|&step| &input.blocks[step]);
            blocks.for_each(|block| (block.start, block.end).hash(&mut hasher));
            *path = hasher.finish();
        }
    };
    segments::follow(input, trace, units, weigh)?;
    Ok(candidates)
}

/// The epochs that are left for each of one chunk's `stretches`, which are in order.
fn solve(
    machine: &Machine,
    epochs: &[Epoch],
    stretches: &[(Stretch, StretchEvidence)],
) -> Vec<ChunkPart> {
    let content = |epoch, address| machine.code_in(epoch, address).map(MappedContent::of);
    let allowed = |(_, evidence): &(Stretch, StretchEvidence)| -> Vec<bool> {
        let is_mapped = |&&address: &&u64| epochs.iter().any(|it| content(it, address).is_some());
        let entered = Vec::from_iter(evidence.entered.values().filter(is_mapped));
        let allows = |epoch| {
            entered.iter().all(|&&address| content(epoch, address).is_some())
                && evidence.misfits.iter().all(|&(at, wrong)| content(epoch, at) != Some(wrong))
        };
        epochs.iter().map(allows).collect()
    };
    let mut allowed = Vec::from_iter(stretches.iter().map(allowed));
    let last_call = stretches.iter().rposition(|(_, evidence)| evidence.may_map_code);
    let last_own = epochs.iter().rposition(|epoch| epoch.began_in_own_call);
    if let Some(last_own) = last_own.filter(|_| Epoch::share_thread(epochs)) {
        let later = &mut allowed[last_call.map_or(0, |call| call + 1)..];
        later.iter_mut().for_each(|epochs| epochs[..last_own].fill(false));
    }
    keep_in_order(&mut allowed);

    let mut parts: Vec<ChunkPart> = Vec::new();
    for ((stretch, evidence), allowed) in stretches.iter().zip(allowed) {
        let left = epochs.iter().zip(allowed).filter(|&(_, is_allowed)| is_allowed);
        let left = Vec::from_iter(left.map(|(epoch, _)| epoch.clone()));
        let decode_alike = |&address: &u64| {
            let contents = left.iter().filter_map(|epoch| machine.code_in(epoch, address));
            let contents = BTreeSet::from_iter(contents.map(MappedContent::of));
            let paths = contents.iter().map(|content| Some(evidence.paths.get(content)?.1));
            let paths = BTreeSet::from_iter(paths);
            // A candidate that was never tried has no path, and may differ from any other.
            contents.len() <= 1 || paths.len() == 1 && !paths.contains(&None)
        };
        let is_alike = evidence.entered.values().all(decode_alike);
        let choice = if is_alike { EpochChoice::Alike } else { EpochChoice::Undecided };
        if parts.last().is_none_or(|last| (&last.epochs, last.choice) != (&left, choice)) {
            let offset = if parts.is_empty() { 0 } else { stretch.start };
            parts.push(ChunkPart { offset, epochs: left, choice });
        }
    }
    parts
}

/// Rules out the epochs that would make a stretch earlier than the one before it, or later than the
/// next. If that would leave a stretch with none, its own evidence is ignored instead.
fn keep_in_order(allowed: &mut [Vec<bool>]) {
    let mut earliest = 0;
    for epochs in allowed.iter_mut() {
        epochs[..earliest].fill(false);
        if !epochs.contains(&true) {
            epochs[earliest..].fill(true);
        }
        earliest = epochs.iter().position(|&it| it).unwrap_or(earliest);
    }
    let mut latest = usize::MAX;
    for epochs in allowed.iter_mut().rev() {
        epochs.iter_mut().skip(latest.saturating_add(1)).for_each(|it| *it = false);
        latest = epochs.iter().rposition(|&it| it).unwrap_or(latest);
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::keep_in_order;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_true_epochs_stay_and_all_that_stay_are_in_order(
            mut truth in vec(0..5_usize, 8),
            mut allowed in vec(vec(any::<bool>(), 5), 8),
        ) {
            truth.sort_unstable();
            allowed.iter_mut().zip(&truth).for_each(|(epochs, &epoch)| epochs[epoch] = true);
            keep_in_order(&mut allowed);
            prop_assert!(allowed.iter().zip(&truth).all(|(epochs, &epoch)| epochs[epoch]));
            prop_assert!(allowed.iter().is_sorted_by_key(|it| it.iter().position(|&it| it)));
            prop_assert!(allowed.iter().is_sorted_by_key(|it| it.iter().rposition(|&it| it)));
        }
    }
}

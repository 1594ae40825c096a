//! Works out how a kernel had patched itself, where only vmlinux and the modules' files are at hand.
//!
//! A site in the wrong form takes one branch outcome too many or too few, so the segments that pass it
//! mostly fail. Each trial flips some of the switches on failing segments, and keeps the values that
//! let more segments fit. One segment can pass several wrong sites, so the flips are drawn at random, from
//! a fixed seed.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use hwtrace_capture::Result;
use hwtrace_plugin_api::{Mode, Position, ProblemKind, Unit};
use hwtrace_program::machine::Mapping;

use super::patch_sites::PatchSites;
use super::segments::{self, SegmentVerdict};
use crate::analysis::{Analysis, Needs, Order, Stream, UnitList, Worker};
use crate::batch::{Batch, Item, ItemKind};
use crate::blocks::PerBlock;
use crate::decode::pass;
use crate::input::Input;

const UNIT_BYTES: u64 = 4 << 10;
/// A site that does not run in this many units, spread over the trace, hardly counts.
const MAX_UNITS: usize = 4096;
/// A round's trials decode at most this many units for each switch in doubt.
const UNITS_PER_SWITCH: usize = 2;
const MAX_ROUNDS: usize = 24;
const TRIALS_PER_ROUND: usize = 24;
/// The search ends after this many rounds in a row that change nothing.
const PATIENCE: usize = 4;

/// How the segments that pass a switch's sites went in one decode.
#[derive(Clone, Default)]
struct Score {
    fits: u64,
    failures: u64,
    /// The failures that the decoder itself found, which a switch of stacks cannot explain.
    contradictions: u64,
    /// The first units with a failure.
    units: Vec<Unit>,
}

impl Score {
    fn failure_rate(&self) -> f64 {
        self.failures as f64 / (self.fits + self.failures).max(1) as f64
    }
}

/// By switch; only those that some segment passed.
type Scores = BTreeMap<usize, Score>;

pub(super) fn patch(input: &mut Input<'_>, trace: usize) -> Result<()> {
    let can_run = |it: &&Mapping| it.mode != Mode::KERNEL || input.traces[trace].traces_kernel;
    if !input.machine.mappings().filter(can_run).any(PatchSites::serve) {
        return Ok(());
    }
    input.forget_decodes();
    let all = contradicted_units(input, trace)?;
    if all.units.is_empty() {
        return Ok(());
    }
    let mut search =
        PatchSearch { switches: PatchSites::of_decoded_code(input), input, trace, draws: 0 };
    let scores = search.run(&all)?;
    // Whatever still fails often was patched in some other way, or changed during the recording.
    for (&switch, score) in &scores {
        if score.contradictions * 10 > score.fits {
            search.switches.spoil(&mut search.input.machine, switch);
        }
    }
    Ok(())
}

/// An even spread of the units in which the decoder finds wrong code; none if it finds none.
fn contradicted_units(input: &Input<'_>, trace: usize) -> Result<UnitList> {
    let needs = Needs::new(trace, Stream::Flow, Order::Any);
    let mut only = pass::plan(input, &needs, UNIT_BYTES)?;
    let mut found = Contradicted(Needs { only: Some(only.clone()), ..needs }, BTreeSet::new());
    pass::run(input, vec![&mut found])?;
    // Some wrong sites show only as a stray return, so a short trace is taken whole.
    let is_short = only.units.len() <= MAX_UNITS && !found.1.is_empty();
    only.units.retain(|unit| is_short || found.1.contains(&order_of(unit)));
    let stride = only.units.len().div_ceil(MAX_UNITS).max(1);
    Ok(UnitList { units: only.units.into_iter().step_by(stride).collect(), ..only })
}

fn order_of(unit: &Unit) -> (u32, u32, Position) {
    (unit.source, unit.tag, unit.start)
}

/// Collects the units that have a sign of wrong code. It is its own worker.
struct Contradicted(Needs, BTreeSet<(u32, u32, Position)>);

impl Analysis<'_> for Contradicted {
    type Worker = Self;

    fn needs(&self) -> Needs {
        self.0.clone()
    }

    fn worker(&self) -> Self {
        Self(Needs { only: None, ..self.0.clone() }, BTreeSet::new())
    }

    fn merge(&mut self, worker: Self) {
        self.1.extend(worker.1);
    }
}

impl Worker for Contradicted {
    type Prepared = ();

    fn process(&mut self, batch: &Batch) {
        let is_sign = |item: &Item| matches!(&item.kind, ItemKind::Problem(it) if it.kind == ProblemKind::WRONG_CODE);
        self.1.extend(batch.flow.items.iter().any(is_sign).then(|| order_of(&batch.unit)));
    }
}

struct PatchSearch<'i, 'a> {
    input: &'i mut Input<'a>,
    trace: usize,
    switches: PatchSites,
    draws: u64,
}

impl PatchSearch<'_, '_> {
    /// Returns the scores of the values that it leaves.
    fn run(&mut self, all: &UnitList) -> Result<Scores> {
        let (mut scores, mut idle_rounds) = (self.score(all)?, 0);
        let mut proven = BTreeSet::new();
        for _ in 0..MAX_ROUNDS {
            let doubted = scores.iter().filter(|(switch, _)| !proven.contains(*switch));
            let mut units = Vec::from_iter(doubted.flat_map(|(_, it)| it.units.iter().copied()));
            units.sort_by_key(order_of);
            units.dedup();
            if units.is_empty() || idle_rounds == PATIENCE {
                break;
            }
            if self.round(&UnitList { units, unit_bytes: all.unit_bytes }, &mut proven)? {
                (scores, idle_rounds) = (self.score(all)?, 0);
            } else {
                idle_rounds += 1;
            }
        }
        Ok(scores)
    }

    /// Tries flips on `only`. Says whether it kept any. A switch is `proven` once its other value
    /// has done far worse.
    fn round(&mut self, only: &UnitList, proven: &mut BTreeSet<usize>) -> Result<bool> {
        let (mut base, mut has_changed) = (self.score(only)?, false);
        // Behind a wrong site lie others that only a flip brings into view.
        let mut hidden = BTreeSet::new();
        for _ in 0..TRIALS_PER_ROUND {
            let rates = base.iter().map(|(&switch, score)| (switch, score.failure_rate()));
            let unseen = hidden.iter().filter(|switch| !base.contains_key(switch));
            let doubted = rates.chain(unseen.map(|&switch| (switch, 1.0)));
            let doubted =
                Vec::from_iter(doubted.filter(|(it, rate)| *rate > 0.0 && !proven.contains(it)));
            if doubted.is_empty() {
                break;
            }
            let flips = doubted.into_iter().filter(|&(_, rate)| self.draw() < 0.1 + rate / 4.0);
            let flips = Vec::from_iter(flips.map(|(switch, _)| switch));
            flips.iter().for_each(|&switch| self.switches.flip(&mut self.input.machine, switch));
            let tried = self.score(only)?;
            hidden
                .extend(tried.iter().filter(|(_, it)| it.failures > 0).map(|(&switch, _)| switch));
            let mut has_kept = false;
            for switch in flips {
                let [before, after] =
                    [&base, &tried].map(|it| it.get(&switch).cloned().unwrap_or_default());
                if after.fits > before.fits && after.failure_rate() < before.failure_rate().max(0.5)
                {
                    has_kept = true;
                    continue;
                }
                if before.fits > 2 * after.fits + 8 && before.failure_rate() < 0.1 {
                    proven.insert(switch);
                }
                self.switches.flip(&mut self.input.machine, switch);
            }
            if has_kept {
                (base, has_changed) = (self.score(only)?, true);
            }
        }
        Ok(has_changed)
    }

    /// A number from 0 to 1.
    fn draw(&mut self) -> f64 {
        self.draws += 1;
        BuildHasherDefault::<DefaultHasher>::new().hash_one(self.draws) as f64 / u64::MAX as f64
    }

    fn score(&mut self, only: &UnitList) -> Result<Scores> {
        self.input.forget_decodes();
        let (input, switches) = (&*self.input, &self.switches);
        let (mut scores, mut in_block, mut passed) =
            (Scores::new(), PerBlock::default(), Vec::new());
        segments::follow(input, self.trace, only.clone(), |segment| {
            let is_contradicted = matches!(segment.verdict, SegmentVerdict::Contradicted(_));
            let has_failed = is_contradicted || segment.verdict == SegmentVerdict::Strayed;
            if !has_failed && segment.verdict != SegmentVerdict::Fits {
                return;
            }
            passed.clear();
            for &step in segment.steps.iter().chain(segment.caller) {
                let block = &input.blocks[step];
                let sites = || {
                    switches
                        .sites_in(input.machine.mapping_of(block.region), block.start..block.end)
                };
                passed.extend(switches.of_sites(in_block.get_or_insert_with(step, sites).clone()));
            }
            if is_contradicted {
                let mapping = input.machine.mapping_at(segment.context, segment.unfinished.start);
                passed.extend(switches.of_sites(switches.sites_in(mapping, segment.unfinished)));
            }
            passed.sort_unstable();
            passed.dedup();
            for &switch in &passed {
                let score = scores.entry(switch).or_default();
                score.fits += u64::from(!has_failed);
                score.failures += u64::from(has_failed);
                score.contradictions += u64::from(is_contradicted);
                if has_failed
                    && score.units.len() < UNITS_PER_SWITCH
                    && !score.units.contains(&segment.unit)
                {
                    score.units.push(segment.unit);
                }
            }
        })?;
        Ok(scores)
    }
}

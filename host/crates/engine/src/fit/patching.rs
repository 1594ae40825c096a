//! Works out how a kernel had patched itself, when its code comes from vmlinux and the modules'
//! files, and not from a copy of /proc/kcore.
//!
//! A site that is a `nop` in the file but was a branch in memory, or the reverse, makes the decoder
//! use one branch outcome too few or too many. So the segments that pass it mostly fail. Each trial
//! flips some of the switches that failing segments pass, and keeps the flips that let more
//! segments fit. One segment can pass several wrong sites, so the flips are drawn at random, from a
//! fixed seed.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use hwtrace_capture::Result;
use hwtrace_plugin_api::{BlockMap, Mode, Position, ProblemKind, Unit};
use hwtrace_program::machine::Mapping;

use super::patch_sites::PatchSites;
use super::segments::{self, SegmentVerdict};
use crate::analysis::{Analysis, Needs, Order, Stream, UnitList, Worker};
use crate::batch::Batch;
use crate::decode;
use crate::flow::{Item, ItemKind};
use crate::input::Input;

const UNIT_BYTES: u64 = 4 << 10;
/// The search reads at most this many units, spread over the trace. A site that runs in none of
/// them is too rare to matter.
const MAX_UNITS: usize = 4096;
/// A round's trials decode at most this many units for each switch in doubt.
const UNITS_PER_SWITCH: usize = 2;
const MAX_ROUNDS: usize = 24;
const TRIALS_PER_ROUND: usize = 24;
/// The search ends after this many rounds in a row that change nothing.
const PATIENCE: usize = 4;

/// How the segments that pass a switch's sites went in one decode.
#[derive(Clone, Default)]
struct SwitchScore {
    fits: u64,
    failures: u64,
    /// Those of the failures that the decoder reported. The rest are mismatched returns, which a
    /// switch of stacks can cause too.
    contradictions: u64,
    /// The first units with a failure.
    failed_in: Vec<Unit>,
    /// The first units with a fit.
    fitted_in: Vec<Unit>,
}

impl SwitchScore {
    fn failure_rate(&self) -> f64 {
        self.failures as f64 / (self.fits + self.failures).max(1) as f64
    }

    /// More segments fit, and either a smaller share of them fails, or under half.
    fn is_better_than(&self, other: &Self) -> bool {
        self.fits > other.fits && self.failure_rate() < other.failure_rate().max(0.5)
    }

    fn is_worse_than(&self, other: &Self) -> bool {
        self.fits < other.fits || self.failures > other.failures
    }

    /// Few segments fail, and over twice as many fit, by a margin that is unlikely to be chance.
    fn is_far_better_than(&self, other: &Self) -> bool {
        self.fits > 2 * other.fits + 8 && self.failure_rate() < 0.1
    }
}

/// The score of each switch that some segment passed.
type SwitchScores = BTreeMap<usize, SwitchScore>;

pub(super) fn patch(input: &mut Input<'_>, trace: usize) -> Result<()> {
    let can_run = |it: &&Mapping| it.mode != Mode::KERNEL || input.traces[trace].traces_kernel;
    if !input.machine.mappings().filter(can_run).any(PatchSites::applies_to) {
        return Ok(());
    }
    input.forget_decodes();
    let all = contradicted_units(input, trace)?;
    if all.units.is_empty() {
        return Ok(());
    }
    let switches = PatchSites::of_decoded_code(&input.machine, &input.blocks);
    let mut search = PatchSearch { input, trace, switches, draws: 0 };
    let scores = search.run(&all)?;
    let scores = search.undo_needless_flips(&all, scores)?;
    // Whatever still fails often was patched in some other way, or changed during the recording.
    for (&switch, score) in &scores {
        if score.contradictions * 10 > score.fits {
            search.switches.mark_unknown(&mut search.input.machine, switch);
        }
    }
    Ok(())
}

/// An even spread of the units in which the decoder finds wrong code; none if it finds none.
fn contradicted_units(input: &Input<'_>, trace: usize) -> Result<UnitList> {
    let needs = Needs::new(trace, Stream::Flow, Order::Any);
    let mut all = decode::plan(input, &needs, UNIT_BYTES)?;
    let needs = Needs { only: Some(all.clone()), ..needs };
    let mut finder = WrongCodeFinder { needs, found: WrongCodeUnits::default() };
    decode::run(input, vec![&mut finder])?;
    let WrongCodeUnits(found) = finder.found;
    // Some wrong sites show only as a mismatched return, so a short trace is searched whole.
    if found.is_empty() || all.units.len() > MAX_UNITS {
        all.units.retain(|unit| found.contains(&order_of(unit)));
    }
    let stride = all.units.len().div_ceil(MAX_UNITS);
    Ok(all.step_by(stride))
}

fn order_of(unit: &Unit) -> (u32, u32, Position) {
    (unit.source, unit.tag, unit.start)
}

struct WrongCodeFinder {
    needs: Needs,
    found: WrongCodeUnits,
}

/// The units in which the decoder reported wrong code, each by its [`order_of`].
#[derive(Default)]
struct WrongCodeUnits(BTreeSet<(u32, u32, Position)>);

impl Analysis<'_> for WrongCodeFinder {
    type Worker = WrongCodeUnits;

    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn worker(&self) -> WrongCodeUnits {
        WrongCodeUnits::default()
    }

    fn merge(&mut self, worker: WrongCodeUnits) {
        self.found.0.extend(worker.0);
    }
}

impl Worker for WrongCodeUnits {
    type Prepared = ();

    fn process(&mut self, batch: &Batch) {
        let is_wrong_code = |(_, run): (_, Item<'_>)| match run.kind {
            ItemKind::Problem(problem) => problem.kind == ProblemKind::WRONG_CODE,
            _ => false,
        };
        self.0.extend(batch.flow.runs().any(is_wrong_code).then(|| order_of(&batch.unit)));
    }
}

struct PatchSearch<'i, 'a> {
    input: &'i mut Input<'a>,
    trace: usize,
    switches: PatchSites,
    /// How many random numbers have been drawn.
    draws: u64,
}

impl PatchSearch<'_, '_> {
    /// Leaves the machine patched in the best way that it finds, and returns the scores of that.
    fn run(&mut self, all: &UnitList) -> Result<SwitchScores> {
        let (mut scores, mut idle_rounds) = (self.score(all)?, 0);
        let mut proven = BTreeSet::new();
        for _ in 0..MAX_ROUNDS {
            let doubted = scores.iter().filter(|(switch, _)| !proven.contains(*switch));
            let mut units =
                Vec::from_iter(doubted.flat_map(|(_, it)| it.failed_in.iter().copied()));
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

    /// Tries flips on `units`, and returns whether it kept any. A switch becomes `proven`, and is
    /// not tried again, once its flip has done far worse.
    fn round(&mut self, units: &UnitList, proven: &mut BTreeSet<usize>) -> Result<bool> {
        let (mut base, mut has_changed) = (self.score(units)?, false);
        // A decode stops at a wrong site, so it reaches the sites behind it only after a flip.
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
            // The more often a switch fails, the likelier it is to be flipped.
            let flips = doubted.into_iter().filter(|&(_, rate)| self.draw() < 0.1 + rate / 4.0);
            let flips = Vec::from_iter(flips.map(|(switch, _)| switch));
            flips.iter().for_each(|&switch| self.flip(switch));
            let tried = self.score(units)?;
            hidden
                .extend(tried.iter().filter(|(_, it)| it.failures > 0).map(|(&switch, _)| switch));
            let mut has_kept = false;
            for switch in flips {
                let [before, after] =
                    [&base, &tried].map(|it| it.get(&switch).cloned().unwrap_or_default());
                if after.is_better_than(&before) {
                    has_kept = true;
                    continue;
                }
                if before.is_far_better_than(&after) {
                    proven.insert(switch);
                }
                self.flip(switch);
            }
            if has_kept {
                (base, has_changed) = (self.score(units)?, true);
            }
        }
        Ok(has_changed)
    }

    /// Restores the file's instructions wherever the trace fits them as well, and returns the new
    /// scores. A flip can be kept by chance, when another in its trial mended the same segments.
    fn undo_needless_flips(
        &mut self,
        all: &UnitList,
        scores: SwitchScores,
    ) -> Result<SwitchScores> {
        let mut undone = Vec::new();
        for (&switch, score) in &scores {
            if !self.switches.is_patched(switch) {
                continue;
            }
            let units = UnitList { units: score.fitted_in.clone(), unit_bytes: all.unit_bytes };
            let before = self.score(&units)?.remove(&switch).unwrap_or_default();
            self.flip(switch);
            match self.score(&units)?.remove(&switch).unwrap_or_default().is_worse_than(&before) {
                true => self.flip(switch),
                false => undone.push(switch),
            }
        }
        if undone.is_empty() {
            return Ok(scores);
        }
        // Those few units may not have had the site that shows a switch to be on.
        let after = self.score(all)?;
        undone.retain(|it| after.get(it).is_none_or(|after| after.is_worse_than(&scores[it])));
        undone.iter().for_each(|&switch| self.flip(switch));
        if undone.is_empty() { Ok(after) } else { self.score(all) }
    }

    fn flip(&mut self, switch: usize) {
        self.switches.flip(&mut self.input.machine, switch);
    }

    /// The next pseudo-random number, from 0 to 1.
    fn draw(&mut self) -> f64 {
        self.draws += 1;
        BuildHasherDefault::<DefaultHasher>::new().hash_one(self.draws) as f64 / u64::MAX as f64
    }

    /// Decodes `units` with the switches as they now stand.
    fn score(&mut self, units: &UnitList) -> Result<SwitchScores> {
        self.input.forget_decodes();
        let (input, switches) = (&*self.input, &self.switches);
        let (mut scores, in_block, mut passed) =
            (SwitchScores::new(), BlockMap::default(), Vec::new());
        segments::follow(input, self.trace, units.clone(), |segment| {
            let is_contradicted = matches!(segment.verdict, SegmentVerdict::Contradicted(_));
            let has_failed = is_contradicted || segment.verdict == SegmentVerdict::ReturnMismatch;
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
                passed.extend(
                    switches.switches_of(in_block.get_or_init(step.block(), sites).clone()),
                );
            }
            if is_contradicted {
                let mapping = input.machine.mapping_at(segment.context, segment.unfinished.start);
                passed.extend(switches.switches_of(switches.sites_in(mapping, segment.unfinished)));
            }
            passed.sort_unstable();
            passed.dedup();
            for &switch in &passed {
                let score = scores.entry(switch).or_default();
                score.fits += u64::from(!has_failed);
                score.failures += u64::from(has_failed);
                score.contradictions += u64::from(is_contradicted);
                let units = if has_failed { &mut score.failed_in } else { &mut score.fitted_in };
                if units.len() < UNITS_PER_SWITCH && !units.contains(&segment.unit) {
                    units.push(segment.unit);
                }
            }
        })?;
        Ok(scores)
    }
}

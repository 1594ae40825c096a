//! Counts the ranges and branches of an instruction trace.
//!
//! The count of a step is that of its range, and also that of its branch if the code gives the
//! target. Only the other branches need to be paired with the step that follows them.

use std::sync::atomic::{AtomicBool, Ordering};

use hwtrace_engine::{Analysis, Batch, Input, ItemKind, Needs, Order, Query, Stream, Worker};
use hwtrace_plugin_api::{BLOCK_INDIRECT, Block, Branch, ContextId, EventKind, NO_ADDRESS, Step};
use hwtrace_program::machine::Mapping;
use rustc_hash::{FxHashMap, FxHashSet};

use super::builder::{CountRows, CountsBuilder};
use super::tables::{TableSelector, branch_table};
use crate::aggregate::{BlockCounts, BlockRuns, KeyCounts};
use crate::flow::{BlockPlacer, StepTable, Tracker, Transfer, TransferKind, Visitor};

/// All that is counted of one trace.
pub(super) struct FlowCounts<'a> {
    steps: BlockCounts<'a>,
    targets: BranchTargets<'a>,
}

impl<'a> FlowCounts<'a> {
    pub fn query(input: &'a Input<'a>, trace: usize) -> Query<'a, Self> {
        let (entered, others) = (KeyCounts::new(input.tuning), KeyCounts::new(input.tuning));
        let (has_untraced, stops) = Default::default();
        let counts = TargetCounts { input, entered, others, has_untraced, stops };
        let targets = BranchTargets {
            trace,
            trackers: vec![Tracker::default(); input.traces[trace].schema.sources.len()],
            own: TargetCounter {
                placer: BlockPlacer::new(input),
                kinds: StepTable::default(),
                counts,
            },
            of_workers: Vec::new(),
        };
        let both = Query::of(BlockCounts::new(input, trace, &[])).and(Query::of(targets));
        both.map(|(steps, targets)| Self { steps, targets })
    }

    pub fn add_to(self, builder: &mut CountsBuilder<'_>) {
        let BranchTargets { mut trackers, mut own, of_workers: mut all, .. } = self.targets;
        trackers.iter_mut().for_each(|tracker| tracker.finish(&mut own.placer, &mut own.counts));
        let input = own.counts.input;
        all.push(own.counts);
        let has_untraced = input.capture.is_paused() || all.iter().any(|it| it.has_untraced);
        // A trace that only takes a break goes on from where it stopped. If the code there never shows
        // up, an address filter or the end of the recording has kept that out.
        let stops = all.iter_mut().flat_map(|counts| counts.stops.drain());
        let has_run = FxHashMap::from_iter(stops.map(|stop| (stop, AtomicBool::new(false))));
        builder.add(self.steps.parts(), |rows, runs| {
            let stop = |mapping| has_run.get(&place_in(mapping, runs.block.start));
            if let Some(has_run) = input.machine.mapping_of(runs.block.region).and_then(stop) {
                has_run.store(true, Ordering::Relaxed);
            }
            add_block(input, rows, &runs);
        });
        // What the recording chose not to trace is missing from the counts, but was not lost.
        if has_untraced || !has_run.into_values().all(AtomicBool::into_inner) {
            builder.worst_loss.get_or_insert(0.0);
        }
        let (mut entered, mut others) = (Vec::new(), Vec::new());
        for mut counts in all {
            entered.extend(counts.entered.take_parts());
            others.extend(counts.others.take_parts());
        }
        builder.add(entered, |rows, (pair, count)| {
            let (left, entered) = (Step((pair >> 32) as u32), &input.blocks[Step(pair as u32)]);
            let mapping = input.machine.mapping_of(entered.region);
            add_branch(input, rows, left, (mapping, entered.start), count);
        });
        builder.add(others, |rows, ((left, target), count)| {
            let find = |(context, to)| (input.machine.mapping_at(context, to), to);
            add_branch(input, rows, left, target.map_or((None, NO_ADDRESS), find), count);
        });
    }
}

/// A file, and an offset in it.
type CodePlace = (usize, u64);

fn place_in(mapping: &Mapping, address: u64) -> CodePlace {
    (mapping.file().0.addr(), mapping.file_offset(address))
}

/// Adds a block's range, and its branch unless that needs a target.
fn add_block(input: &Input<'_>, rows: &mut CountRows<'_, '_>, runs: &BlockRuns<'_>) {
    let &BlockRuns { step, block, runs, taken, .. } = runs;
    let (mapping, last) = (input.machine.mapping_of(block.region), block.last_address());
    let (first_site, from) = (rows.site(mapping, block.start), rows.site(mapping, last));
    rows.range(first_site, last - block.start, runs);
    if block.branch != Branch::NONE {
        rows.span(|it| &mut it.untaken, from, block.last_size.into(), runs - taken);
    }
    if let Some(table) = table_of(step, block).filter(|_| taken > 0 && !needs_target(input, step)) {
        let to = rows.site(mapping, block.target);
        rows.branch(table, from, to, taken);
    }
}

fn add_branch(
    input: &Input<'_>,
    rows: &mut CountRows<'_, '_>,
    left: Step,
    (mapping, to): (Option<&Mapping>, u64),
    count: u64,
) {
    let block = &input.blocks[left];
    let from = rows.site(input.machine.mapping_of(block.region), block.last_address());
    let to = rows.target(mapping, to);
    table_of(left, block).into_iter().for_each(|table| rows.branch(table, from, to, count));
}

/// The table for the taken branch that ends a step, if there is one and profiles count it.
fn table_of(step: Step, block: &Block) -> Option<TableSelector> {
    branch_table(TransferKind::of(step, block)?)
}

/// Whether a step's taken branch needs its target from the trace, because it is indirect or may
/// leave its mapping.
fn needs_target(input: &Input<'_>, step: Step) -> bool {
    let block = &input.blocks[step];
    // A kernel's mapping can overlap its modules, so check the file's segments too.
    let stays = |mapping: &Mapping| {
        let linked = mapping.image().ok().zip(mapping.link_address(block.target));
        (mapping.start..mapping.end).contains(&block.target)
            && linked.is_some_and(|(image, target)| image.segment_at(target).is_some())
    };
    let stays = || input.machine.mapping_of(block.region).is_some_and(stays);
    table_of(step, block).is_some() && (block.flags & BLOCK_INDIRECT != 0 || !stays())
}

/// The analysis that counts where the branches that need a target went.
struct BranchTargets<'a> {
    trace: usize,
    /// By source.
    trackers: Vec<Tracker>,
    /// For the branches from one batch to the next.
    own: TargetCounter<'a>,
    of_workers: Vec<TargetCounts<'a>>,
}

impl<'a> Analysis<'a> for BranchTargets<'a> {
    type Worker = TargetCounter<'a>;

    fn needs(&self) -> Needs {
        Needs { shares_blocks: true, ..Needs::new(self.trace, Stream::Flow, Order::Seams) }
    }

    fn worker(&self) -> TargetCounter<'a> {
        self.own.clone()
    }

    fn join(&mut self, batch: &Batch, (): &mut ()) {
        self.trackers[batch.source].across(&mut self.own.placer, &batch.flow, &mut self.own.counts);
    }

    fn merge(&mut self, worker: TargetCounter<'a>) {
        self.of_workers.push(worker.counts);
    }
}

#[derive(Clone)]
struct TargetCounts<'a> {
    input: &'a Input<'a>,
    /// How often each step led straight to another, by [`pair`].
    entered: KeyCounts<u64>,
    /// The branches after which an exception or a gap came before anything ran, each with its target
    /// if the trace gives one.
    others: KeyCounts<(Step, Option<(ContextId, u64)>)>,
    has_untraced: bool,
    /// Where user code was going when its trace stopped with no exception.
    stops: FxHashSet<CodePlace>,
}

#[inline]
fn pair(left: Step, entered: Step) -> u64 {
    u64::from(left.0) << 32 | u64::from(entered.0)
}

/// Counts the transfers between runs of steps.
impl Visitor for TargetCounts<'_> {
    fn transfer(&mut self, transfer: &Transfer) {
        let &Transfer { kind, left, entered, to, before, ends_trace, .. } = transfer;
        if ends_trace && before.selected && !kind.is_exception() && to != NO_ADDRESS {
            let mapping = self.input.machine.mapping_at(before.context, to);
            self.stops.extend(mapping.filter(|it| it.is_user_file()).map(|it| place_in(it, to)));
        }
        let Some(left) = left.filter(|&it| before.selected && needs_target(self.input, it)) else {
            return;
        };
        let is_known = branch_table(kind).is_some() && to != NO_ADDRESS;
        match entered.filter(|_| is_known) {
            Some(entered) => self.entered.add(pair(left, entered), 1),
            None => self.others.add((left, is_known.then_some((before.context, to))), 1),
        }
    }
}

#[derive(Clone)]
struct TargetCounter<'a> {
    placer: BlockPlacer<'a>,
    /// Whether each step needs a target.
    kinds: StepTable,
    counts: TargetCounts<'a>,
}

impl Worker for TargetCounter<'_> {
    type Prepared = ();

    /// Does what [`Tracker::within`] would, without a visit to each step.
    fn process(&mut self, Batch { flow, .. }: &Batch) {
        self.kinds.grow(self.placer.input);
        let counts = &mut self.counts;
        let (kinds, mut tracker, mut has_run) = (&self.kinds, Tracker::default(), false);
        for (_, run) in flow.runs() {
            match has_run {
                true => tracker.pass(&mut self.placer, run, counts),
                false => tracker.pass(&mut self.placer, run, &mut |_: &Transfer| {}),
            }
            let steps = match run.kind {
                ItemKind::Steps(steps) => steps,
                ItemKind::Event(event) => {
                    counts.has_untraced |= event.kind == EventKind::UNTRACED;
                    continue;
                }
                ItemKind::Problem(_) => continue,
            };
            has_run = true;
            if run.moment.selected {
                count_pairs(steps, kinds, counts);
            }
        }
    }
}

/// Counts each step that needs a target together with the one after it.
#[inline(never)]
fn count_pairs(steps: &[Step], kinds: &StepTable, counts: &mut TargetCounts<'_>) {
    let input = counts.input;
    for place in kinds.places(&steps[..steps.len() - 1], |step| needs_target(input, step)) {
        counts.entered.add(pair(steps[place], steps[place + 1]), 1);
    }
}

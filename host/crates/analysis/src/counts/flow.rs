//! Counts the ranges and branches of an instruction trace.
//!
//! The count of a step is that of its range, and also that of its branch if the code gives the
//! target. Only the other branches need to be paired with the step that follows them.

use std::ops::Range;

use hwtrace_capture::Result;
use hwtrace_engine::{Analysis, Batch, Input, ItemKind, Needs, Order, Stream, Worker};
use hwtrace_plugin_api::{BLOCK_INDIRECT, Block, Branch, ContextId, EventKind, NO_ADDRESS, Step};
use hwtrace_program::machine::Mapping;
use rustc_hash::FxHashMap;

use super::builder::CountsBuilder;
use super::tables::{TableSelector, branch_table};
use crate::flow::{Moment, Tracker, Transfer, TransferKind, Visitor};

/// The lowest bit of a step's cell is [`StepCounter::needs_target`], and the rest count its runs.
const NEEDS_TARGET: u64 = 1;
const ONE_RUN: u64 = 2;
/// How many steps are searched at a time for branches that need a target.
const STRIDE: usize = 256;

pub(super) struct FlowCounts<'a> {
    input: &'a Input<'a>,
    trace: usize,
    /// By source.
    trackers: Vec<Tracker>,
    sum: StepCounter<'a>,
}

impl<'a> FlowCounts<'a> {
    pub fn new(input: &'a Input<'a>, trace: usize) -> Self {
        let trackers = vec![Tracker::default(); input.traces[trace].schema.sources.len()];
        Self { input, trace, trackers, sum: StepCounter::new(input) }
    }

    pub fn add_to(mut self, builder: &mut CountsBuilder<'_>) {
        self.trackers.iter_mut().for_each(|tracker| tracker.finish(&mut self.sum));
        let (Input { blocks, machine, .. }, mut sum) = (self.input, self.sum);
        builder.has_gaps |= sum.has_untraced;
        let mapping_of = |step: Step| machine.mapping_of(blocks[step].region);
        // For each step, the runs for which the trace gave no target.
        let mut unknown: Vec<_> = sum.cells.iter().map(|cell| cell / ONE_RUN).collect();
        let entered = sum.entered.drain().map(|(pair, count)| {
            let (left, entered) = (Step((pair >> 32) as u32), Step(pair as u32));
            (left, mapping_of(entered), blocks[entered].start, count)
        });
        let interrupted = (sum.interrupted.drain())
            .map(|((left, context, to), count)| (left, machine.mapping_at(context, to), to, count));
        for (left, mapping, to, count) in entered.chain(interrupted) {
            let block = &blocks[left];
            let Some(table) = table_of(left, block) else { continue };
            let from = builder.site(mapping_of(left), block.last_address());
            let to = builder.target(mapping, to);
            builder.branch(table, from, to, count);
            unknown[left.0 as usize] -= count;
        }
        for (step, &cell) in (0..).map(Step).zip(&sum.cells).filter(|it| *it.1 >= ONE_RUN) {
            let (block, mapping, runs) = (&blocks[step], mapping_of(step), cell / ONE_RUN);
            let last = block.last_address();
            let (first_site, from) =
                (builder.site(mapping, block.start), builder.site(mapping, last));
            builder.span(|it| &mut it.ranges, first_site, last - block.start, runs);
            if let Some(table) = table_of(step, block) {
                let to = builder.site(mapping.filter(|_| cell & NEEDS_TARGET == 0), block.target);
                builder.branch(table, from, to, unknown[step.0 as usize]);
            } else if !step.taken() && block.branch != Branch::NONE {
                builder.span(|it| &mut it.untaken, from, block.last_size.into(), runs);
            }
        }
    }
}

/// The table for the taken branch that ends a step, if there is one and profiles count it.
fn table_of(step: Step, block: &Block) -> Option<TableSelector> {
    branch_table(TransferKind::of(step, block)?)
}

impl<'a> Analysis<'a> for FlowCounts<'a> {
    type Worker = StepCounter<'a>;

    fn needs(&self) -> Needs {
        Needs::new(self.trace, Stream::Flow, Order::Seams)
    }

    fn worker(&self) -> StepCounter<'a> {
        StepCounter::new(self.input)
    }

    fn in_order(&mut self, batch: &Batch, items: Range<usize>, _: &()) -> Result<()> {
        if items.start == 0 {
            self.trackers[batch.source].across(self.input, &batch.flow, &mut self.sum);
        }
        Ok(())
    }

    fn merge(&mut self, worker: StepCounter<'a>) {
        let sum = &mut self.sum;
        sum.cells.resize(sum.cells.len().max(worker.cells.len()), 0);
        for (total, cell) in sum.cells.iter_mut().zip(worker.cells) {
            *total = (*total & !NEEDS_TARGET) + cell;
        }
        worker.entered.into_iter().for_each(|(key, n)| *sum.entered.entry(key).or_default() += n);
        worker
            .interrupted
            .into_iter()
            .for_each(|(key, n)| *sum.interrupted.entry(key).or_default() += n);
        sum.has_untraced |= worker.has_untraced;
    }
}

pub(super) struct StepCounter<'a> {
    input: &'a Input<'a>,
    /// By step.
    cells: Vec<u64>,
    /// How often each step that needs a target led straight to another, by [`pair`].
    entered: FxHashMap<u64, u64>,
    /// The targets of such steps when an exception or a gap came before anything ran there.
    interrupted: FxHashMap<(Step, ContextId, u64), u64>,
    has_untraced: bool,
}

#[inline]
fn pair(left: Step, entered: Step) -> u64 {
    u64::from(left.0) << 32 | u64::from(entered.0)
}

impl<'a> StepCounter<'a> {
    fn new(input: &'a Input<'a>) -> Self {
        let (entered, interrupted) = Default::default();
        Self { input, cells: Vec::new(), entered, interrupted, has_untraced: false }
    }

    /// Whether a step's taken branch needs its target from the trace, because it is indirect or may
    /// leave its mapping.
    fn needs_target(&self, step: Step) -> bool {
        let block = &self.input.blocks[step];
        // A kernel's mapping can overlap its modules, so check the file's segments too.
        let stays = |mapping: &Mapping| {
            let linked = mapping.image().ok().zip(mapping.link_address(block.target));
            (mapping.start..mapping.end).contains(&block.target)
                && linked.is_some_and(|(image, target)| image.segment_at(target).is_some())
        };
        let stays = || self.input.machine.mapping_of(block.region).is_some_and(stays);
        table_of(step, block).is_some() && (block.flags & BLOCK_INDIRECT != 0 || !stays())
    }

    /// Counts a run of steps, and the pairs among them whose first step needs a target.
    fn count(&mut self, steps: &[Step], pairs: &mut [u64; STRIDE]) {
        let cells = self.cells.as_mut_slice();
        for (left, entered) in steps.chunks(STRIDE).zip(steps[1..].chunks(STRIDE)) {
            // A branch here would be mispredicted often, so write every pair and keep only some.
            let mut kept = 0;
            for (&left, &entered) in left.iter().zip(entered) {
                let cell = &mut cells[left.0 as usize];
                *cell += ONE_RUN;
                pairs[kept % STRIDE] = pair(left, entered);
                kept += (*cell & NEEDS_TARGET) as usize;
            }
            for &pair in &pairs[..kept] {
                // `entry` is not inlined, and takes twice as long.
                match self.entered.get_mut(&pair) {
                    Some(count) => *count += 1,
                    None => _ = self.entered.insert(pair, 1),
                }
            }
        }
        cells[steps[steps.len() - 1].0 as usize] += ONE_RUN;
    }
}

/// Counts the transfers between runs of steps.
impl Visitor for StepCounter<'_> {
    fn transfer(&mut self, transfer: &Transfer) {
        let counts = branch_table(transfer.kind).is_some() && transfer.before.selected;
        let Some(left) = transfer.left.filter(|&left| counts && self.needs_target(left)) else {
            return;
        };
        if let Some(entered) = transfer.entered {
            *self.entered.entry(pair(left, entered)).or_default() += 1;
        } else if transfer.to != NO_ADDRESS {
            *self.interrupted.entry((left, transfer.before.context, transfer.to)).or_default() += 1;
        }
    }
}

impl Worker for StepCounter<'_> {
    type Prepared = ();

    /// Does what [`Tracker::within`] would, without a visit to each step.
    fn process(&mut self, batch: &Batch) {
        let (input, flow) = (self.input, &batch.flow);
        for step in self.cells.len()..2 * input.blocks.count() {
            self.cells.push(u64::from(self.needs_target(Step(step as u32))));
        }
        let (mut tracker, mut pairs) = (None::<Tracker>, [0; STRIDE]);
        for item in &flow.items {
            let moment = Moment::from(item);
            match &item.kind {
                ItemKind::Steps(range) => {
                    let steps = flow.steps(range);
                    if let Some(tracker) = &mut tracker {
                        tracker.enter(input, steps[0], moment, self);
                    }
                    if item.selected {
                        self.count(steps, &mut pairs);
                    }
                    tracker.get_or_insert_default().skip(input, steps, moment);
                }
                ItemKind::Event(event) => {
                    self.has_untraced |= event.kind == EventKind::UNTRACED;
                    if let Some(tracker) = &mut tracker {
                        tracker.event(input, event, moment, self);
                    }
                }
                ItemKind::Problem(_) => {}
            }
        }
    }
}

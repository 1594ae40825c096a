//! Skips the flow between instruction samples that are far apart.

use hwtrace_engine::{Batch, Flow, Input, ItemKind, Worker};
use hwtrace_plugin_api::{EventKind, Step};

use crate::flow::TransferKind;

/// How many steps lie between two of an index's counts.
const STRIDE: usize = 64;

/// Instruction counts that a worker takes of a batch, so that the sampler need not read every step.
#[derive(Default)]
pub struct SkipIndex {
    /// The instructions before every [`STRIDE`]th step.
    counts: Vec<u64>,
    /// The end of each stretch of steps that has no change of context, no exception and no gap.
    stretch_ends: Vec<usize>,
}

/// Steps that can go unread.
pub(super) struct Skip {
    /// The first step to read.
    pub to: usize,
    pub instructions: u64,
    /// The first step at which a later skip may start.
    pub next_skip: usize,
}

impl SkipIndex {
    /// Skips from step `from` towards the end of its stretch, or to where `instructions` have run
    /// if that is sooner. It stops at least `branches` taken branches early, to fill the branch
    /// stack.
    pub(super) fn skip(
        &self,
        input: &Input<'_>,
        flow: &Flow,
        from: usize,
        instructions: u64,
        branches: usize,
    ) -> Skip {
        let Some(&end) =
            self.stretch_ends.get(self.stretch_ends.partition_point(|&end| end <= from))
        else {
            return Skip { to: from, instructions: 0, next_skip: usize::MAX };
        };
        let steps = flow.steps(&(0..end));
        let before = |step: usize| {
            let sizes = steps[step / STRIDE * STRIDE..step].iter();
            self.counts[step / STRIDE]
                + sizes.map(|&step| u64::from(input.blocks[step].instructions)).sum::<u64>()
        };
        let start = before(from);
        let due = start.saturating_add(instructions);
        let stride = self.counts.partition_point(|&count| count < due) - 1;
        let near = (stride * STRIDE).clamp(from, end);
        let is_taken =
            |&step: &usize| TransferKind::of(steps[step], &input.blocks[steps[step]]).is_some();
        let to = (from..near).rev().filter(is_taken).nth(branches).unwrap_or(from);
        Skip { to, instructions: before(to) - start, next_skip: (near + STRIDE).min(end) }
    }
}

/// Builds each batch's index, or an empty one if every step is to be read.
pub struct SkipIndexer<'a> {
    input: &'a Input<'a>,
    /// The instruction count of each step, or `None` if no index is wanted.
    sizes: Option<Vec<u32>>,
}

impl<'a> SkipIndexer<'a> {
    pub(super) fn new(input: &'a Input<'a>, wanted: bool) -> Self {
        Self { input, sizes: wanted.then(Vec::new) }
    }
}

impl Worker for SkipIndexer<'_> {
    type Prepared = SkipIndex;

    fn process(&mut self, batch: &Batch) -> SkipIndex {
        let (Some(sizes), input) = (&mut self.sizes, self.input) else {
            return SkipIndex::default();
        };
        let stretch_ends = stretch_ends(input, &batch.flow);
        sizes.resize(2 * input.blocks.count(), 0);
        let steps = batch.flow.steps(&(0..stretch_ends.last().copied().unwrap_or(0)));
        let mut size = |step: &Step| match sizes[step.0 as usize] {
            0 => learn(input, sizes, *step),
            size => size,
        };
        let mut counts = Vec::with_capacity(steps.len() / STRIDE + 1);
        let mut count = 0;
        counts.push(count);
        for stride in steps.as_chunks::<STRIDE>().0 {
            count += stride.iter().map(|step| u64::from(size(step))).sum::<u64>();
            counts.push(count);
        }
        SkipIndex { counts, stretch_ends }
    }
}

#[cold]
fn learn(input: &Input<'_>, sizes: &mut [u32], step: Step) -> u32 {
    sizes[step.0 as usize] = input.blocks[step].instructions;
    sizes[step.0 as usize]
}

fn stretch_ends(input: &Input<'_>, flow: &Flow) -> Vec<usize> {
    let (mut ends, mut current) = (Vec::new(), None);
    for item in &flow.items {
        match &item.kind {
            ItemKind::Steps(range) => {
                let stretch = Some((item.context, input.selection.admits_time(item.time)));
                if std::mem::replace(&mut current, stretch) == stretch {
                    ends.pop();
                }
                ends.push(range.end);
            }
            ItemKind::Event(event) if event.kind == EventKind::CYCLES => {}
            _ => current = None,
        }
    }
    ends
}

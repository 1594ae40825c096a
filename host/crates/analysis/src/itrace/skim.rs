//! Passes over the flow between instruction samples that are far apart.

use hwtrace_engine::{Batch, Flow, Input, ItemKind, Worker};
use hwtrace_plugin_api::{EventKind, Step};

use crate::flow::TransferKind;

/// How many steps lie between two of an outline's counts.
const STRIDE: usize = 64;

/// What a worker notes about a batch, so that the thread that samples it need not read it all.
#[derive(Default)]
pub struct Outline {
    /// The instructions before every [`STRIDE`]th step.
    counts: Vec<u64>,
    /// The ends of the stretches of steps in which only branches happen.
    stretch_ends: Vec<usize>,
}

/// Steps that can go unread.
pub(super) struct Leap {
    /// The first step to read.
    pub to: usize,
    pub instructions: u64,
    /// The first step that a later leap may start from.
    pub horizon: usize,
}

impl Outline {
    /// Leaps from step `from` to where `branches` taken branches are left before the next thing to
    /// look at: the end of the stretch, or the step in which `instructions` have run.
    pub(super) fn leap(
        &self,
        input: &Input<'_>,
        flow: &Flow,
        from: usize,
        instructions: u64,
        branches: usize,
    ) -> Leap {
        let Some(&end) =
            self.stretch_ends.get(self.stretch_ends.partition_point(|&end| end <= from))
        else {
            return Leap { to: from, instructions: 0, horizon: usize::MAX };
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
        Leap { to, instructions: before(to) - start, horizon: (near + STRIDE).min(end) }
    }
}

/// Makes outlines, or empty ones if every step is to be read.
pub struct Outliner<'a> {
    input: &'a Input<'a>,
    /// The instructions of each step; `None` if no outline is wanted.
    sizes: Option<Vec<u32>>,
}

impl<'a> Outliner<'a> {
    pub(super) fn new(input: &'a Input<'a>, wanted: bool) -> Self {
        Self { input, sizes: wanted.then(Vec::new) }
    }
}

impl Worker for Outliner<'_> {
    type Prepared = Outline;

    fn process(&mut self, batch: &Batch) -> Outline {
        let (Some(sizes), input) = (&mut self.sizes, self.input) else { return Outline::default() };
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
        Outline { counts, stretch_ends }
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

//! The analysis that runs the stages of summing.

use std::ops::Range;
use std::sync::Arc;

use hwtrace_capture::Result;
use hwtrace_engine::{Analysis, Batch, ContextClasses, DerivedColumn, Input, Needs, Worker};

use super::aggregator::StackAggregator;
use super::jobs::{Accumulator, SumQueue};
use crate::stacks::Stacks;
use crate::stacks::seams::{FlowPreparer, PreparedFlow, Seams};

/// Past this many waiting jobs, the thread that makes them does some itself. This bounds memory.
const MAX_WAITING_JOBS: usize = 16;

/// Sums instructions by call stack, in whatever form an [`Accumulator`] keeps them.
pub struct StackSums<'a, A: Accumulator<'a>> {
    input: &'a Input<'a>,
    needs: Needs,
    seams: Seams<'a>,
    aggregator: StackAggregator<'a, A::Sums>,
    queue: Arc<SumQueue<'a, A>>,
}

impl<'a, A: Accumulator<'a>> StackSums<'a, A> {
    /// Keeps apart only the contexts that differ in one of `keys`.
    pub fn new(input: &'a Input<'a>, trace: usize, keys: &[DerivedColumn], accumulator: A) -> Self {
        let stacks = Stacks::new(input, trace);
        let queue = Arc::new(SumQueue::new(accumulator, stacks.code().clone()));
        let aggregator = StackAggregator::new(ContextClasses::new(&input.machine, keys));
        let interval = keys.iter().find_map(|key| key.interval());
        let needs = Needs { reads_only_prepared: true, interval, ..Stacks::needs(trace) };
        Self { input, needs, seams: Seams::new(stacks), aggregator, queue }
    }

    pub fn finish(mut self) -> Result<(A::Sums, A)> {
        self.seams.finish(&mut self.aggregator);
        self.aggregator.finish();
        self.queue.submit(self.aggregator.jobs);
        let queue = Arc::into_inner(self.queue).expect("the workers have been merged");
        self.input.tuning.map(0..queue.waiting(), |_| queue.work());
        Ok((queue.total()?, queue.accumulator))
    }
}

impl<'a, A: Accumulator<'a> + 'a> Analysis<'a> for StackSums<'a, A> {
    type Worker = StackWorker<'a, A>;

    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn worker(&self) -> StackWorker<'a, A> {
        StackWorker { preparer: FlowPreparer::new(&self.seams.stacks), queue: self.queue.clone() }
    }

    fn in_order(
        &mut self,
        batch: &Batch,
        items: Range<usize>,
        flow: &Arc<PreparedFlow>,
    ) -> Result<()> {
        self.seams.add(batch, items, flow, &mut self.aggregator);
        if self.aggregator.jobs.is_empty() {
            return Ok(());
        }
        self.queue.submit(self.aggregator.jobs.drain(..));
        for _ in MAX_WAITING_JOBS..self.queue.waiting() {
            self.queue.work();
        }
        self.queue.check()
    }

    fn waiting_jobs(&self) -> usize {
        self.queue.waiting()
    }
}

/// Prepares batches, and sums pieces.
pub struct StackWorker<'a, A: Accumulator<'a>> {
    preparer: FlowPreparer<'a>,
    queue: Arc<SumQueue<'a, A>>,
}

impl<'a, A: Accumulator<'a>> Worker for StackWorker<'a, A> {
    type Prepared = Arc<PreparedFlow>;

    fn process(&mut self, batch: &Batch) -> Arc<PreparedFlow> {
        self.preparer.process(batch)
    }

    fn do_job(&mut self) {
        self.queue.work();
    }

    fn bytes_of(flow: &Arc<PreparedFlow>) -> usize {
        FlowPreparer::bytes_of(flow)
    }
}

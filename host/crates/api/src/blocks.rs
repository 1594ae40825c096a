//! The blocks of an instruction trace, for a caller's own code.

use std::ops::Range;

use hwtrace_capture::{Error, Result};
use hwtrace_engine::{Analysis, Batch, Input, Item, ItemKind, Needs, Order, Query, Stream, Worker};
use hwtrace_plugin_api::{Block, NO_TIME, Step};
use hwtrace_program::machine::{Context, Mapping};

/// Blocks that one thread ran in a row. Where one run ends and the next begins has no meaning.
pub struct Run<'a> {
    /// The thread, its CPU and its mode.
    pub context: &'a Context,
    /// The last timestamp in the trace, in nanoseconds. Only [`blocks`](crate::Capture::blocks)
    /// asks the decoder for times.
    pub time: Option<u64>,
    steps: &'a [Step],
    input: &'a Input<'a>,
}

impl<'a> Run<'a> {
    /// Each block that starts in code which passes the filters, and whether the branch that ends
    /// it was taken.
    #[inline]
    pub fn blocks(&self) -> impl Iterator<Item = (&'a Block, bool)> + use<'a> {
        let (input, filters_code) = (self.input, self.input.selection.filters_code());
        let admitted = self.steps.iter().filter(move |&&step| !filters_code || input.admits(step));
        admitted.map(move |&step| (&input.blocks[step], step.taken()))
    }

    /// The binary that holds a block, which also gives its symbol and source lines.
    pub fn mapping(&self, block: &Block) -> Option<&'a Mapping> {
        self.input.machine.mapping_of(block.region)
    }
}

fn runs<'r>(
    input: &'r Input<'r>,
    batch: &'r Batch,
    items: Range<usize>,
) -> impl Iterator<Item = Run<'r>> {
    batch.flow.items[items].iter().filter_map(move |item| {
        let Item { kind: ItemKind::Steps(steps), selected: true, time, context } = item else {
            return None;
        };
        let (context, time) =
            (input.machine.context(*context)?, (*time != NO_TIME).then_some(*time));
        Some(Run { context, time, steps: batch.flow.steps(steps), input })
    })
}

fn flow_trace(input: &Input<'_>) -> Result<usize> {
    let lack = || Error::Input(format!("{} has no instruction flow", input.trace_name()));
    input.flow_trace().ok_or_else(lack)
}

type TakeRun<'a> = &'a mut dyn FnMut(&Run<'_>) -> Result<()>;

pub(crate) fn in_order<'a>(input: &'a Input<'a>, take: TakeRun<'a>) -> Result<Query<'a, ()>> {
    Ok(Query::of(InOrder { input, trace: flow_trace(input)?, take }).map(drop))
}

struct InOrder<'a> {
    input: &'a Input<'a>,
    trace: usize,
    take: TakeRun<'a>,
}

impl<'a> Analysis<'a> for InOrder<'a> {
    type Worker = ();

    fn needs(&self) -> Needs {
        Needs::new(self.trace, Stream::Flow, Order::ByTime)
    }

    fn worker(&self) {}

    fn in_order(&mut self, batch: &Batch, items: Range<usize>, (): &()) -> Result<()> {
        runs(self.input, batch, items).try_for_each(|run| (self.take)(&run))
    }
}

type Fold<'a, S> = &'a (dyn Fn(&mut S, &Run<'_>) + Sync);

pub(crate) fn folded<'a, S: Clone + Send + 'a>(
    input: &'a Input<'a>,
    state: &S,
    fold: Fold<'a, S>,
) -> Result<Query<'a, Vec<S>>> {
    let fresh = ThreadFold { input, state: state.clone(), fold };
    let folds = Folds { trace: flow_trace(input)?, fresh, states: Vec::new() };
    Ok(Query::of(folds).map(|folds| folds.states))
}

struct Folds<'a, S> {
    trace: usize,
    /// What each thread starts with a clone of.
    fresh: ThreadFold<'a, S>,
    states: Vec<S>,
}

#[derive(Clone)]
struct ThreadFold<'a, S> {
    input: &'a Input<'a>,
    state: S,
    fold: Fold<'a, S>,
}

impl<'a, S: Clone + Send + 'a> Analysis<'a> for Folds<'a, S> {
    type Worker = ThreadFold<'a, S>;

    fn needs(&self) -> Needs {
        Needs::new(self.trace, Stream::Flow, Order::Any)
    }

    fn worker(&self) -> ThreadFold<'a, S> {
        self.fresh.clone()
    }

    fn merge(&mut self, worker: ThreadFold<'a, S>) {
        self.states.push(worker.state);
    }
}

impl<S: Send> Worker for ThreadFold<'_, S> {
    type Prepared = ();

    fn process(&mut self, batch: &Batch) {
        let runs = runs(self.input, batch, 0..batch.flow.items.len());
        runs.for_each(|run| (self.fold)(&mut self.state, &run));
    }
}

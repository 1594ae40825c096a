//! The blocks of an instruction trace, for a caller's own code.

use std::cell::RefCell;
use std::convert::Infallible;
use std::ops::Range;

use hwtrace_capture::{Error, Result};
use hwtrace_engine::{
    Analysis, Batch, Input, Item, ItemKind, Moment, Needs, Order, Query, Slides, Stream, Worker,
};
use hwtrace_plugin_api::{Block, ContextId, NO_TIME, Step};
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
    context_id: ContextId,
    /// How far a region was moved in a context; see [`Slides::of`].
    slide: &'a dyn Fn(ContextId, u32) -> u64,
}

impl<'a> Run<'a> {
    /// Each block that starts in code which passes the filters, at the addresses where it ran, and
    /// whether the branch that ends it was taken.
    #[inline]
    pub fn blocks(&self) -> impl Iterator<Item = (Block, bool)> + use<'a> {
        let &Self { input, context_id, slide, .. } = self;
        let filters_code = input.selection.filters_code();
        let admitted = self.steps.iter().filter(move |&&step| !filters_code || input.admits(step));
        let mut last = (u32::MAX, 0);
        admitted.map(move |&step| {
            let block = &input.blocks[step];
            if last.0 != block.region {
                last = (block.region, slide(context_id, block.region));
            }
            (block.moved_by(last.1), step.taken())
        })
    }

    /// The binary that holds a block, which also gives its symbol and source lines.
    pub fn mapping(&self, block: &Block) -> Option<&'a Mapping> {
        match (self.slide)(self.context_id, block.region) {
            0 => self.input.machine.mapping_of(block.region),
            _ => self.input.machine.mapping_at(self.context_id, block.start),
        }
    }
}

/// Turns a batch's items into runs, on one thread.
#[derive(Clone)]
struct RunReader<'a> {
    input: &'a Input<'a>,
    slides: RefCell<Slides<'a>>,
}

impl<'a> RunReader<'a> {
    fn new(input: &'a Input<'a>) -> Self {
        Self { input, slides: Slides::new(&input.machine).into() }
    }

    #[inline]
    fn read<E>(
        &self,
        batch: &Batch,
        items: Range<usize>,
        mut take: impl FnMut(&Run<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let input = self.input;
        let slide = &|context, region| self.slides.borrow_mut().of(context, region);
        for Item { moment, kind } in batch.flow.items(items) {
            let Moment { time, context: context_id, selected } = moment;
            if let (ItemKind::Steps(steps), true) = (kind, selected)
                && let Some(context) = input.machine.context(context_id)
            {
                let time = (time != NO_TIME).then_some(time);
                take(&Run { context, time, steps, input, context_id, slide })?;
            }
        }
        Ok(())
    }
}

fn flow_trace(input: &Input<'_>) -> Result<usize> {
    let lack = || Error::Input(format!("{} has no instruction flow", input.trace_name()));
    input.flow_trace().ok_or_else(lack)
}

type TakeRun<'a> = &'a mut dyn FnMut(&Run<'_>) -> Result<()>;

pub(crate) fn in_order<'a>(input: &'a Input<'a>, take: TakeRun<'a>) -> Result<Query<'a, ()>> {
    Ok(Query::of(InOrder { reader: RunReader::new(input), trace: flow_trace(input)?, take })
        .map(drop))
}

struct InOrder<'a> {
    reader: RunReader<'a>,
    trace: usize,
    take: TakeRun<'a>,
}

impl<'a> Analysis<'a> for InOrder<'a> {
    type Worker = ();

    fn needs(&self) -> Needs {
        Needs { shares_blocks: true, ..Needs::new(self.trace, Stream::Flow, Order::ByTime) }
    }

    fn worker(&self) {}

    fn in_order(&mut self, batch: &Batch, items: Range<usize>, (): &()) -> Result<()> {
        self.reader.read(batch, items, &mut self.take)
    }
}

type Fold<'a, S> = &'a (dyn Fn(&mut S, &Run<'_>) + Sync);

pub(crate) fn folded<'a, S: Clone + Send + 'a>(
    input: &'a Input<'a>,
    state: &S,
    fold: Fold<'a, S>,
) -> Result<Query<'a, Vec<S>>> {
    let fresh = ThreadFold { reader: RunReader::new(input), state: state.clone(), fold };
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
    reader: RunReader<'a>,
    state: S,
    fold: Fold<'a, S>,
}

impl<'a, S: Clone + Send + 'a> Analysis<'a> for Folds<'a, S> {
    type Worker = ThreadFold<'a, S>;

    fn needs(&self) -> Needs {
        Needs { shares_blocks: true, ..Needs::new(self.trace, Stream::Flow, Order::Any) }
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
        let Ok(()) = self.reader.read(batch, 0..batch.flow.len(), |run| {
            (self.fold)(&mut self.state, run);
            Ok::<_, Infallible>(())
        });
    }
}

//! Counts how often each block ran.

use hwtrace_engine::{
    Analysis, Batch, ContextClasses, DerivedColumn, Input, ItemKind, Needs, Order, Stream, Worker,
};
use hwtrace_plugin_api::{Block, ContextId, Step};
use rustc_hash::FxHashMap;

use crate::flow::TransferKind;

/// The runs of one block in one class of contexts.
pub struct BlockRuns<'a> {
    /// One of the class's contexts.
    pub context: ContextId,
    pub step: Step,
    pub block: &'a Block,
    pub runs: u64,
    /// How many of the runs ended in a taken branch.
    pub taken: u64,
}

/// The analysis that counts the steps which pass the context and time filters.
pub struct BlockCounts<'a> {
    input: &'a Input<'a>,
    trace: usize,
    classes: ContextClasses<'a>,
    counted: Vec<(ContextId, Step, u64)>,
}

impl<'a> BlockCounts<'a> {
    /// Keeps apart only the contexts that differ in one of `keys`.
    pub fn new(input: &'a Input<'a>, trace: usize, keys: &[DerivedColumn]) -> Self {
        Self {
            input,
            trace,
            classes: ContextClasses::new(&input.machine, keys),
            counted: Vec::new(),
        }
    }

    /// The counts, in no order. A block may come several times: add them up.
    pub fn runs(&self) -> impl Iterator<Item = BlockRuns<'a>> {
        self.counted.iter().map(|&(context, step, runs)| {
            let block = &self.input.blocks[step];
            let taken = if TransferKind::of(step, block).is_some() { runs } else { 0 };
            BlockRuns { context, step, block, runs, taken }
        })
    }
}

impl<'a> Analysis<'a> for BlockCounts<'a> {
    type Worker = BlockCounter<'a>;

    fn needs(&self) -> Needs {
        Needs::new(self.trace, Stream::Flow, Order::Any)
    }

    fn worker(&self) -> BlockCounter<'a> {
        BlockCounter {
            input: self.input,
            classes: self.classes.clone(),
            class: ContextId::default(),
            counts: Vec::new(),
            touched: Vec::new(),
            pending: 0,
            counted: FxHashMap::default(),
        }
    }

    fn merge(&mut self, worker: BlockCounter<'a>) {
        let flushed = worker.counted.into_iter().map(|((class, step), runs)| (class, step, runs));
        // In order of id, so that readers go through the blocks' table from end to end.
        let pending = (0..).zip(worker.counts).filter(|&(_, runs)| runs > 0);
        self.counted.extend(
            flushed.chain(pending.map(|(step, runs)| (worker.class, Step(step), runs.into()))),
        );
    }
}

/// Counts one class of contexts at a time in a flat array. When the class changes, it moves the
/// counts that are not zero to a map.
pub struct BlockCounter<'a> {
    input: &'a Input<'a>,
    classes: ContextClasses<'a>,
    class: ContextId,
    /// Indexed by step. 32 bits keep it in the cache, and it is flushed before it can overflow.
    counts: Vec<u32>,
    touched: Vec<Step>,
    /// How many steps were counted since the last flush.
    pending: usize,
    counted: FxHashMap<(ContextId, Step), u64>,
}

impl BlockCounter<'_> {
    fn flush(&mut self) {
        for step in self.touched.drain(..) {
            let count = std::mem::take(&mut self.counts[step.0 as usize]);
            *self.counted.entry((self.class, step)).or_default() += u64::from(count);
        }
        self.pending = 0;
    }

    fn count(&mut self, context: ContextId, steps: &[Step]) {
        let class = self.classes.of(context);
        if class != self.class || self.pending + steps.len() > u32::MAX as usize {
            self.flush();
            self.class = class;
        }
        self.pending += steps.len();
        let counts = self.counts.as_mut_slice();
        for &step in steps {
            let count = &mut counts[step.0 as usize];
            *count += 1;
            if *count == 1 {
                touch(&mut self.touched, step);
            }
        }
    }
}

#[cold]
fn touch(touched: &mut Vec<Step>, step: Step) {
    touched.push(step);
}

impl Worker for BlockCounter<'_> {
    type Prepared = ();

    fn process(&mut self, batch: &Batch) {
        self.counts.resize(2 * self.input.blocks.count(), 0);
        for item in &batch.flow.items {
            if let (ItemKind::Steps(range), true) = (&item.kind, item.selected) {
                self.count(item.context, batch.flow.steps(range));
            }
        }
    }
}

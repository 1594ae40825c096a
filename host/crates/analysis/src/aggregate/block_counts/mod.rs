//! Counts how often each block ran.
//!
//! Each thread counts in a cache of bounded size, and adds what it evicts to totals that all threads
//! share. So memory follows the size of the program once, and not once for each thread.

mod step_counters;

use std::iter::once_with;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use hwtrace_engine::{
    Analysis, Batch, ContextClasses, DerivedColumn, Input, Needs, Order, Stream, Worker,
};
use hwtrace_plugin_api::{Block, BlockMap, ContextId, Step};
use hwtrace_program::lock;
use rustc_hash::FxHashMap;

use crate::flow::TransferKind;
use step_counters::StepCounters;

/// How many counters all the threads may have together.
const MAX_COUNTERS: usize = 1 << 23;
const BLOCKS_PER_PART: usize = 1 << 12;

/// The runs of one block in one class of contexts.
#[derive(Clone, Copy)]
pub struct BlockRuns<'a> {
    /// One of the class's contexts.
    pub context: ContextId,
    pub step: Step,
    /// Processes share it, so its addresses are those of its region's mapping.
    pub block: &'a Block,
    pub runs: u64,
    /// How many of the runs ended in a taken branch.
    pub taken: u64,
}

/// What all threads share.
struct BlockTotals<'a> {
    classes: Mutex<ContextClasses<'a>>,
    /// For each block, the first class that ran it, and that class's count for each of its steps.
    /// Most blocks run in only one.
    first: BlockMap<(ContextId, [AtomicU64; 2])>,
}

/// The counts of the other classes, by class and block id.
type OtherRuns = FxHashMap<(ContextId, u32), [u64; 2]>;

/// The analysis that counts the steps which pass the context and time filters.
pub struct BlockCounts<'a> {
    input: &'a Input<'a>,
    trace: usize,
    shares_blocks: bool,
    interval: Option<u64>,
    totals: Arc<BlockTotals<'a>>,
    others: Vec<OtherRuns>,
}

impl<'a> BlockCounts<'a> {
    /// Keeps apart only the contexts that differ in one of `keys`.
    pub fn new(input: &'a Input<'a>, trace: usize, keys: &[DerivedColumn]) -> Self {
        input.require_addresses_for(keys);
        let classes = ContextClasses::new(&input.machine, keys).into();
        let totals = Arc::new(BlockTotals { classes, first: BlockMap::default() });
        // Code has another address in each process, and `ip` is the one key that shows it.
        let shares_blocks = !keys.contains(&DerivedColumn::IP);
        let interval = keys.iter().find_map(|key| key.interval());
        Self { input, trace, shares_blocks, interval, totals, others: Vec::new() }
    }

    /// The counts, in parts that threads can take. A block may come several times: add them up.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = impl Iterator<Item = BlockRuns<'a>>> {
        let blocks = &self.input.blocks;
        let parts = blocks.count().div_ceil(BLOCKS_PER_PART).max(self.others.len());
        (0..parts).map(move |part| {
            // The sort is put off, so that the thread which takes the part does it.
            let ids = once_with(move || blocks.part(part, parts)).flatten();
            let first = ids.filter_map(|(id, _)| {
                let (class, runs) = self.totals.first.get(id)?;
                Some(((*class, id), runs.each_ref().map(|it| it.load(Ordering::Relaxed))))
            });
            let others = self.others.get(part).into_iter().flatten();
            first.chain(others.map(|(&key, &runs)| (key, runs))).map(|((context, id), runs)| {
                let (step, [fell_through, taken]) = (Step::new(id, true), runs);
                let block = &self.input.blocks[step];
                let runs = fell_through + taken;
                let taken = if TransferKind::of(step, block).is_some() { taken } else { 0 };
                BlockRuns { context, step, block, runs, taken }
            })
        })
    }
}

impl<'a> Analysis<'a> for BlockCounts<'a> {
    type Worker = BlockCounter<'a>;

    fn needs(&self) -> Needs {
        Needs {
            shares_blocks: self.shares_blocks,
            interval: self.interval,
            ..Needs::new(self.trace, Stream::Flow, Order::Any)
        }
    }

    fn worker(&self) -> BlockCounter<'a> {
        let (class_of, class, others) = Default::default();
        let totals = self.totals.clone();
        let counters = StepCounters::new(MAX_COUNTERS / self.input.tuning.threads.max(1));
        BlockCounter { input: self.input, totals, class_of, class, counters, others }
    }

    fn merge_all(&mut self, workers: Vec<BlockCounter<'a>>) {
        self.others = self.input.tuning.map(workers, |mut worker| {
            worker.flush();
            worker.others
        });
        self.others.retain(|others| !others.is_empty());
    }
}

/// Counts one class of contexts at a time.
pub struct BlockCounter<'a> {
    input: &'a Input<'a>,
    totals: Arc<BlockTotals<'a>>,
    class_of: FxHashMap<ContextId, ContextId>,
    class: ContextId,
    counters: StepCounters,
    others: OtherRuns,
}

impl BlockCounter<'_> {
    fn switch_to(&mut self, context: ContextId) {
        let classes = &self.totals.classes;
        let class = *self.class_of.entry(context).or_insert_with(|| lock(classes).of(context));
        if class != self.class {
            self.flush();
            self.class = class;
        }
    }

    fn flush(&mut self) {
        self.counters.drain(|step, runs| {
            let (id, outcome) = (step.block(), usize::from(step.taken()));
            match self.totals.first.get_or_init(id, || (self.class, Default::default())) {
                (class, totals) if *class == self.class => {
                    totals[outcome].fetch_add(runs, Ordering::Relaxed);
                }
                _ => {
                    let total = &mut self.others.entry((self.class, id)).or_default()[outcome];
                    *total = total.wrapping_add(runs);
                }
            }
        });
    }
}

impl Worker for BlockCounter<'_> {
    type Prepared = ();

    fn process(&mut self, batch: &Batch) {
        self.counters.make_room(2 * self.input.blocks.count());
        if self.counters.is_full() {
            self.flush();
        }
        let mut context = None;
        for (_, steps, moment) in batch.flow.step_runs().filter(|(.., moment)| moment.selected) {
            if context.replace(moment.context) != Some(moment.context) {
                self.switch_to(moment.context);
            }
            self.counters.count(steps);
        }
    }
}

//! Counts how often each block ran.
//!
//! Each thread counts in a cache of bounded size, and adds what it evicts to totals that all threads
//! share. So memory follows the size of the program once, and not once for each thread.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use hwtrace_engine::{
    Analysis, Batch, ContextClasses, DerivedColumn, Input, ItemKind, Needs, Order, Stream, Worker,
};
use hwtrace_plugin_api::{Block, BlockMap, ContextId, Step};
use rustc_hash::FxHashMap;

use crate::flow::TransferKind;

/// The low bits of a counter are its count, and the others are those of its step.
const COUNT: u32 = 0xffff;
/// How many counters all the threads may have together.
const MAX_COUNTERS: usize = 1 << 23;
const BLOCKS_PER_PART: usize = 1 << 13;

/// The runs of one block in one class of contexts.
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
    totals: Arc<BlockTotals<'a>>,
    others: Vec<OtherRuns>,
}

impl<'a> BlockCounts<'a> {
    /// Keeps apart only the contexts that differ in one of `keys`.
    pub fn new(input: &'a Input<'a>, trace: usize, keys: &[DerivedColumn]) -> Self {
        let classes = ContextClasses::new(&input.machine, keys).into();
        let totals = Arc::new(BlockTotals { classes, first: BlockMap::default() });
        Self { input, trace, totals, others: Vec::new() }
    }

    /// The counts, in parts that threads can take. A block may come several times: add them up.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = impl Iterator<Item = BlockRuns<'a>>> {
        let blocks = self.input.blocks.count();
        let parts = blocks.div_ceil(BLOCKS_PER_PART).max(self.others.len());
        (0..parts).map(move |part| {
            let ids = part * BLOCKS_PER_PART..blocks.min((part + 1) * BLOCKS_PER_PART);
            let first = ids.filter_map(|id| {
                let (class, runs) = self.totals.first.get(id as u32)?;
                Some(((*class, id as u32), runs.each_ref().map(|it| it.load(Ordering::Relaxed))))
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

    pub fn runs(&self) -> impl Iterator<Item = BlockRuns<'a>> {
        self.parts().flatten()
    }
}

impl<'a> Analysis<'a> for BlockCounts<'a> {
    type Worker = BlockCounter<'a>;

    fn needs(&self) -> Needs {
        Needs { shares_blocks: true, ..Needs::new(self.trace, Stream::Flow, Order::Any) }
    }

    fn worker(&self) -> BlockCounter<'a> {
        let (class_of, class, counters, in_use, others) = Default::default();
        let totals = self.totals.clone();
        BlockCounter { input: self.input, totals, class_of, class, counters, in_use, others }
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
    /// A direct-mapped cache, indexed by the low bits of a step. Its length is a power of two.
    counters: Vec<u32>,
    /// The indexes of the counters that are not 0.
    in_use: Vec<u32>,
    others: OtherRuns,
}

impl BlockCounter<'_> {
    fn switch_to(&mut self, context: ContextId) {
        let classes = &self.totals.classes;
        let class = *self
            .class_of
            .entry(context)
            .or_insert_with(|| classes.lock().unwrap_or_else(PoisonError::into_inner).of(context));
        if class != self.class {
            self.flush();
            self.class = class;
        }
    }

    fn count(&mut self, mut steps: &[Step]) {
        while let Some(place) = count_in(&mut self.counters, steps) {
            let step = steps[place];
            let index = step.0 & (self.counters.len() - 1) as u32;
            match std::mem::replace(&mut self.counters[index as usize], step.0 & !COUNT | 1) {
                0 => self.in_use.push(index),
                evicted => self.add(index, evicted),
            }
            steps = &steps[place + 1..];
        }
    }

    fn flush(&mut self) {
        while let Some(index) = self.in_use.pop() {
            let counter = std::mem::take(&mut self.counters[index as usize]);
            self.add(index, counter);
        }
    }

    /// Adds what was the counter at `index` to the totals.
    fn add(&mut self, index: u32, counter: u32) {
        let (step, runs) = (Step(counter & !COUNT | index & COUNT), u64::from(counter & COUNT));
        let (id, outcome) = (step.block(), usize::from(step.taken()));
        match self.totals.first.get_or_init(id, || (self.class, Default::default())) {
            (class, totals) if *class == self.class => {
                totals[outcome].fetch_add(runs, Ordering::Relaxed);
            }
            _ => self.others.entry((self.class, id)).or_default()[outcome] += runs,
        }
    }
}

/// Counts `steps` up to the first whose counter is unused, full or another step's, and returns its
/// place.
#[inline]
fn count_in(counters: &mut [u32], steps: &[Step]) -> Option<usize> {
    let mask = counters.len().checked_sub(1)?;
    steps.iter().position(|step| {
        let counter = &mut counters[step.0 as usize & mask];
        let is_usable = (1..COUNT).contains(&counter.wrapping_sub(step.0 & !COUNT));
        if is_usable {
            *counter += 1;
        }
        !is_usable
    })
}

impl Worker for BlockCounter<'_> {
    type Prepared = ();

    fn process(&mut self, batch: &Batch) {
        // The cache grows before two steps can share a counter, so no counter has to move.
        let allowed = MAX_COUNTERS / self.input.tuning.threads.max(1);
        let wanted = (2 * self.input.blocks.count()).min(allowed).max(COUNT as usize);
        self.counters.resize(wanted.next_power_of_two(), 0);
        let mut context = None;
        for item in &batch.flow.items {
            if let (ItemKind::Steps(range), true) = (&item.kind, item.selected) {
                if context.replace(item.context) != Some(item.context) {
                    self.switch_to(item.context);
                }
                self.count(batch.flow.steps(range));
            }
        }
    }
}

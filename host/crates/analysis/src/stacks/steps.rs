//! Finds the steps at which a stack may change, and skips the branches within a function.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering, fence};

use hwtrace_engine::Slides;
use hwtrace_plugin_api::{ContextId, Step};

use super::block_facts::{CodeFacts, FactTable, FunctionCache, FunctionPart, StepTally, ending};
use super::functions::{FunctionId, ResolvedAddress};
use super::pending::PendingTransfer;

/// Receives what a [`StepReader`] finds, in execution order.
pub(super) trait StepVisitor {
    /// Flow arrives at the step with this index.
    fn transfer(&mut self, index: usize, pending: PendingTransfer, to: ResolvedAddress);
    /// A block runs on into another function.
    fn cross(&mut self, to: ResolvedAddress);
    /// From `address` on, `function` is the innermost of those inlined in the top frame.
    fn inline(&mut self, function: FunctionId, address: u64, is_call: bool);
    fn ran(&mut self, instructions: u64);
}

/// Reads steps on one thread. Its clones share all that they learn.
#[derive(Clone)]
pub(super) struct StepReader<'a> {
    code: Arc<CodeFacts<'a>>,
    table: FactTable,
    functions: FunctionCache,
    slides: Slides<'a>,
    /// The running tally at the end of each stretch of steps that stays in one function.
    ends: Box<[StepTally; StepTally::MAX + 1]>,
}

impl<'a> StepReader<'a> {
    pub fn new(code: Arc<CodeFacts<'a>>) -> Self {
        let (slides, ends) = (Slides::new(&code.input.machine), Box::new([StepTally(0); _]));
        Self {
            code,
            table: FactTable::default(),
            functions: FunctionCache::default(),
            slides,
            ends,
        }
    }

    /// Visits `steps`, which follow `pending`. Returns the transfer out of the last.
    #[inline]
    pub fn read(
        &mut self,
        context: ContextId,
        steps: &[Step],
        pending: PendingTransfer,
        visitor: &mut impl StepVisitor,
    ) -> PendingTransfer {
        match self.code.innermost {
            None => self.read_as::<false>(context, steps, pending, visitor),
            Some(_) => self.read_as::<true>(context, steps, pending, visitor),
        }
    }

    #[inline]
    fn read_as<const INLINED: bool>(
        &mut self,
        context: ContextId,
        steps: &[Step],
        mut pending: PendingTransfer,
        visitor: &mut impl StepVisitor,
    ) -> PendingTransfer {
        for (number, chunk) in steps.chunks(StepTally::MAX).enumerate() {
            let stretches = self.find_stretches(chunk);
            let (table, offset) = (&self.table.facts[..], number * StepTally::MAX);
            let first = &table[chunk[0].block() as usize];
            let mut region = first.region();
            let (mut slide, mut before) = (self.slides.of(context, region), 0);
            visitor.transfer(offset, pending, first.start(slide));
            let mut entered = chunk[0];
            for end in &self.ends[..stretches] {
                if INLINED
                    && let Some(innermost) = &self.code.innermost
                    && let Some(&function) = innermost.get(entered.block())
                {
                    let start = table[entered.block() as usize].start(slide);
                    visitor.inline(function, start.address, false);
                }
                visitor.ran((end.instructions() - before).into());
                before = end.instructions();
                let step = chunk[end.steps() - 1];
                let (last, last_slide) = (&table[step.block() as usize], slide);
                let exit = |ending, visitor: &mut _| match ending {
                    ending::ODD => visit_odd(&self.code, step, last_slide, visitor),
                    _ => last.exit(ending, last_slide),
                };
                let Some(next) = chunk.get(end.steps()) else {
                    pending = exit(last.ending(step), visitor);
                    break;
                };
                entered = *next;
                let (next, index) = (&table[next.block() as usize], offset + end.steps());
                if next.region() != region {
                    region = next.region();
                    slide = self.slides.of(context, region);
                }
                // Each arm gets a copy of the visitor's code, cut down to one kind of transfer.
                let to = next.start(slide);
                match last.ending(step) {
                    ending::CALL => {
                        visitor.transfer(index, last.exit(ending::CALL, last_slide), to)
                    }
                    ending::RETURN => {
                        visitor.transfer(index, last.exit(ending::RETURN, last_slide), to)
                    }
                    ending::JUMP => {
                        visitor.transfer(index, last.exit(ending::JUMP, last_slide), to)
                    }
                    ending => {
                        let exit = exit(ending, visitor);
                        visitor.transfer(index, exit, to);
                    }
                }
            }
        }
        pending
    }

    /// Fills `ends`, and returns their number.
    #[inline]
    fn find_stretches(&mut self, chunk: &[Step]) -> usize {
        loop {
            let (sum, stretches) = add_up(chunk, &self.table.tallies, &mut self.ends);
            if sum.steps() == chunk.len() {
                // This pairs with the last write to each block's facts.
                fence(Ordering::Acquire);
                return stretches;
            }
            self.learn(chunk);
        }
    }

    #[cold]
    fn learn(&mut self, chunk: &[Step]) {
        if self.table.facts.len() < self.code.input.blocks.count() {
            self.table = self.code.table();
        }
        for &step in chunk {
            if self.table.tallies[step.0 as usize].load(Ordering::Relaxed) == 0 {
                self.code.learn(step, &self.table, &mut self.functions);
            }
        }
    }
}

/// Returns the tally of the steps that are known, and the number of stretches. A branch on each
/// step would be mispredicted at most calls and returns. So every step writes the end of its
/// stretch, and the last to do so is right.
#[inline(never)]
fn add_up(
    chunk: &[Step],
    tallies: &[AtomicU32],
    ends: &mut [StepTally; StepTally::MAX + 1],
) -> (StepTally, usize) {
    let (mut sum, mut stretch) = (StepTally(0), 0);
    for &step in chunk {
        let Some(tally) = tallies.get(step.0 as usize) else { break };
        stretch = sum.exits();
        sum.0 += tally.load(Ordering::Relaxed);
        ends[stretch] = sum;
    }
    (sum, stretch + 1)
}

/// Visits the parts of an odd block, of which flow has reached the first. Returns its exit.
#[cold]
fn visit_odd(
    code: &CodeFacts<'_>,
    step: Step,
    slide: u64,
    visitor: &mut impl StepVisitor,
) -> PendingTransfer {
    let block = code.odd(step);
    let mut function = block.parts[0].start.function;
    for &FunctionPart { start, instructions, inlined } in &block.parts {
        let address = start.address.wrapping_add(slide);
        if std::mem::replace(&mut function, start.function) != function {
            visitor.cross(ResolvedAddress { address, ..start });
        }
        if let Some((function, is_call)) = inlined {
            visitor.inline(function, address, is_call);
        }
        visitor.ran(instructions.into());
    }
    block.exits[usize::from(step.taken())].moved_by(slide)
}

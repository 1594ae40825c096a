//! Sums instructions by call stack, in whatever form an [`Accumulator`] keeps them.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use hwtrace_capture::Result;
use hwtrace_engine::{Analysis, Batch, ContextClasses, DerivedColumn, Input, Needs};
use hwtrace_plugin_api::ContextId;

use super::{FrameEntry, FunctionId, Functions, Stack, StackVisitor, Stacks, Uncertainty};

/// How many of a stack's finished subtrees stay open for callers that the trace has yet to show.
const MAX_EARLIER_SUBTREES: usize = 64;

/// Keeps sums by call stack.
///
/// A trace often starts deep in a program, and reveals the outer callers only as it returns to
/// them. So each stack adds to a subtree of its own, which starts with no frames and stays open for
/// as long as it may still gain a caller at its root.
pub trait Accumulator {
    type Subtree;

    /// Starts a subtree for a class of contexts.
    fn open(&mut self, class: ContextId) -> Self::Subtree;
    fn close(&mut self, subtree: Self::Subtree);

    fn enter(
        &mut self,
        subtree: &mut Self::Subtree,
        callee: FunctionId,
        functions: &Functions<'_>,
        calls: u64,
    );
    fn leave(&mut self, subtree: &mut Self::Subtree);
    fn ran(&mut self, subtree: &mut Self::Subtree, instructions: u64);

    /// Leaves all frames, and enters the function that turns out to be the caller of the whole
    /// subtree.
    fn adopt(&mut self, subtree: &mut Self::Subtree, caller: FunctionId, functions: &Functions<'_>);

    /// Whether it is time to [`make_room`](Self::make_room).
    #[inline]
    fn is_full(&self) -> bool {
        false
    }

    /// Frees memory, given all the open subtrees.
    fn make_room(&mut self, _subtrees: Vec<&mut Self::Subtree>) {}
}

/// Counts what passes the context and time filters. Code filters are up to the accumulator.
pub struct StackSums<'a, A: Accumulator> {
    trace: usize,
    stacks: Stacks<'a>,
    aggregator: StackAggregator<'a, A>,
}

impl<'a, A: Accumulator> StackSums<'a, A> {
    /// Keeps apart only the contexts that differ in one of `keys`.
    pub fn new(input: &'a Input<'a>, trace: usize, keys: &[DerivedColumn], sums: A) -> Self {
        let classes = ContextClasses::new(&input.machine, keys);
        let aggregator = StackAggregator { sums, classes, stacks: Vec::new() };
        Self { trace, stacks: Stacks::new(input, trace), aggregator }
    }

    pub fn finish(self) -> (A, Functions<'a>) {
        let (StackAggregator { mut sums, stacks, .. }, functions) =
            (self.aggregator, self.stacks.into_functions());
        stacks.into_iter().for_each(|subtrees| subtrees.close(&mut sums, &functions));
        (sums, functions)
    }
}

impl<'a, A: Accumulator> Analysis<'a> for StackSums<'a, A> {
    type Worker = ();

    fn needs(&self) -> Needs {
        Stacks::needs(self.trace)
    }

    fn worker(&self) {}

    fn in_order(&mut self, batch: &Batch, items: Range<usize>, (): &()) -> Result<()> {
        self.stacks.follow(batch, items, &mut self.aggregator);
        Ok(())
    }
}

/// The open subtrees of one stack.
struct OpenSubtrees<S> {
    current: S,
    /// The stack's assumed callers, outermost first. They are added to the current subtree only
    /// when it is finished, so that a return can still correct them.
    assumed: Vec<FunctionId>,
    earlier: VecDeque<S>,
    context: ContextId,
    class: ContextId,
}

impl<S> OpenSubtrees<S> {
    /// Finishes the current subtree, and continues with `next`.
    fn advance(
        &mut self,
        next: S,
        sums: &mut impl Accumulator<Subtree = S>,
        functions: &Functions<'_>,
    ) {
        let mut subtree = mem::replace(&mut self.current, next);
        self.assumed.iter().rev().for_each(|&caller| sums.adopt(&mut subtree, caller, functions));
        self.earlier.push_back(subtree);
        self.close_earlier(MAX_EARLIER_SUBTREES, sums);
    }

    fn close_earlier(&mut self, kept: usize, sums: &mut impl Accumulator<Subtree = S>) {
        let excess = self.earlier.len().saturating_sub(kept);
        self.earlier.drain(..excess).for_each(|subtree| sums.close(subtree));
    }

    fn close(mut self, sums: &mut impl Accumulator<Subtree = S>, functions: &Functions<'_>) {
        self.assumed
            .iter()
            .rev()
            .for_each(|&caller| sums.adopt(&mut self.current, caller, functions));
        self.earlier.into_iter().chain([self.current]).for_each(|subtree| sums.close(subtree));
    }
}

struct StackAggregator<'a, A: Accumulator> {
    sums: A,
    classes: ContextClasses<'a>,
    /// By [`Stack::id`].
    stacks: Vec<OpenSubtrees<A::Subtree>>,
}

impl<A: Accumulator> StackAggregator<'_, A> {
    /// Starts a subtree with the stack's frames up to `depth`, except for the assumed ones.
    #[cold]
    fn start_subtree(&mut self, stack: &Stack, functions: &Functions<'_>, depth: usize) {
        let (context, sums) = (stack.moment.context, &mut self.sums);
        let class = self.classes.of(context);
        while self.stacks.len() <= stack.id {
            let (current, (assumed, earlier)) = (sums.open(class), Default::default());
            self.stacks.push(OpenSubtrees { current, assumed, earlier, context, class });
        }
        let subtrees = &mut self.stacks[stack.id];
        subtrees.advance(sums.open(class), sums, functions);
        (subtrees.context, subtrees.class) = (context, class);
        let (assumed, known) = stack.frames[..depth].split_at(stack.assumed);
        subtrees.assumed.clear();
        subtrees.assumed.extend(assumed.iter().map(|frame| frame.function));
        known
            .iter()
            .for_each(|frame| sums.enter(&mut subtrees.current, frame.function, functions, 0));
    }

    /// Starts a new subtree if the thread's context has moved to another class.
    #[cold]
    fn note_context(&mut self, stack: &Stack, functions: &Functions<'_>, depth: usize) {
        let subtrees = &mut self.stacks[stack.id];
        subtrees.context = stack.moment.context;
        if self.classes.of(subtrees.context) != subtrees.class {
            self.start_subtree(stack, functions, depth);
        }
    }

    #[cold]
    fn make_room(&mut self) {
        let subtrees = self.stacks.iter_mut();
        let subtrees = subtrees.flat_map(|it| it.earlier.iter_mut().chain([&mut it.current]));
        self.sums.make_room(subtrees.collect());
    }

    #[inline]
    fn keep_within_bounds(&mut self) {
        if self.sums.is_full() {
            self.make_room();
        }
    }
}

impl<A: Accumulator> StackVisitor for StackAggregator<'_, A> {
    #[inline]
    fn enter(&mut self, stack: &Stack, functions: &Functions<'_>, entry: FrameEntry) {
        let (function, depth) = (stack.top().function, stack.frames.len() - 1);
        if entry == FrameEntry::Start {
            self.start_subtree(stack, functions, depth);
            self.stacks[stack.id].close_earlier(0, &mut self.sums);
        } else if self.stacks[stack.id].context != stack.moment.context {
            self.note_context(stack, functions, depth);
        }
        let OpenSubtrees { current, earlier, .. } = &mut self.stacks[stack.id];
        if entry == FrameEntry::Caller {
            let subtrees = earlier.iter_mut().chain([current]);
            subtrees.for_each(|subtree| self.sums.adopt(subtree, function, functions));
        } else {
            let calls = u64::from(entry.is_call() && stack.moment.selected);
            self.sums.enter(current, function, functions, calls);
        }
        self.keep_within_bounds();
    }

    #[inline]
    fn leave(&mut self, stack: &Stack, _: &Functions<'_>) {
        self.sums.leave(&mut self.stacks[stack.id].current);
    }

    #[inline]
    fn ran(&mut self, stack: &Stack, functions: &Functions<'_>, instructions: u64) {
        if self.stacks[stack.id].context != stack.moment.context {
            self.note_context(stack, functions, stack.frames.len());
        }
        if stack.moment.selected {
            self.sums.ran(&mut self.stacks[stack.id].current, instructions);
        }
    }

    fn assume(&mut self, stack: &Stack, functions: &Functions<'_>, uncertainty: Uncertainty) {
        let is_same_stack = if uncertainty == Uncertainty::Corrected {
            let assumed = Vec::from_iter(stack.frames.iter().map(|frame| frame.function));
            let subtrees = &mut self.stacks[stack.id];
            mem::replace(&mut subtrees.assumed, assumed).first() == subtrees.assumed.first()
        } else {
            self.start_subtree(stack, functions, stack.frames.len());
            uncertainty == Uncertainty::LostTrace
        };
        if !is_same_stack {
            self.stacks[stack.id].close_earlier(0, &mut self.sums);
        }
        self.keep_within_bounds();
    }

    fn confirm(&mut self, stack: &Stack, functions: &Functions<'_>) {
        let subtrees = &mut self.stacks[stack.id];
        subtrees.assumed.pop();
        self.sums.adopt(&mut subtrees.current, stack.top().function, functions);
    }
}

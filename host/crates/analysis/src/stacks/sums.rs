//! The analysis that sums instructions up by stack, in whatever form an [`Accumulator`] keeps them.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use hwtrace_capture::Result;
use hwtrace_engine::{Analysis, Batch, Input, Needs, PlaceKey};
use hwtrace_plugin_api::ContextId;

use super::{Doubt, Entry, FunctionId, Functions, Stack, StackVisitor, Stacks};
use crate::query::Classes;

/// How many of a stack's finished pages wait for callers that the trace has yet to show.
const MAX_EARLIER_PAGES: usize = 64;

/// Keeps sums by stack. Each stack writes on a page of its own, which starts with no frames and
/// stays open for as long as the stack's outermost callers may yet come to light.
pub trait Accumulator {
    type Page;

    /// Starts a page for a class of contexts.
    fn open(&mut self, class: ContextId) -> Self::Page;
    fn close(&mut self, page: Self::Page);

    fn enter(&mut self, page: &mut Self::Page, callee: FunctionId, all: &Functions<'_>, calls: u64);
    fn leave(&mut self, page: &mut Self::Page);
    fn ran(&mut self, page: &mut Self::Page, instructions: u64);

    /// Leaves all frames, and enters the function that turns out to have called everything on the
    /// page.
    fn adopt(&mut self, page: &mut Self::Page, caller: FunctionId, all: &Functions<'_>);

    /// Whether it is time to [`make_room`](Self::make_room).
    #[inline]
    fn is_full(&self) -> bool {
        false
    }

    /// Frees memory, given all the open pages.
    fn make_room(&mut self, _pages: Vec<&mut Self::Page>) {}
}

/// Counts what passes the context and time filters. Code filters are up to the accumulator.
pub struct StackSums<'a, A: Accumulator> {
    trace: usize,
    stacks: Stacks<'a>,
    aggregator: Aggregator<'a, A>,
}

impl<'a, A: Accumulator> StackSums<'a, A> {
    /// Keeps apart only the contexts that differ in one of `keys`.
    pub fn new(input: &'a Input<'a>, trace: usize, keys: &[PlaceKey], sums: A) -> Self {
        let classes = Classes::new(&input.machine, keys);
        let aggregator = Aggregator { sums, classes, stacks: Vec::new() };
        Self { trace, stacks: Stacks::new(input, trace), aggregator }
    }

    pub fn finish(self) -> (A, Functions<'a>) {
        let (Aggregator { mut sums, stacks, .. }, all) =
            (self.aggregator, self.stacks.into_functions());
        stacks.into_iter().for_each(|pages| pages.close(&mut sums, &all));
        (sums, all)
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

/// The open pages of one stack.
struct Pages<Page> {
    current: Page,
    /// The callers that the stack assumes, the outermost first. They stay off the current page
    /// until it is finished, so that a return can still replace them.
    assumed: Vec<FunctionId>,
    earlier: VecDeque<Page>,
    context: ContextId,
    class: ContextId,
}

impl<Page> Pages<Page> {
    /// Finishes the current page, and goes on with `next`.
    fn turn(&mut self, next: Page, sums: &mut impl Accumulator<Page = Page>, all: &Functions<'_>) {
        let mut page = mem::replace(&mut self.current, next);
        self.assumed.iter().rev().for_each(|&caller| sums.adopt(&mut page, caller, all));
        self.earlier.push_back(page);
        self.close_earlier(MAX_EARLIER_PAGES, sums);
    }

    fn close_earlier(&mut self, kept: usize, sums: &mut impl Accumulator<Page = Page>) {
        let excess = self.earlier.len().saturating_sub(kept);
        self.earlier.drain(..excess).for_each(|page| sums.close(page));
    }

    fn close(mut self, sums: &mut impl Accumulator<Page = Page>, all: &Functions<'_>) {
        self.assumed.iter().rev().for_each(|&caller| sums.adopt(&mut self.current, caller, all));
        self.earlier.into_iter().chain([self.current]).for_each(|page| sums.close(page));
    }
}

struct Aggregator<'a, A: Accumulator> {
    sums: A,
    classes: Classes<'a>,
    /// By [`Stack::id`].
    stacks: Vec<Pages<A::Page>>,
}

impl<A: Accumulator> Aggregator<'_, A> {
    /// Starts a page that has the stack's frames up to `depth`, but for the assumed ones.
    #[cold]
    fn turn_page(&mut self, stack: &Stack, all: &Functions<'_>, depth: usize) {
        let (context, sums) = (stack.moment.context, &mut self.sums);
        let class = self.classes.of(context);
        while self.stacks.len() <= stack.id {
            let (current, (assumed, earlier)) = (sums.open(class), Default::default());
            self.stacks.push(Pages { current, assumed, earlier, context, class });
        }
        let pages = &mut self.stacks[stack.id];
        pages.turn(sums.open(class), sums, all);
        (pages.context, pages.class) = (context, class);
        let (assumed, known) = stack.frames[..depth].split_at(stack.assumed);
        pages.assumed.clear();
        pages.assumed.extend(assumed.iter().map(|frame| frame.function));
        known.iter().for_each(|frame| sums.enter(&mut pages.current, frame.function, all, 0));
    }

    /// Turns the page if the thread's context is of another class than it was.
    #[cold]
    fn note_context(&mut self, stack: &Stack, all: &Functions<'_>, depth: usize) {
        let pages = &mut self.stacks[stack.id];
        pages.context = stack.moment.context;
        if self.classes.of(pages.context) != pages.class {
            self.turn_page(stack, all, depth);
        }
    }

    #[cold]
    fn make_room(&mut self) {
        let pages = self.stacks.iter_mut();
        let pages = pages.flat_map(|it| it.earlier.iter_mut().chain([&mut it.current]));
        self.sums.make_room(pages.collect());
    }

    #[inline]
    fn keep_within_bounds(&mut self) {
        if self.sums.is_full() {
            self.make_room();
        }
    }
}

impl<A: Accumulator> StackVisitor for Aggregator<'_, A> {
    #[inline]
    fn enter(&mut self, stack: &Stack, all: &Functions<'_>, entry: Entry) {
        let (function, depth) = (stack.top().function, stack.frames.len() - 1);
        if entry == Entry::Start {
            self.turn_page(stack, all, depth);
            self.stacks[stack.id].close_earlier(0, &mut self.sums);
        } else if self.stacks[stack.id].context != stack.moment.context {
            self.note_context(stack, all, depth);
        }
        let Pages { current, earlier, .. } = &mut self.stacks[stack.id];
        if entry == Entry::Caller {
            let pages = earlier.iter_mut().chain([current]);
            pages.for_each(|page| self.sums.adopt(page, function, all));
        } else {
            let calls = u64::from(entry.is_call() && stack.moment.selected);
            self.sums.enter(current, function, all, calls);
        }
        self.keep_within_bounds();
    }

    #[inline]
    fn leave(&mut self, stack: &Stack, _: &Functions<'_>) {
        self.sums.leave(&mut self.stacks[stack.id].current);
    }

    #[inline]
    fn ran(&mut self, stack: &Stack, all: &Functions<'_>, instructions: u64) {
        if self.stacks[stack.id].context != stack.moment.context {
            self.note_context(stack, all, stack.frames.len());
        }
        if stack.moment.selected {
            self.sums.ran(&mut self.stacks[stack.id].current, instructions);
        }
    }

    fn assume(&mut self, stack: &Stack, all: &Functions<'_>, doubt: Doubt) {
        let is_same_stack = if doubt == Doubt::Corrected {
            let assumed = Vec::from_iter(stack.frames.iter().map(|frame| frame.function));
            let pages = &mut self.stacks[stack.id];
            mem::replace(&mut pages.assumed, assumed).first() == pages.assumed.first()
        } else {
            self.turn_page(stack, all, stack.frames.len());
            doubt == Doubt::LostTrace
        };
        if !is_same_stack {
            self.stacks[stack.id].close_earlier(0, &mut self.sums);
        }
        self.keep_within_bounds();
    }

    fn confirm(&mut self, stack: &Stack, all: &Functions<'_>) {
        let pages = &mut self.stacks[stack.id];
        pages.assumed.pop();
        self.sums.adopt(&mut pages.current, stack.top().function, all);
    }
}

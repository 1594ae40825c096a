//! The analysis that sums instructions up by stack, in whatever form a [`Ledger`] keeps them.

use std::ops::Range;

use hwtrace_plugin_api::ContextId;

use super::{Entry, FunctionId, Functions, Stack, StackVisitor, Stacks};
use crate::Result;
use crate::engine::{Analysis, Batch, Input, Needs};
use crate::query::{Classes, PlaceKey};

/// Keeps sums by stack. Each thread writes on a page of its own, which starts with no frames and
/// stays open for as long as the thread's outermost callers may yet come to light.
pub trait Ledger {
    type Page: Default;

    fn enter(&mut self, page: &mut Self::Page, callee: FunctionId, all: &Functions<'_>, calls: u64);
    fn leave(&mut self, page: &mut Self::Page);
    fn ran(&mut self, page: &mut Self::Page, instructions: u64);

    /// Enters the function that turns out to have called everything on the page.
    fn adopt(&mut self, page: &mut Self::Page, caller: FunctionId, all: &Functions<'_>);

    /// Adds a page to the sums of a class of contexts.
    fn close(&mut self, page: Self::Page, class: ContextId);
}

/// Counts what passes the context and time filters. Code filters are up to the ledger's reader.
pub struct StackSums<'a, L: Ledger> {
    trace: usize,
    stacks: Stacks<'a>,
    clerk: Clerk<'a, L>,
}

impl<'a, L: Ledger> StackSums<'a, L> {
    /// Keeps apart only the contexts that differ in one of `keys`.
    pub fn new(input: &'a Input<'a>, trace: usize, keys: &[PlaceKey], ledger: L) -> Self {
        let classes = Classes::new(&input.machine, keys);
        let clerk = Clerk { ledger, classes, threads: Vec::new() };
        Self { trace, stacks: Stacks::new(input, trace), clerk }
    }

    pub fn finish(self) -> (L, Functions<'a>) {
        let Clerk { mut ledger, threads, .. } = self.clerk;
        threads.into_iter().for_each(|open| ledger.close(open.page, open.class));
        (ledger, self.stacks.into_functions())
    }
}

impl<'a, L: Ledger> Analysis<'a> for StackSums<'a, L> {
    type Worker = ();

    fn needs(&self) -> Needs {
        Stacks::needs(self.trace)
    }

    fn worker(&self) {}

    fn in_order(&mut self, batch: &Batch, items: Range<usize>, (): &()) -> Result<()> {
        self.stacks.follow(batch, items, &mut self.clerk);
        Ok(())
    }
}

#[derive(Default)]
struct Open<Page> {
    page: Page,
    context: ContextId,
    class: ContextId,
}

struct Clerk<'a, L: Ledger> {
    ledger: L,
    classes: Classes<'a>,
    threads: Vec<Open<L::Page>>,
}

impl<L: Ledger> Clerk<'_, L> {
    /// Notes a thread's context. A new class, or `afresh`, takes a new page with `depth` frames.
    #[cold]
    fn turn_page(&mut self, stack: &Stack, all: &Functions<'_>, depth: usize, afresh: bool) {
        if stack.thread >= self.threads.len() {
            self.threads.resize_with(stack.thread + 1, Open::default);
        }
        let (open, context) = (&mut self.threads[stack.thread], stack.moment.context);
        let class = self.classes.of(context);
        if afresh || class != open.class {
            self.ledger.close(std::mem::take(&mut open.page), open.class);
            for frame in &stack.frames[..depth] {
                self.ledger.enter(&mut open.page, frame.function, all, 0);
            }
        }
        (open.context, open.class) = (context, class);
    }
}

impl<L: Ledger> StackVisitor for Clerk<'_, L> {
    #[inline]
    fn enter(&mut self, stack: &Stack, all: &Functions<'_>, entry: Entry) {
        let afresh = entry == Entry::Start;
        if afresh || self.threads[stack.thread].context != stack.moment.context {
            self.turn_page(stack, all, stack.frames.len() - 1, afresh);
        }
        let (page, function) = (&mut self.threads[stack.thread].page, stack.top().function);
        let calls = u64::from(entry.is_call() && stack.moment.selected);
        match entry {
            Entry::Caller => self.ledger.adopt(page, function, all),
            _ => self.ledger.enter(page, function, all, calls),
        }
    }

    #[inline]
    fn leave(&mut self, stack: &Stack, _: &Functions<'_>) {
        self.ledger.leave(&mut self.threads[stack.thread].page);
    }

    #[inline]
    fn ran(&mut self, stack: &Stack, all: &Functions<'_>, instructions: u64) {
        if self.threads[stack.thread].context != stack.moment.context {
            self.turn_page(stack, all, stack.frames.len(), false);
        }
        if stack.moment.selected {
            self.ledger.ran(&mut self.threads[stack.thread].page, instructions);
        }
    }
}

//! Each thread's stack at the last moment that passes the filters.

use std::ops::Range;
use std::sync::Arc;

use hwtrace_capture::Result;
use hwtrace_engine::{Analysis, Batch, Input, Moment, Needs, item_at};
use hwtrace_plugin_api::NO_ADDRESS;

use super::seams::{FlowPreparer, PreparedFlow, Seams};
use super::shortcut::ShortcutVisitor;
use super::stack::TopPosition;
use super::{Stack, StackFrame, StackVisitor, Stacks};
use crate::flow::{BlockPlacer, TransferKind};

/// Where a thread was.
pub struct StackEnd {
    pub moment: Moment,
    /// The outermost first.
    pub frames: Vec<StackFrame>,
    /// How many of the outermost frames are assumed.
    pub assumed: usize,
    /// Where the innermost frame was, or `NO_ADDRESS`.
    pub address: u64,
    /// The exceptions that the thread had not come back from, the outermost first.
    pub exceptions: Vec<TakenException>,
}

#[derive(Clone, Copy)]
pub struct TakenException {
    pub kind: TransferKind,
    /// Where the frame that took it would go on.
    pub address: u64,
    /// The number of frames, of which the innermost took it.
    pub depth: usize,
}

impl TakenException {
    fn is_being_handled(&self, stack: &Stack) -> bool {
        stack
            .frames
            .get(self.depth)
            .is_some_and(|it| it.is_handler && it.returns_to == self.address)
    }

    fn ends(&self, stack: &Stack) -> bool {
        (stack.frames.len(), stack.position) == (self.depth, TopPosition::Before(self.address))
    }
}

/// The analysis that finds each thread's [`StackEnd`].
pub struct StackEnds<'a> {
    trace: usize,
    seams: Seams<'a>,
    finder: EndFinder<'a>,
}

impl<'a> StackEnds<'a> {
    pub fn new(input: &'a Input<'a>, trace: usize) -> Self {
        let finder = EndFinder { placer: BlockPlacer::new(input), threads: Vec::new() };
        Self { trace, seams: Seams::new(Stacks::new(input, trace)), finder }
    }

    /// The threads are in the order in which the trace first shows them.
    pub fn finish(self) -> Vec<StackEnd> {
        let Self { mut seams, mut finder, .. } = self;
        seams.finish(&mut finder);
        for stack in seams.stacks.all() {
            if finder.wants(stack.moment) {
                finder.keep(stack);
            }
        }
        finder.threads.into_iter().filter_map(|thread| thread.end).collect()
    }
}

impl<'a> Analysis<'a> for StackEnds<'a> {
    type Worker = FlowPreparer<'a>;

    fn needs(&self) -> Needs {
        Needs { reads_only_prepared: true, ..Stacks::needs(self.trace) }
    }

    fn worker(&self) -> FlowPreparer<'a> {
        FlowPreparer::new(&self.seams.stacks)
    }

    fn in_order(
        &mut self,
        batch: &Batch,
        items: Range<usize>,
        flow: &Arc<PreparedFlow>,
    ) -> Result<()> {
        self.seams.add(batch, items, flow, &mut self.finder);
        Ok(())
    }
}

#[derive(Default)]
struct ThreadEnd {
    end: Option<StackEnd>,
    exceptions: Vec<TakenException>,
}

struct EndFinder<'a> {
    placer: BlockPlacer<'a>,
    /// By [`Stack::thread`].
    threads: Vec<ThreadEnd>,
}

impl EndFinder<'_> {
    /// A single `--time` names a moment, so then it is the flow before it that counts.
    fn wants(&self, moment: Moment) -> bool {
        let Input { selection, machine, .. } = self.placer.input;
        let Some(start) = selection.single_time() else { return moment.selected };
        let context = machine.context(moment.context);
        moment.time < start && context.is_some_and(|context| selection.admits_context(context))
    }

    fn thread(&mut self, stack: &Stack) -> &mut ThreadEnd {
        item_at(&mut self.threads, stack.thread)
    }

    fn keep(&mut self, stack: &Stack) {
        let &Stack { moment, ref frames, assumed, position, .. } = stack;
        let address = match position {
            TopPosition::After(step) => self.placer.place(step, moment.context).last_address(),
            TopPosition::Before(address) => address,
        };
        if frames.is_empty() && address == NO_ADDRESS {
            return;
        }
        let thread = self.thread(stack);
        let open =
            thread.exceptions.iter().filter(|it| it.is_being_handled(stack) || it.ends(stack));
        let exceptions = open.copied().collect();
        thread.end =
            Some(StackEnd { moment, frames: frames.clone(), assumed, address, exceptions });
    }
}

impl StackVisitor for EndFinder<'_> {
    fn exception(&mut self, stack: &Stack, kind: TransferKind, address: u64) {
        let exceptions = &mut self.thread(stack).exceptions;
        exceptions.retain(|earlier| earlier.is_being_handled(stack));
        exceptions.push(TakenException { kind, address, depth: stack.frames.len() });
    }

    #[inline]
    fn advance(&mut self, stack: &Stack, next: Moment) {
        if !self.wants(next) && self.wants(stack.moment) {
            self.keep(stack);
        }
    }
}

impl ShortcutVisitor for EndFinder<'_> {}

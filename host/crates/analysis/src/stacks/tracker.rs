//! Splits the flow by thread, and finds the steps and events that change a stack.
//!
//! This does not use [`crate::flow::Tracker`], which follows one source and visits every branch. A
//! stack follows its thread from CPU to CPU, and skips the branches within a function.

use std::ops::Range;
use std::sync::Arc;

use hwtrace_engine::{Batch, Input, Item, ItemKind, Moment, Needs, Order, Stream};
use hwtrace_plugin_api::{ContextId, EventKind, Mode, NO_ADDRESS, NO_ID, Step};
use hwtrace_program::machine::{Context, is_guest};
use rustc_hash::FxHashMap;

use super::block_facts::CodeFacts;
use super::pending::{Cause, Interruption, PendingTransfer};
use super::rules::{SharedState, StackUpdater};
use super::shortcut::{Activations, Shortcut, ShortcutVisitor};
use super::stack::TopPosition;
use super::steps::StepReader;
use super::{Functions, Stack, StackVisitor, TimedVisitor};
use crate::flow::TransferKind::{ExceptionReturn, Return};

struct ThreadState {
    stack: Stack,
    pending: PendingTransfer,
    /// The source that it last ran on.
    source: usize,
}

/// The thread that a source ran last.
#[derive(Clone, Copy)]
struct ActiveThread {
    context: ContextId,
    thread: usize,
    privileged: bool,
}

/// The tid, whether the thread runs a guest, and the source if several threads share the tid.
type ThreadKey = (u32, bool, Option<usize>);

fn thread_key(context: &Context, source: usize) -> ThreadKey {
    // Each CPU has an idle thread of its own.
    (context.tid, is_guest(context.mode), [0, NO_ID].contains(&context.tid).then_some(source))
}

/// The stacks of all the threads in one trace.
pub struct Stacks<'a> {
    input: &'a Input<'a>,
    shared: SharedState<'a>,
    reader: StepReader<'a>,
    threads: Vec<ThreadState>,
    /// Indices into `threads`.
    thread_indices: FxHashMap<ThreadKey, usize>,
    /// By source.
    active: Vec<Option<ActiveThread>>,
}

impl<'a> Stacks<'a> {
    /// All the flow, in time order: a thread's stack depends on all that it did on any CPU.
    pub fn needs(trace: usize) -> Needs {
        Needs {
            history: true,
            shares_blocks: true,
            ..Needs::new(trace, Stream::Flow, Order::ByTime)
        }
    }

    pub fn new(input: &'a Input<'a>, trace: usize) -> Self {
        let code = Arc::new(CodeFacts::new(input));
        Self {
            input,
            reader: StepReader::new(code.clone()),
            shared: SharedState::new(code),
            threads: Vec::new(),
            thread_indices: FxHashMap::default(),
            active: vec![None; input.traces[trace].schema.sources.len()],
        }
    }

    pub fn functions(&self) -> &Functions<'a> {
        &self.shared.code.functions
    }

    /// The stack of each thread, in the order of [`Stack::thread`].
    pub fn all(&self) -> impl Iterator<Item = &Stack> {
        self.threads.iter().map(|thread| &thread.stack)
    }

    pub(super) fn code(&self) -> &Arc<CodeFacts<'a>> {
        &self.shared.code
    }

    /// A reader for another thread, which numbers functions as these stacks do.
    pub(super) fn reader(&self) -> StepReader<'a> {
        self.reader.clone()
    }

    /// The stack during the last instruction that `source` ran, before that instruction's branch.
    pub fn on(&self, source: usize) -> Option<&Stack> {
        Some(&self.threads[self.active[source]?.thread].stack)
    }

    /// Follows the next items of any kind.
    pub fn follow(&mut self, batch: &Batch, items: Range<usize>, visitor: &mut impl StackVisitor) {
        batch.flow.items(items).for_each(|item| self.follow_item(batch.source, item, visitor));
    }

    #[inline]
    fn follow_item(&mut self, source: usize, item: Item<'_>, visitor: &mut impl StackVisitor) {
        if let ItemKind::Steps(steps) = item.kind {
            self.run(source, steps, item.moment, visitor);
        } else if let Some(interruption) = Interruption::of(item.kind) {
            self.interrupt(source, interruption, item.moment, visitor);
        }
    }

    /// Follows one item, and tells the visitor what it says about time. Returns the thread that its
    /// source has then run last.
    #[inline]
    pub fn follow_in_time(
        &mut self,
        source: usize,
        item: Item<'_>,
        visitor: &mut impl TimedVisitor,
    ) -> Option<usize> {
        let event = if let ItemKind::Event(event) = item.kind { Some(event) } else { None };
        let before = self.active[source].map(|active| active.thread);
        if let Some(thread) = before {
            let cycles = event.filter(|it| it.kind == EventKind::CYCLES).map(|it| it.value);
            visitor.reach(thread, item.moment.time, cycles);
        }
        self.follow_item(source, item, visitor);
        let after = self.active[source].map(|active| active.thread);
        let is_gap =
            event.is_some_and(|it| matches!(it.kind, EventKind::GAP | EventKind::UNTRACED));
        if let Some(thread) = before.filter(|_| is_gap || before != after) {
            visitor.pause(thread, is_gap);
        }
        after
    }

    /// Follows the next steps. To read the stack in the middle of an item, pass its steps in parts.
    pub fn run(
        &mut self,
        source: usize,
        steps: &[Step],
        moment: Moment,
        visitor: &mut impl StackVisitor,
    ) {
        let ActiveThread { thread, privileged, .. } = self.switch_to(source, moment, visitor);
        let ThreadState { stack, pending, .. } = &mut self.threads[thread];
        let mut updater = StackUpdater { stack, shared: &mut self.shared, visitor, privileged };
        *pending = self.reader.read(moment.context, steps, *pending, &mut updater);
        stack.position = steps.last().map_or(stack.position, |&last| TopPosition::After(last));
    }

    /// Follows flow into a shortcut's first step, and says whether the shortcut holds for the stack
    /// that it finds there. If not, [`run`](Self::run) its steps, the first included.
    pub(super) fn enter_shortcut(
        &mut self,
        source: usize,
        shortcut: &Shortcut,
        moment: Moment,
        visitor: &mut impl StackVisitor,
    ) -> bool {
        let ActiveThread { thread, privileged, .. } = self.switch_to(source, moment, visitor);
        let ThreadState { stack, pending, .. } = &mut self.threads[thread];
        let mut updater = StackUpdater { stack, shared: &mut self.shared, visitor, privileged };
        updater.arrive(*pending, shortcut.start);
        *pending = PendingTransfer::falling_to(shortcut.start.address);
        shortcut.holds_for(stack)
    }

    /// Moves to the `last` step of a shortcut that was entered, which ran at `time`. Its thread must
    /// not have run since.
    pub(super) fn leave_shortcut(
        &mut self,
        source: usize,
        shortcut: &Shortcut,
        (last, time): (Step, u64),
        activations: &Activations,
        visitor: &mut impl ShortcutVisitor,
    ) {
        let active = self.active[source].expect("the shortcut was entered");
        let ThreadState { stack, pending, .. } = &mut self.threads[active.thread];
        visitor.shortcut(stack, shortcut, activations);
        shortcut.apply(stack, active.privileged);
        (*pending, stack.position) = (shortcut.pending, TopPosition::After(last));
        stack.moment.time = time;
    }

    /// The other source, if any, that was the last to run the thread which `source` is about to run
    /// in `context`, and that has run no other thread since.
    pub(super) fn moves_from(&self, source: usize, context: ContextId) -> Option<usize> {
        let thread = match self.active[source] {
            Some(active) if active.context == context => active.thread,
            _ => *self.thread_indices.get(&thread_key(self.context(context), source))?,
        };
        let last = self.threads[thread].source;
        (last != source && self.active[last]?.thread == thread).then_some(last)
    }

    pub(super) fn interrupt(
        &mut self,
        source: usize,
        interruption: Interruption,
        moment: Moment,
        visitor: &mut impl StackVisitor,
    ) {
        match interruption {
            Interruption::Exception(kind, address) => {
                let active = self.switch_to(source, moment, visitor);
                let next = self.complete(active, address, visitor);
                let ThreadState { stack, pending, .. } = &mut self.threads[active.thread];
                *pending = PendingTransfer::at(Cause::Transfer(kind), next);
                stack.position = TopPosition::Before(next);
                visitor.exception(stack, kind, next);
            }
            Interruption::ExceptionReturn => {
                if let Some(active) = self.active_on(source) {
                    let pending = PendingTransfer::at(Cause::Transfer(ExceptionReturn), NO_ADDRESS);
                    self.threads[active.thread].pending = pending;
                }
            }
            Interruption::Gap(address) => self.enter_gap(source, address, moment, visitor),
            Interruption::UnknownPath(address) => {
                self.enter_gap(source, address, moment, visitor);
                self.mark_lost(source);
            }
            Interruption::Loss => self.mark_lost(source),
        }
    }

    /// A gap begins while flow is on its way to `destination`.
    fn enter_gap(
        &mut self,
        source: usize,
        destination: u64,
        Moment { selected, .. }: Moment,
        visitor: &mut impl StackVisitor,
    ) {
        let Some(active) = self.active_on(source) else { return };
        // The call that `--call` names may begin or end on the way.
        let last = self.threads[active.thread].stack.moment;
        if self.input.selection.spans.is_some() && selected != last.selected {
            self.switch_to(source, Moment { selected, ..last }, visitor);
        }
        let ThreadState { stack, pending, .. } = &self.threads[active.thread];
        let function = |stack: &Stack| stack.frames.last().map(|top| top.function);
        let (before, last) = (function(stack), *pending);
        let next = match last.cause {
            Cause::Untraced | Cause::Lost => last.next,
            cause if cause.is_exception() => last.next,
            // The untraced code that started a handler has no frame to return to.
            Cause::Transfer(Return) if stack.frames.last().is_some_and(|top| top.is_handler) => {
                self.complete(active, NO_ADDRESS, visitor)
            }
            Cause::Transfer(ExceptionReturn) => self.complete(active, NO_ADDRESS, visitor),
            _ => {
                let next = self.complete(active, destination, visitor);
                visitor.lose(&self.threads[active.thread].stack);
                next
            }
        };
        // Address filters and missing code start a gap between functions. A gap that starts within
        // a function means that trace was lost.
        let ThreadState { stack, pending, .. } = &mut self.threads[active.thread];
        let stayed = last.is_direct_jump_or_none() && function(stack) == before;
        if next != NO_ADDRESS && !(stayed && matches!(stack.position, TopPosition::After(_))) {
            stack.position = TopPosition::Before(next);
        }
        let is_lost = stayed || last.cause == Cause::Lost;
        *pending = PendingTransfer::at(if is_lost { Cause::Lost } else { Cause::Untraced }, next);
    }

    fn mark_lost(&mut self, source: usize) {
        if let Some(active) = self.active_on(source) {
            self.threads[active.thread].pending.cause = Cause::Lost;
        }
    }

    /// Completes the pending transfer, though nothing was seen to run at its destination. Returns
    /// the address at which flow continues.
    fn complete(
        &mut self,
        active: ActiveThread,
        destination: u64,
        visitor: &mut impl StackVisitor,
    ) -> u64 {
        let ThreadState { stack, pending, .. } = &mut self.threads[active.thread];
        let address = if destination == NO_ADDRESS { pending.target } else { destination };
        if pending.cause == Cause::FallThrough || stack.frames.is_empty() {
            return address;
        }
        let mapping = self.input.machine.mapping_at(active.context, address);
        let privileged = match mapping.filter(|_| !self.input.machine.is_imported) {
            Some(mapping) => mapping.mode == Mode::KERNEL,
            None => active.privileged,
        };
        let mut updater = StackUpdater { stack, shared: &mut self.shared, visitor, privileged };
        if address == NO_ADDRESS {
            return updater.leave_for_unknown(*pending);
        }
        let to = updater.shared.code.functions.resolve(mapping, address);
        // The trace's address overrides the code's.
        let target = if pending.target == NO_ADDRESS { NO_ADDRESS } else { address };
        updater.arrive(PendingTransfer { target, ..*pending }, to);
        address
    }

    /// The thread that `source` ran last, unless it has since moved to another source.
    fn active_on(&self, source: usize) -> Option<ActiveThread> {
        self.active[source].filter(|active| self.threads[active.thread].source == source)
    }

    #[inline]
    fn switch_to(
        &mut self,
        source: usize,
        moment: Moment,
        visitor: &mut impl StackVisitor,
    ) -> ActiveThread {
        let active = match self.active[source] {
            Some(active) if active.context == moment.context => active,
            _ => self.identify(source, moment),
        };
        let state = &mut self.threads[active.thread];
        visitor.advance(&state.stack, moment);
        (state.source, state.stack.moment) = (source, moment);
        active
    }

    fn context(&self, id: ContextId) -> &'a Context {
        self.input.machine.context(id).expect("a checked context")
    }

    fn identify(&mut self, source: usize, moment: Moment) -> ActiveThread {
        let context = self.context(moment.context);
        let privileged =
            matches!(context.mode, Mode::KERNEL | Mode::HYPERVISOR | Mode::GUEST_KERNEL);
        let thread = *self.thread_indices.entry(thread_key(context, source)).or_insert_with(|| {
            let id = self.shared.suspended.new_id();
            let stack = Stack::new(self.threads.len(), id, context.pid, moment);
            self.threads.push(ThreadState { stack, pending: Default::default(), source });
            self.threads.len() - 1
        });
        let ThreadState { stack, pending, .. } = &mut self.threads[thread];
        stack.pid = context.pid;
        // Only an exception changes the privilege, so here one must have gone untraced.
        let is_branch = !pending.cause.is_exception()
            && !matches!(pending.cause, Cause::Transfer(ExceptionReturn) | Cause::Lost);
        if is_branch && stack.frames.last().is_some_and(|top| top.privileged != privileged) {
            pending.cause = Cause::Untraced;
        }
        *self.active[source].insert(ActiveThread { context: moment.context, thread, privileged })
    }
}

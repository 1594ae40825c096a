//! Splits the flow by thread, and finds the steps and events that change a stack.
//!
//! This does not use [`crate::flow::Tracker`], which follows one source and visits every branch. A
//! stack follows its thread from CPU to CPU, and skips the branches within a function.

use std::ops::Range;

use hwtrace_capture::MapKind;
use hwtrace_engine::{Batch, Input, ItemKind, Needs, Order, Stream};
use hwtrace_plugin_api::{ContextId, Event, EventKind, Mode, NO_ADDRESS, NO_ID, ProblemKind, Step};
use hwtrace_program::machine::is_guest;
use rustc_hash::FxHashMap;

use super::pending::{Cause, PendingTransfer};
use super::rules::{SharedState, StackUpdater};
use super::step_cache::StepCache;
use super::{Functions, Stack, StackVisitor};
use crate::flow::TransferKind::{ExceptionReturn, Return};
use crate::flow::{Moment, TransferKind};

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

/// The stacks of all the threads in one trace.
pub struct Stacks<'a> {
    input: &'a Input<'a>,
    shared: SharedState<'a>,
    cache: StepCache,
    threads: Vec<ThreadState>,
    /// Indices into `threads`. The key is the tid, whether the thread runs a guest, and the source
    /// if several threads share the tid.
    thread_indices: FxHashMap<(u32, bool, Option<usize>), usize>,
    /// By source.
    active: Vec<Option<ActiveThread>>,
}

impl<'a> Stacks<'a> {
    /// All the flow, in time order: a thread's stack depends on all that it did on any CPU.
    pub fn needs(trace: usize) -> Needs {
        Needs { history: true, ..Needs::new(trace, Stream::Flow, Order::ByTime) }
    }

    pub fn new(input: &'a Input<'a>, trace: usize) -> Self {
        Self {
            input,
            shared: SharedState::new(&input.machine),
            cache: StepCache::default(),
            threads: Vec::new(),
            thread_indices: FxHashMap::default(),
            active: vec![None; input.traces[trace].schema.sources.len()],
        }
    }

    pub(crate) fn into_functions(self) -> Functions<'a> {
        self.shared.functions
    }

    /// The stack during the last instruction that `source` ran, before that instruction's branch.
    pub fn on(&self, source: usize) -> Option<&Stack> {
        Some(&self.threads[self.active[source]?.thread].stack)
    }

    /// Follows the next items of any kind.
    pub fn follow(&mut self, batch: &Batch, items: Range<usize>, visitor: &mut impl StackVisitor) {
        for item in &batch.flow.items[items] {
            match &item.kind {
                ItemKind::Steps(range) => {
                    self.run(batch.source, batch.flow.steps(range), item.into(), visitor);
                }
                ItemKind::Event(event) => self.event(batch.source, event, item.into(), visitor),
                ItemKind::Problem(problem) if problem.kind == ProblemKind::NO_CODE => {}
                ItemKind::Problem(_) => self.mark_lost(batch.source),
            }
        }
    }

    /// Follows the next steps. To read the stack in the middle of an item, pass its steps in parts.
    pub fn run(
        &mut self,
        source: usize,
        steps: &[Step],
        moment: Moment,
        visitor: &mut impl StackVisitor,
    ) {
        let ActiveThread { thread, privileged, .. } = self.switch_to(source, moment);
        let Self { input, shared, cache, threads, .. } = self;
        let ThreadState { stack, pending, .. } = &mut threads[thread];
        let mut updater = StackUpdater { stack, shared, visitor, privileged };
        cache.resize(input.blocks.count());
        let mut rest = steps;
        while let Some(&first) = rest.first() {
            let mut last = first;
            if cache.needs_slow_path(first) {
                let parts = cache.learn(first, &input.blocks[first], updater.shared);
                if !parts.is_empty() {
                    for &(to, instructions) in parts {
                        updater.arrive(*pending, to);
                        updater.ran(instructions.into());
                        *pending = PendingTransfer::at(Cause::FallThrough, NO_ADDRESS);
                    }
                    (*pending, rest) = (cache.ends[first.0 as usize].pending, &rest[1..]);
                    continue;
                }
            }
            let to = cache.ends[first.0 as usize].start;
            updater.arrive(*pending, to);
            let (mut function, mut instructions) = (to.function.0, 0);
            while let Some((&step, others)) = rest.split_first() {
                let summary = cache.summaries[step.0 as usize];
                if summary.starts_in != function {
                    break;
                }
                instructions += u64::from(summary.instructions);
                (function, last, rest) = (summary.ends_in, step, others);
            }
            updater.ran(instructions);
            *pending = cache.ends[last.0 as usize].pending;
        }
    }

    fn event(
        &mut self,
        source: usize,
        event: &Event,
        moment: Moment,
        visitor: &mut impl StackVisitor,
    ) {
        match event.kind {
            kind if let Some(exception) = TransferKind::of_exception(kind) => {
                let active = self.switch_to(source, moment);
                let next = self.complete(active, event.address, visitor);
                self.threads[active.thread].pending =
                    PendingTransfer::at(Cause::Transfer(exception), next);
            }
            EventKind::EXCEPTION_RETURN => {
                if let Some(active) = self.active_on(source) {
                    let pending = PendingTransfer::at(Cause::Transfer(ExceptionReturn), NO_ADDRESS);
                    self.threads[active.thread].pending = pending;
                }
            }
            EventKind::GAP => self.enter_gap(source, event.address, visitor),
            EventKind::UNTRACED | EventKind::TRANSACTION_ABORT => {
                self.enter_gap(source, event.address, visitor);
                self.mark_lost(source);
            }
            _ => {}
        }
    }

    /// A gap begins while flow is on its way to `destination`.
    fn enter_gap(&mut self, source: usize, destination: u64, visitor: &mut impl StackVisitor) {
        let Some(active) = self.active_on(source) else { return };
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
            _ => self.complete(active, destination, visitor),
        };
        // Address filters and missing code start a gap between functions. A gap that starts within
        // a function means that trace was lost.
        let ThreadState { stack, pending, .. } = &mut self.threads[active.thread];
        let stayed = last.is_direct_jump_or_none() && function(stack) == before;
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
        let privileged = match mapping.filter(|mapping| mapping.kind != MapKind::Raw) {
            Some(mapping) => mapping.mode == Mode::KERNEL,
            None => active.privileged,
        };
        let mut updater = StackUpdater { stack, shared: &mut self.shared, visitor, privileged };
        if address == NO_ADDRESS {
            return updater.leave_for_unknown(*pending);
        }
        let to = updater.shared.functions.resolve(mapping, address);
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
    fn switch_to(&mut self, source: usize, moment: Moment) -> ActiveThread {
        let active = match self.active[source] {
            Some(active) if active.context == moment.context => active,
            _ => self.identify(source, moment),
        };
        let state = &mut self.threads[active.thread];
        (state.source, state.stack.moment) = (source, moment);
        active
    }

    fn identify(&mut self, source: usize, moment: Moment) -> ActiveThread {
        let context = self.input.machine.context(moment.context).expect("a checked context");
        let is_guest = is_guest(context.mode);
        let privileged =
            matches!(context.mode, Mode::KERNEL | Mode::HYPERVISOR | Mode::GUEST_KERNEL);
        // Each CPU has an idle thread of its own.
        let own_source = [0, NO_ID].contains(&context.tid).then_some(source);
        let thread =
            *self.thread_indices.entry((context.tid, is_guest, own_source)).or_insert_with(|| {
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

//! Sorts the flow out by thread, and finds the steps and events that change a stack.

use std::ops::Range;

use hwtrace_capture::MapKind;
use hwtrace_engine::{Batch, Input, ItemKind, Needs, Order, Stream};
use hwtrace_plugin_api::{ContextId, Event, EventKind, Mode, NO_ADDRESS, NO_ID, ProblemKind, Step};
use hwtrace_program::machine::is_guest;
use rustc_hash::FxHashMap;

use super::shapes::Shapes;
use super::thread::{Code, Exit, Leaving, Thread};
use super::{Functions, Stack, StackVisitor};
use crate::flow::Moment;

struct State {
    stack: Stack,
    leaving: Leaving,
    /// Where it ran last.
    source: usize,
}

/// What a source ran last.
#[derive(Clone, Copy)]
struct Running {
    context: ContextId,
    thread: usize,
    privileged: bool,
}

/// The stacks of all the threads in one trace.
pub struct Stacks<'a> {
    input: &'a Input<'a>,
    code: Code<'a>,
    shapes: Shapes,
    threads: Vec<State>,
    /// By thread id, whether it runs a guest, and the source if the id is not one thread's.
    numbers: FxHashMap<(u32, bool, Option<usize>), usize>,
    /// By source.
    running: Vec<Option<Running>>,
}

impl<'a> Stacks<'a> {
    /// All the flow, in time order: a thread's stack depends on all that it did on any CPU.
    pub fn needs(trace: usize) -> Needs {
        Needs { history: true, ..Needs::new(trace, Stream::Flow, Order::ByTime) }
    }

    pub fn new(input: &'a Input<'a>, trace: usize) -> Self {
        Self {
            input,
            code: Code::new(&input.machine),
            shapes: Shapes::default(),
            threads: Vec::new(),
            numbers: FxHashMap::default(),
            running: vec![None; input.traces[trace].schema.sources.len()],
        }
    }

    pub fn into_functions(self) -> Functions<'a> {
        self.code.functions
    }

    /// The stack during the last instruction that `source` ran, before that instruction's branch.
    pub fn on(&self, source: usize) -> Option<&Stack> {
        Some(&self.threads[self.running[source]?.thread].stack)
    }

    /// Takes the next items of any kind.
    pub fn follow(&mut self, batch: &Batch, items: Range<usize>, visitor: &mut impl StackVisitor) {
        for item in &batch.flow.items[items] {
            match &item.kind {
                ItemKind::Steps(range) => {
                    self.run(batch.source, batch.flow.steps(range), item.into(), visitor);
                }
                ItemKind::Event(event) => self.event(batch.source, event, item.into(), visitor),
                ItemKind::Problem(problem) if problem.kind == ProblemKind::NO_CODE => {}
                ItemKind::Problem(_) => self.lose_track(batch.source),
            }
        }
    }

    /// Takes the next steps. To see the stack in the middle of an item, give its steps in parts.
    pub fn run(
        &mut self,
        source: usize,
        steps: &[Step],
        moment: Moment,
        visitor: &mut impl StackVisitor,
    ) {
        let Running { thread, privileged, .. } = self.switch_to(source, moment);
        let Self { input, code, shapes, threads, .. } = self;
        let State { stack, leaving, .. } = &mut threads[thread];
        let mut thread = Thread { stack, code, visitor, privileged };
        shapes.make_room(input.blocks.count());
        let mut rest = steps;
        while let Some(&first) = rest.first() {
            let mut last = first;
            if shapes.needs_a_look(first) {
                let parts = shapes.learn(first, &input.blocks[first], thread.code);
                if !parts.is_empty() {
                    for &(site, instructions) in parts {
                        thread.arrive(leaving.checked(site.address), site);
                        thread.ran(instructions.into());
                        *leaving = Leaving::at(Exit::Onward, NO_ADDRESS);
                    }
                    (*leaving, rest) = (shapes.shapes[first.0 as usize].leaving, &rest[1..]);
                    continue;
                }
            }
            let site = shapes.shapes[first.0 as usize].start;
            thread.arrive(leaving.checked(site.address), site);
            let (mut function, mut instructions) = (site.function.0, 0);
            while let Some((&step, others)) = rest.split_first() {
                let outline = shapes.outlines[step.0 as usize];
                if outline.starts_in != function {
                    break;
                }
                instructions += u64::from(outline.instructions);
                (function, last, rest) = (outline.ends_in, step, others);
            }
            thread.ran(instructions);
            *leaving = shapes.shapes[last.0 as usize].leaving;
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
            EventKind::SYSTEM_CALL | EventKind::INTERRUPT | EventKind::FAULT => {
                let running = self.switch_to(source, moment);
                let next = self.complete(running, event.address, visitor);
                self.threads[running.thread].leaving = Leaving::at(Exit::Exception, next);
            }
            EventKind::EXCEPTION_RETURN => {
                if let Some(running) = self.still_on(source) {
                    let leaving = Leaving::at(Exit::ExceptionReturn, NO_ADDRESS);
                    self.threads[running.thread].leaving = leaving;
                }
            }
            EventKind::GAP => self.break_off(source, event.address, visitor),
            EventKind::UNTRACED | EventKind::TRANSACTION_ABORT => {
                self.break_off(source, event.address, visitor);
                self.lose_track(source);
            }
            _ => {}
        }
    }

    /// Flow ends on its way to `heading`.
    fn break_off(&mut self, source: usize, heading: u64, visitor: &mut impl StackVisitor) {
        let Some(running) = self.still_on(source) else { return };
        let State { stack, leaving, .. } = &self.threads[running.thread];
        let function = |stack: &Stack| stack.frames.last().map(|top| top.function);
        let (before, Leaving { exit, next, .. }) = (function(stack), *leaving);
        let next = match exit {
            Exit::Exception | Exit::Away | Exit::Lost => next,
            // The untraced code that started a handler has no frame to return to.
            Exit::Return if stack.frames.last().is_some_and(|top| top.is_handler) => {
                self.complete(running, NO_ADDRESS, visitor)
            }
            Exit::ExceptionReturn => self.complete(running, NO_ADDRESS, visitor),
            _ => self.complete(running, heading, visitor),
        };
        // Filters and missing code end the flow between functions. Anything else dropped trace.
        let State { stack, leaving, .. } = &mut self.threads[running.thread];
        let stayed = matches!(exit, Exit::Onward | Exit::Jump) && function(stack) == before;
        *leaving =
            Leaving::at(if stayed || exit == Exit::Lost { Exit::Lost } else { Exit::Away }, next);
    }

    fn lose_track(&mut self, source: usize) {
        if let Some(running) = self.still_on(source) {
            self.threads[running.thread].leaving.exit = Exit::Lost;
        }
    }

    /// Carries out the last branch, though nothing ran where it went. Returns where flow goes on.
    fn complete(&mut self, running: Running, heading: u64, visitor: &mut impl StackVisitor) -> u64 {
        let State { stack, leaving, .. } = &mut self.threads[running.thread];
        let address = if heading == NO_ADDRESS { leaving.target } else { heading };
        if leaving.exit == Exit::Onward || stack.frames.is_empty() {
            return address;
        }
        let mapping = self.input.machine.mapping_at(running.context, address);
        let privileged = match mapping.filter(|mapping| mapping.kind != MapKind::Raw) {
            Some(mapping) => mapping.mode == Mode::KERNEL,
            None => running.privileged,
        };
        let mut thread = Thread { stack, code: &mut self.code, visitor, privileged };
        if address == NO_ADDRESS {
            return thread.depart(*leaving);
        }
        let site = thread.code.functions.site(mapping, address);
        thread.arrive(*leaving, site);
        address
    }

    /// What `source` ran last, unless that thread has moved on to another.
    fn still_on(&self, source: usize) -> Option<Running> {
        self.running[source].filter(|running| self.threads[running.thread].source == source)
    }

    #[inline]
    fn switch_to(&mut self, source: usize, moment: Moment) -> Running {
        let running = match self.running[source] {
            Some(running) if running.context == moment.context => running,
            _ => self.identify(source, moment),
        };
        let state = &mut self.threads[running.thread];
        (state.source, state.stack.moment) = (source, moment);
        running
    }

    fn identify(&mut self, source: usize, moment: Moment) -> Running {
        let context = self.input.machine.context(moment.context).expect("a checked context");
        let is_guest = is_guest(context.mode);
        let privileged =
            matches!(context.mode, Mode::KERNEL | Mode::HYPERVISOR | Mode::GUEST_KERNEL);
        // Each CPU has an idle thread of its own.
        let own_source = [0, NO_ID].contains(&context.tid).then_some(source);
        let thread =
            *self.numbers.entry((context.tid, is_guest, own_source)).or_insert_with(|| {
                let id = self.code.suspended.new_id();
                let stack = Stack::new(self.threads.len(), id, context.pid, moment);
                self.threads.push(State { stack, leaving: Leaving::default(), source });
                self.threads.len() - 1
            });
        let State { stack, leaving, .. } = &mut self.threads[thread];
        stack.pid = context.pid;
        // Only an exception changes the privilege, so the trace left one out.
        let is_branch =
            !matches!(leaving.exit, Exit::ExceptionReturn | Exit::Exception | Exit::Lost);
        if is_branch && stack.frames.last().is_some_and(|top| top.privileged != privileged) {
            leaving.exit = Exit::Away;
        }
        *self.running[source].insert(Running { context: moment.context, thread, privileged })
    }
}

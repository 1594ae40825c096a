//! Turns the changes of each thread's stack into calls.
//!
//! Optimised code mixes the instructions of inlined functions with those of their callers. So an
//! inlined call is set aside when flow leaves it, and goes on when flow comes back. It ends when its
//! first instruction runs again, or with the frame that it is in.

use std::ops::Range;

use hwtrace_capture::Result;
use hwtrace_engine::{Analysis, Batch, Input, ItemKind, Moment, Needs, UnitList, item_at};
use hwtrace_plugin_api::OFFERS_TIME;
use hwtrace_program::code::source_name;
use rustc_hash::FxHashMap;

use super::call::{Call, CallSink, INLINED_IDS};
use super::timer::{CallTimer, Ticket};
use crate::stacks::{
    FrameEntry, FunctionId, Functions, Stack, StackFrame, StackVisitor, Stacks, TimedVisitor,
};

/// The analysis that gives a trace's calls to a sink.
pub(super) struct Calls<'a, S: CallSink> {
    trace: usize,
    /// The units to decode, if they must be the same as in other decodes.
    pub units: Option<UnitList>,
    stacks: Stacks<'a>,
    tracker: CallTracker<S>,
}

impl<'a, S: CallSink> Calls<'a, S> {
    pub fn new(input: &'a Input<'a>, trace: usize, sink: S) -> Self {
        let timer = CallTimer::new(sink, input.traces[trace].schema.offers(OFFERS_TIME));
        let (threads, is_cold, path) = Default::default();
        let (chosen, last_ids) = (input.selection.call(), [0, INLINED_IDS]);
        let tracker =
            CallTracker { timer, threads, chosen, last_ids, goes_on: false, is_cold, path };
        Self { trace, units: None, stacks: Stacks::new(input, trace), tracker }
    }

    pub fn sink(&self) -> &S {
        &self.tracker.timer.store.sink
    }

    pub fn sink_mut(&mut self) -> &mut S {
        &mut self.tracker.timer.store.sink
    }

    /// Gives the sink the calls that the trace did not end, or that no timestamp follows.
    pub fn end_calls(&mut self) {
        (0..self.tracker.threads.len()).for_each(|thread| self.tracker.abandon(thread, 0));
        self.tracker.timer.extrapolate();
    }

    /// A sentence on how coarse the durations are.
    pub fn note(&self) -> String {
        self.tracker.timer.note()
    }

    /// Returns the sink, and the stacks, which have the functions.
    pub fn finish(mut self) -> (S, Stacks<'a>) {
        self.end_calls();
        (self.tracker.timer.store.sink, self.stacks)
    }
}

impl<'a, S: CallSink> Analysis<'a> for Calls<'a, S> {
    type Worker = ();

    fn needs(&self) -> Needs {
        Needs { makes_rows: true, only: self.units.clone(), ..Stacks::needs(self.trace) }
    }

    fn worker(&self) {}

    fn in_order(&mut self, batch: &Batch, items: Range<usize>, (): &()) -> Result<()> {
        self.sink_mut().before(batch)?;
        for item in batch.flow.items(items) {
            let thread = self.stacks.follow_in_time(batch.source, item, &mut self.tracker);
            if let ItemKind::Event(event) = item.kind {
                self.tracker.timer.event(thread, event);
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct OpenCall {
    function: FunctionId,
    /// `None` if the sink did not pick it.
    ticket: Option<Ticket>,
    is_inlined: bool,
    /// Whether the trace has its start, and has not cut it short.
    is_complete: bool,
    /// Whether an inlined call has run its first instruction. Others may have been moved before it.
    has_started: bool,
    /// Whether it is the call that `--call` names, or inside that, or there is no such option.
    is_chosen: bool,
}

#[derive(Default)]
struct ThreadCalls {
    /// The outermost first, with the inlined ones.
    running: Vec<OpenCall>,
    /// The number of frames that those are in.
    depth: usize,
    /// For each depth, the inlined calls that are set aside.
    set_aside: Vec<FxHashMap<FunctionId, OpenCall>>,
}

struct CallTracker<S: CallSink> {
    timer: CallTimer<S>,
    threads: Vec<ThreadCalls>,
    /// The id of `--call`.
    chosen: Option<u64>,
    /// Of other calls, and of inlined ones.
    last_ids: [u64; 2],
    /// Whether the frame that is being replaced goes on in the new one.
    goes_on: bool,
    /// By function, whether it is the part of another that the compiler expects to run seldom.
    is_cold: Vec<Option<bool>>,
    /// Room for the inlined functions of a frame.
    path: Vec<FunctionId>,
}

impl<S: CallSink> CallTracker<S> {
    #[inline(always)]
    fn begin(
        &mut self,
        stack: &Stack,
        functions: &Functions<'_>,
        (function, address): (FunctionId, u64),
        is_inlined: bool,
        is_complete: bool,
    ) -> OpenCall {
        let running = &self.threads[stack.thread].running;
        let id = &mut self.last_ids[usize::from(is_inlined)];
        *id += 1;
        // Its callers may begin at the same moment, so the moment alone does not tell.
        let is_chosen = self.chosen.is_none_or(|chosen| {
            chosen == *id || running.last().is_some_and(|caller| caller.is_chosen)
        });
        let call = Call {
            id: *id,
            function,
            caller: running.last().map(|caller| caller.function),
            depth: running.len() as u32,
            moment: Moment { selected: stack.moment.selected && is_chosen, ..stack.moment },
            address,
            instructions: 0,
            total_instructions: 0,
            is_complete,
        };
        let ticket = self.timer.begin(stack.thread, &call, functions);
        OpenCall { function, ticket, is_inlined, is_complete, has_started: false, is_chosen }
    }

    #[inline(always)]
    fn enter_call(&mut self, thread: usize, open: OpenCall) {
        self.threads[thread].running.push(open);
        open.ticket.into_iter().for_each(|ticket| self.timer.enter(thread, ticket));
    }

    #[inline(always)]
    fn leave_call(&mut self, thread: usize) -> OpenCall {
        let open = self.threads[thread].running.pop().expect("each frame has a call");
        open.ticket.into_iter().for_each(|ticket| self.timer.leave(thread, ticket));
        open
    }

    #[inline(always)]
    fn end(&mut self, thread: usize, OpenCall { ticket, is_complete, .. }: OpenCall) {
        ticket.into_iter().for_each(|ticket| self.timer.end(thread, ticket, is_complete));
    }

    #[inline]
    fn push_frame(
        &mut self,
        stack: &Stack,
        functions: &Functions<'_>,
        frame: &StackFrame,
        is_call: bool,
    ) {
        let open = self.begin(stack, functions, (frame.function, frame.address), false, is_call);
        self.enter_call(stack.thread, open);
        self.threads[stack.thread].depth += 1;
        if frame.innermost != frame.function {
            self.move_to(stack, functions, (frame.innermost, frame.address), false);
        }
    }

    #[inline]
    fn pop_frame(&mut self, thread: usize) {
        let ThreadCalls { depth, set_aside, .. } = &self.threads[thread];
        if set_aside.len() >= *depth {
            self.end_inlined(thread);
        }
        let open = self.leave_call(thread);
        self.end(thread, open);
        self.threads[thread].depth -= 1;
    }

    /// Ends the calls of all but the outermost `kept` frames, though they have not returned.
    fn abandon(&mut self, thread: usize, kept: usize) {
        while self.threads[thread].depth > kept {
            let running = &mut self.threads[thread].running;
            let first = running.len() - 1 - inlined_on_top(running);
            running[first..].iter_mut().for_each(|open| open.is_complete = false);
            self.pop_frame(thread);
        }
    }

    /// Sets the inlined calls aside until only `kept` calls are running.
    fn set_aside(&mut self, thread: usize, kept: usize) {
        while self.threads[thread].running.len() > kept {
            let open = self.leave_call(thread);
            let ThreadCalls { depth, set_aside, .. } = &mut self.threads[thread];
            set_aside[*depth - 1].insert(open.function, open);
        }
    }

    #[inline(never)]
    fn end_inlined(&mut self, thread: usize) {
        let running = &self.threads[thread].running;
        self.set_aside(thread, running.len() - inlined_on_top(running));
        let ThreadCalls { depth, set_aside, .. } = &mut self.threads[thread];
        if !set_aside[*depth - 1].is_empty() {
            // The order of a map depends on the ids of functions, which depend on thread timing.
            let mut calls = Vec::from_iter(set_aside[*depth - 1].drain().map(|(_, open)| open));
            calls.sort_unstable_by_key(|open| open.ticket.map(|it| self.timer.id_of(it)));
            calls.into_iter().for_each(|open| self.end(thread, open));
        }
    }

    /// Makes `innermost` the running function of the top frame, with those that it is inlined into.
    fn move_to(
        &mut self,
        stack: &Stack,
        functions: &Functions<'_>,
        (innermost, address): (FunctionId, u64),
        is_call: bool,
    ) {
        let (thread, mut path) = (stack.thread, std::mem::take(&mut self.path));
        path.extend(functions.outwards(innermost));
        path.pop();
        path.reverse();
        let ThreadCalls { running, depth, set_aside, .. } = &mut self.threads[thread];
        item_at(set_aside, *depth - 1);
        let (frame, first) = (*depth - 1, running.len() - inlined_on_top(running));
        let frame_is_complete = running[first - 1].is_complete;
        let same = running[first..].iter().zip(&path[..path.len() - usize::from(is_call)]);
        let kept = same.take_while(|(open, function)| open.function == **function).count();
        self.set_aside(thread, first + kept);
        for function in path.drain(..).skip(kept) {
            let starts = is_call && function == innermost;
            let mut earlier = self.threads[thread].set_aside[frame].remove(&function);
            if let Some(over) = earlier.take_if(|open| starts && open.has_started) {
                self.end(thread, over);
            }
            let mut open = earlier.unwrap_or_else(|| {
                self.begin(stack, functions, (function, address), true, starts || frame_is_complete)
            });
            open.has_started |= starts;
            self.enter_call(thread, open);
        }
        self.path = path;
    }

    fn is_cold(&mut self, id: FunctionId, functions: &Functions<'_>) -> bool {
        *item_at(&mut self.is_cold, id.0 as usize)
            .get_or_insert_with(|| functions[id].symbol.is_some_and(|it| it.is_cold_part()))
    }
}

/// How many of the `running` calls are inlined in the top frame.
fn inlined_on_top(running: &[OpenCall]) -> usize {
    running.iter().rev().take_while(|open| open.is_inlined).count()
}

impl<S: CallSink> StackVisitor for CallTracker<S> {
    #[inline]
    fn advance(&mut self, stack: &Stack, next: Moment) {
        item_at(&mut self.threads, stack.thread);
        self.timer.resume(stack.thread, next);
    }

    /// A function's cold part has a symbol of its own, but a jump there or back is no new call.
    #[inline]
    fn jump(&mut self, stack: &Stack, functions: &Functions<'_>, to: FunctionId) {
        let (from, name) =
            (stack.top().function, |id| functions[id].symbol_name().map(source_name));
        self.goes_on = (self.is_cold(from, functions) || self.is_cold(to, functions))
            && name(from) == name(to);
    }

    #[inline]
    fn enter(&mut self, stack: &Stack, functions: &Functions<'_>, entry: FrameEntry) {
        match std::mem::take(&mut self.goes_on) {
            true => {
                self.move_to(stack, functions, (stack.top().function, stack.top().address), false)
            }
            false => self.push_frame(stack, functions, stack.top(), entry.is_call()),
        }
    }

    #[inline]
    fn leave(&mut self, stack: &Stack, _: &Functions<'_>) {
        if !self.goes_on {
            self.pop_frame(stack.thread);
        }
    }

    fn inline(&mut self, stack: &Stack, functions: &Functions<'_>, address: u64, is_call: bool) {
        self.move_to(stack, functions, (stack.top().innermost, address), is_call);
    }

    #[inline]
    fn ran(&mut self, stack: &Stack, _: &Functions<'_>, count: u64) {
        let top = self.threads[stack.thread].running.last().expect("each frame has a call");
        self.timer.ran(stack.thread, (top.function, top.ticket), count);
    }

    fn replace(&mut self, stack: &Stack, functions: &Functions<'_>, _: &[StackFrame], kept: usize) {
        self.abandon(stack.thread, kept);
        stack.frames[kept..]
            .iter()
            .for_each(|frame| self.push_frame(stack, functions, frame, false));
    }

    fn lose(&mut self, stack: &Stack) {
        self.timer.lose(stack.thread);
    }
}

impl<S: CallSink> TimedVisitor for CallTracker<S> {
    #[inline]
    fn reach(&mut self, thread: usize, time: u64, cycles: Option<u64>) {
        self.timer.reach(thread, time, cycles);
    }

    fn pause(&mut self, thread: usize, _: bool) {
        self.timer.pause(thread);
    }
}

//! Measures the calls that a sink has picked, and holds them until they have ended and a timestamp
//! has followed.

use hwtrace_capture::text::grouped;
use hwtrace_engine::{Moment, item_at};
use hwtrace_plugin_api::{Event, NO_TIME};

use super::call::{Call, CallSink, CallTime};
use crate::stacks::{Clock, FunctionId, Functions};

/// An index into [`CallStore::calls`].
pub(super) type Ticket = u32;

#[derive(Clone, Copy)]
enum CallMark {
    Enter(Ticket),
    Leave(Ticket),
    End(Ticket),
}

struct PickedCall<T> {
    call: Call,
    /// `None` while the ticket is free.
    state: Option<T>,
    /// When it first began to run, if that is known yet, and for how long it has run.
    start: Option<u64>,
    duration: u64,
    /// When it last began to run, and how many instructions its thread had run by then.
    entered: u64,
    instructions_before: u64,
    /// How often its thread's trace had been lost when it started.
    losses_before: u32,
}

pub(super) struct CallStore<S: CallSink> {
    pub sink: S,
    calls: Vec<PickedCall<S::State>>,
    free: Vec<Ticket>,
}

impl<S: CallSink> CallStore<S> {
    #[inline(always)]
    fn apply(&mut self, now: u64, mark: CallMark) {
        let (CallMark::Enter(ticket) | CallMark::Leave(ticket) | CallMark::End(ticket)) = mark;
        let PickedCall { call, state, start, duration, entered, .. } =
            &mut self.calls[ticket as usize];
        match mark {
            CallMark::Enter(_) => *entered = now,
            CallMark::Leave(_) => {
                start.get_or_insert(*entered);
                *duration += now - *entered;
            }
            CallMark::End(_) => {
                let time = start.map(|start| CallTime { start, duration: *duration });
                self.sink.take(call, time, state.take().expect("a call ends once"));
                self.free.push(ticket);
            }
        }
    }
}

#[derive(Default)]
struct ThreadClock {
    clock: Clock<CallMark>,
    is_paused: bool,
    /// The picked calls that it is running, the innermost last.
    running: Vec<Ticket>,
    instructions: u64,
    /// How often its trace was lost.
    losses: u32,
}

pub(super) struct CallTimer<S: CallSink> {
    pub store: CallStore<S>,
    threads: Vec<ThreadClock>,
    is_timed: bool,
    /// The latest timestamp so far.
    now: u64,
    /// How many intervals between timestamps the threads ran through, and their total length.
    intervals: (u64, u64),
    has_cycles: bool,
}

impl<S: CallSink> CallTimer<S> {
    pub fn new(sink: S, has_timestamps: bool) -> Self {
        let (calls, free, threads, intervals) = Default::default();
        let (store, is_timed) = (CallStore { sink, calls, free }, has_timestamps && S::READS_TIME);
        Self { store, threads, is_timed, now: NO_TIME, intervals, has_cycles: false }
    }

    pub fn id_of(&self, ticket: Ticket) -> u64 {
        self.store.calls[ticket as usize].call.id
    }

    /// A thread is about to run. This must come before all else that is said of it.
    #[inline]
    pub fn resume(&mut self, thread: usize, Moment { time, .. }: Moment) {
        item_at(&mut self.threads, thread).is_paused = false;
        self.stamp(thread, time);
    }

    pub fn reach(&mut self, thread: usize, time: u64, cycles: Option<u64>) {
        let ThreadClock { clock, is_paused: false, .. } = &mut self.threads[thread] else { return };
        if let Some(cycles) = cycles {
            clock.count(cycles);
            self.has_cycles = true;
        }
        if clock.since() != NO_TIME && time > clock.since() {
            self.intervals =
                (self.intervals.0 + 1, self.intervals.1.saturating_add(time - clock.since()));
        }
        self.stamp(thread, time);
    }

    pub fn pause(&mut self, thread: usize) {
        let ThreadClock { clock, is_paused, .. } = &mut self.threads[thread];
        if !std::mem::replace(is_paused, true) {
            clock.pause();
        }
    }

    pub fn lose(&mut self, thread: usize) {
        self.threads[thread].losses += 1;
    }

    #[inline]
    fn stamp(&mut self, thread: usize, time: u64) {
        let clock = &mut self.threads[thread].clock;
        if self.is_timed && time > clock.since() {
            self.now = self.now.max(time);
            clock.stamp(time, |time, mark| self.store.apply(time, mark));
        }
    }

    #[inline(always)]
    fn mark(&mut self, thread: usize, mark: CallMark) {
        let clock = &mut self.threads[thread].clock;
        if self.is_timed {
            clock.mark(mark);
            if clock.is_full() {
                self.extrapolate_on(thread);
            }
        } else if let CallMark::End(_) = mark {
            self.store.apply(NO_TIME, mark);
        }
    }

    #[cold]
    fn extrapolate_on(&mut self, thread: usize) {
        self.threads[thread].clock.extrapolate(self.now, |time, mark| self.store.apply(time, mark));
    }

    /// The sink, and the state of the innermost picked call that `thread` is running.
    #[inline]
    fn sink_within(&mut self, thread: usize) -> (&mut S, Option<&mut S::State>) {
        let (CallStore { sink, calls, .. }, running) =
            (&mut self.store, &self.threads[thread].running);
        (sink, running.last().and_then(|&ticket| calls[ticket as usize].state.as_mut()))
    }

    #[inline]
    pub fn event(&mut self, thread: Option<usize>, event: &Event) {
        let (sink, within) = match thread {
            Some(thread) => self.sink_within(thread),
            None => (&mut self.store.sink, None),
        };
        sink.event(event, within);
    }

    /// Offers a call to the sink. Returns its ticket if the sink picks it.
    #[inline(always)]
    pub fn begin(
        &mut self,
        thread: usize,
        call: &Call,
        functions: &Functions<'_>,
    ) -> Option<Ticket> {
        let (sink, within) = self.sink_within(thread);
        let state = Some(sink.begin(call, functions, within)?);
        let picked = PickedCall {
            call: *call,
            state,
            start: None,
            duration: 0,
            entered: NO_TIME,
            instructions_before: 0,
            losses_before: self.threads[thread].losses,
        };
        let CallStore { calls, free, .. } = &mut self.store;
        let ticket = free.pop().unwrap_or(calls.len() as Ticket);
        match calls.get_mut(ticket as usize) {
            Some(unused) => *unused = picked,
            None => calls.push(picked),
        }
        Some(ticket)
    }

    #[inline(always)]
    pub fn enter(&mut self, thread: usize, ticket: Ticket) {
        let ThreadClock { running, instructions, .. } = &mut self.threads[thread];
        running.push(ticket);
        self.store.calls[ticket as usize].instructions_before = *instructions;
        self.mark(thread, CallMark::Enter(ticket));
    }

    /// The innermost call, which has a ticket if it was picked, ran `count` instructions.
    #[inline(always)]
    pub fn ran(
        &mut self,
        thread: usize,
        (function, ticket): (FunctionId, Option<Ticket>),
        count: u64,
    ) {
        let ThreadClock { clock, instructions, .. } = &mut self.threads[thread];
        clock.run(count);
        *instructions += count;
        if let Some(ticket) = ticket {
            self.store.calls[ticket as usize].call.instructions += count;
        }
        let (sink, within) = self.sink_within(thread);
        sink.ran(function, count, within);
    }

    #[inline(always)]
    pub fn leave(&mut self, thread: usize, ticket: Ticket) {
        let ThreadClock { running, instructions, .. } = &mut self.threads[thread];
        running.pop();
        let picked = &mut self.store.calls[ticket as usize];
        picked.call.total_instructions += *instructions - picked.instructions_before;
        let mut state = picked.state.take();
        let (sink, within) = self.sink_within(thread);
        sink.leave(state.as_mut().expect("the call is running"), within);
        self.store.calls[ticket as usize].state = state;
        self.mark(thread, CallMark::Leave(ticket));
    }

    /// A call that `is_complete` so far stays so only if no trace was lost since it started.
    #[inline(always)]
    pub fn end(&mut self, thread: usize, ticket: Ticket, is_complete: bool) {
        let PickedCall { call, losses_before, .. } = &mut self.store.calls[ticket as usize];
        call.is_complete = is_complete && *losses_before == self.threads[thread].losses;
        self.mark(thread, CallMark::End(ticket));
    }

    /// Gives the sink the calls that no timestamp follows.
    pub fn extrapolate(&mut self) {
        (0..self.threads.len()).for_each(|thread| self.extrapolate_on(thread));
    }

    /// A sentence on how coarse the durations are.
    pub fn note(&self) -> String {
        let (count, length) = self.intervals;
        let guide = if self.has_cycles { "cycle counts" } else { "counts of instructions" };
        match length.checked_div(count) {
            _ if !self.is_timed => "the trace has no timestamps, so calls have no durations".into(),
            Some(mean) => format!(
                "durations are in nanoseconds; timestamps come every {} ns on average, and times \
                 between them are estimated from {guide}",
                grouped(mean)
            ),
            None => {
                format!("the trace has too few timestamps, so durations are estimated from {guide}")
            }
        }
    }
}

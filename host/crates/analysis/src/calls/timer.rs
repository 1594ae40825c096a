//! Holds the calls that a sink has picked, until they have ended and a timestamp has followed.

use hwtrace_capture::text::grouped;
use hwtrace_engine::item_at;
use hwtrace_plugin_api::NO_TIME;

use super::call::{Call, CallSink, CallTime};
use crate::flow::Moment;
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
    time: Option<CallTime>,
    /// When it last began to run.
    entered: u64,
}

struct CallStore<S: CallSink> {
    sink: S,
    calls: Vec<PickedCall<S::State>>,
    free: Vec<Ticket>,
}

impl<S: CallSink> CallStore<S> {
    #[inline]
    fn apply(&mut self, now: u64, mark: CallMark) {
        let (CallMark::Enter(ticket) | CallMark::Leave(ticket) | CallMark::End(ticket)) = mark;
        let PickedCall { call, state, time, entered } = &mut self.calls[ticket as usize];
        match mark {
            CallMark::Enter(_) => *entered = now,
            CallMark::Leave(_) => {
                time.get_or_insert(CallTime { start: *entered, duration: 0 }).duration +=
                    now - *entered;
            }
            CallMark::End(_) => {
                self.sink.take(call, *time, state.take().expect("a call ends once"));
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
}

pub(super) struct CallTimer<S: CallSink> {
    store: CallStore<S>,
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

    pub fn sink(&mut self) -> &mut S {
        &mut self.store.sink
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

    #[inline]
    fn stamp(&mut self, thread: usize, time: u64) {
        let clock = &mut self.threads[thread].clock;
        if self.is_timed && time > clock.since() {
            self.now = self.now.max(time);
            clock.stamp(time, |time, mark| self.store.apply(time, mark));
        }
    }

    #[inline]
    fn mark(&mut self, thread: usize, mark: CallMark) {
        let clock = &mut self.threads[thread].clock;
        if self.is_timed {
            clock.mark(mark);
            if clock.is_full() {
                clock.extrapolate(self.now, |time, mark| self.store.apply(time, mark));
            }
        } else if let CallMark::End(_) = mark {
            self.store.apply(NO_TIME, mark);
        }
    }

    /// The sink, and the state of the innermost picked call that `thread` is running.
    #[inline]
    fn sink_within(&mut self, thread: usize) -> (&mut S, Option<&mut S::State>) {
        let (CallStore { sink, calls, .. }, running) =
            (&mut self.store, &self.threads[thread].running);
        (sink, running.last().and_then(|&ticket| calls[ticket as usize].state.as_mut()))
    }

    /// Offers a call to the sink. Returns its ticket if the sink picks it.
    #[inline]
    pub fn begin(
        &mut self,
        thread: usize,
        call: &Call,
        functions: &Functions<'_>,
    ) -> Option<Ticket> {
        let (sink, within) = self.sink_within(thread);
        let state = Some(sink.begin(call, functions, within)?);
        let picked = PickedCall { call: *call, state, time: None, entered: NO_TIME };
        let CallStore { calls, free, .. } = &mut self.store;
        let ticket = free.pop().unwrap_or(calls.len() as Ticket);
        match calls.get_mut(ticket as usize) {
            Some(unused) => *unused = picked,
            None => calls.push(picked),
        }
        Some(ticket)
    }

    #[inline]
    pub fn enter(&mut self, thread: usize, ticket: Ticket) {
        self.threads[thread].running.push(ticket);
        self.mark(thread, CallMark::Enter(ticket));
    }

    #[inline]
    pub fn ran(&mut self, thread: usize, function: FunctionId, instructions: u64) {
        self.threads[thread].clock.run(instructions);
        let (sink, within) = self.sink_within(thread);
        sink.ran(function, instructions, within);
    }

    #[inline]
    pub fn leave(&mut self, thread: usize, ticket: Ticket) {
        self.threads[thread].running.pop();
        let mut state = self.store.calls[ticket as usize].state.take();
        let (sink, within) = self.sink_within(thread);
        sink.leave(state.as_mut().expect("the call is running"), within);
        self.store.calls[ticket as usize].state = state;
        self.mark(thread, CallMark::Leave(ticket));
    }

    #[inline]
    pub fn end(&mut self, thread: usize, ticket: Ticket, call: &Call) {
        self.store.calls[ticket as usize].call = *call;
        self.mark(thread, CallMark::End(ticket));
    }

    /// Gives the sink the calls that no timestamp follows. Also returns a sentence on how coarse the
    /// durations are.
    pub fn finish(mut self) -> (S, String) {
        for ThreadClock { clock, .. } in &mut self.threads {
            clock.extrapolate(self.now, |time, mark| self.store.apply(time, mark));
        }
        let ((count, length), sink) = (self.intervals, self.store.sink);
        let guide = if self.has_cycles { "cycle counts" } else { "counts of instructions" };
        let note = match length.checked_div(count) {
            _ if !self.is_timed => "the trace has no timestamps, so calls have no durations".into(),
            Some(mean) => format!(
                "durations are in nanoseconds; timestamps come every {} ns on average, and times \
                 between them are estimated from {guide}",
                grouped(mean)
            ),
            None => {
                format!("the trace has too few timestamps, so durations are estimated from {guide}")
            }
        };
        (sink, note)
    }
}

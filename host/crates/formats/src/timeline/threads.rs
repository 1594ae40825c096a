//! Turns each thread's stack into marks, and draws them once they have times.

use std::sync::Arc;

use hwtrace_analysis::flow::TransferKind;
use hwtrace_analysis::stacks::{
    Clock, FrameEntry, FunctionId, Functions, Stack, StackFrame, StackVisitor, TimedVisitor,
};
use hwtrace_engine::{Input, Place, item_at};
use hwtrace_plugin_api::{ContextId, NO_ID};
use hwtrace_program::machine::{Context, is_guest};
use rustc_hash::FxHashMap;

use super::perfetto::{InternedName, PerfettoWriter, Track, TrackKind};
use super::tracks::{Mark, ThreadTracks};

pub struct ThreadTimeline {
    pub clock: Clock<Mark>,
    tracks: ThreadTracks,
    context: ContextId,
    comm: Arc<str>,
    /// Whether it passes the context and time filters.
    pub shown: bool,
    /// Whether it is off its CPU or out of the trace.
    paused: bool,
    /// Whether its last trace was an exception.
    in_exception: bool,
}

impl ThreadTimeline {
    fn stamp(&mut self, time: u64, out: &mut PerfettoWriter) {
        if time > self.clock.since() {
            self.clock.stamp(time, |time, mark| self.tracks.draw(time, mark, out));
        }
    }

    pub fn make_room(&mut self, now: u64, out: &mut PerfettoWriter) {
        if self.clock.is_full() {
            self.extrapolate(now, out);
        }
    }

    fn extrapolate(&mut self, now: u64, out: &mut PerfettoWriter) {
        self.clock.extrapolate(now, |time, mark| self.tracks.draw(time, mark, out));
    }
}

pub struct ThreadTimelines<'a> {
    input: &'a Input<'a>,
    pub out: PerfettoWriter,
    /// Whether the axis is time, rather than each thread's instructions.
    pub timed: bool,
    /// The latest timestamp so far, or 0.
    pub now: u64,
    min_duration: u64,
    /// By [`Stack::thread`]. A thread has none until it first passes the filters.
    threads: Vec<Option<ThreadTimeline>>,
    processes: FxHashMap<u32, Track>,
    /// By function, once it has been drawn: `None` if the code filters leave it out.
    names: Vec<Option<Option<InternedName>>>,
}

impl<'a> ThreadTimelines<'a> {
    pub fn new(input: &'a Input<'a>, out: PerfettoWriter, timed: bool, min_duration: u64) -> Self {
        let (threads, processes, names) = Default::default();
        Self { input, out, timed, now: 0, min_duration, threads, processes, names }
    }

    #[inline]
    pub fn get(&mut self, thread: usize) -> Option<(&mut ThreadTimeline, &mut PerfettoWriter)> {
        Some((self.threads.get_mut(thread)?.as_mut()?, &mut self.out))
    }

    pub fn finish(mut self) -> PerfettoWriter {
        for thread in self.threads.iter_mut().flatten() {
            thread.extrapolate(self.now, &mut self.out);
            thread.tracks.close(thread.clock.since(), &mut self.out);
        }
        self.out
    }

    #[inline]
    fn name(&mut self, function: FunctionId, all: &Functions<'_>) -> Option<InternedName> {
        *item_at(&mut self.names, function.0 as usize).get_or_insert_with(|| {
            let new = &all[function];
            new.passes(&self.input.selection).then(|| self.out.name(&new.name()))
        })
    }

    /// Brings a thread's timeline up to its stack's moment. `frames` is the stack before the
    /// current change.
    #[inline]
    fn catch_up(&mut self, stack: &Stack, all: &Functions<'_>, frames: &[StackFrame]) {
        let moment = stack.moment;
        let is_current = |thread: &ThreadTimeline| {
            (thread.context, thread.shown, thread.paused)
                == (moment.context, moment.selected, false)
                && (moment.time <= thread.clock.since() || !self.timed)
                && !thread.clock.is_full()
        };
        if !self.threads.get(stack.thread).and_then(Option::as_ref).is_some_and(is_current) {
            self.update(stack, all, frames);
        }
    }

    #[cold]
    fn update(&mut self, stack: &Stack, all: &Functions<'_>, frames: &[StackFrame]) {
        let moment = stack.moment;
        let context = Place::new(&self.input.machine, moment.context, None).context;
        let mut thread = match item_at(&mut self.threads, stack.thread).take() {
            Some(thread) => thread,
            None if moment.selected => self.add(moment.context, context),
            None => return,
        };
        if thread.comm != context.comm {
            self.describe(thread.tracks.calls, context);
            thread.comm = context.comm.clone();
        }
        if std::mem::take(&mut thread.paused) {
            thread.clock.mark(Mark::Resume);
        }
        if self.timed {
            thread.stamp(moment.time, &mut self.out);
        }
        thread.make_room(self.now, &mut self.out);
        if thread.shown != moment.selected {
            for name in frames.iter().filter_map(|it| self.name(it.function, all)) {
                thread.clock.mark(if moment.selected { Mark::Enter(name) } else { Mark::Leave });
            }
        }
        (thread.context, thread.shown) = (moment.context, moment.selected);
        self.threads[stack.thread] = Some(thread);
    }

    fn add(&mut self, id: ContextId, context: &Context) -> ThreadTimeline {
        let track = self.out.new_track();
        self.describe(track, context);
        ThreadTimeline {
            clock: if self.timed { Clock::default() } else { Clock::untimed() },
            tracks: ThreadTracks::new(track, self.min_duration),
            context: id,
            comm: context.comm.clone(),
            shown: false,
            paused: false,
            in_exception: false,
        }
    }

    /// Names a thread's track. The viewer allows one track for each tid, so idle threads, unknown
    /// threads and guests get plain tracks.
    fn describe(&mut self, track: Track, &Context { pid, tid, cpu, mode, ref comm, .. }: &Context) {
        if [0, NO_ID].contains(&tid) || is_guest(mode) {
            let comm = if tid == NO_ID { "unknown thread" } else { comm };
            let on_cpu = if cpu == NO_ID { String::new() } else { format!(" on CPU {cpu}") };
            return self.out.describe(track, &format!("{comm}{on_cpu}"), TrackKind::Plain);
        }
        let pid = if pid == NO_ID { tid } else { pid };
        if pid == tid || !self.processes.contains_key(&pid) {
            let process = *self.processes.entry(pid).or_insert_with(|| self.out.new_track());
            self.out.describe(process, comm, TrackKind::Process { pid });
        }
        self.out.describe(track, comm, TrackKind::Thread { pid, tid });
    }

    #[inline]
    fn mark(
        &mut self,
        stack: &Stack,
        all: &Functions<'_>,
        frame: &StackFrame,
        mark: impl FnOnce(InternedName) -> Mark,
    ) {
        if stack.moment.selected
            && let Some(name) = self.name(frame.function, all)
            && let Some((thread, _)) = self.get(stack.thread)
        {
            thread.clock.mark(mark(name));
        }
    }
}

impl StackVisitor for ThreadTimelines<'_> {
    #[inline]
    fn enter(&mut self, stack: &Stack, all: &Functions<'_>, _: FrameEntry) {
        self.catch_up(stack, all, &stack.frames[..stack.frames.len() - 1]);
        self.mark(stack, all, stack.top(), Mark::Enter);
    }

    #[inline]
    fn leave(&mut self, stack: &Stack, all: &Functions<'_>) {
        self.catch_up(stack, all, &stack.frames);
        self.mark(stack, all, stack.top(), |_| Mark::Leave);
    }

    fn replace(&mut self, stack: &Stack, all: &Functions<'_>, old: &[StackFrame], kept: usize) {
        self.catch_up(stack, all, old);
        old[kept..].iter().for_each(|frame| self.mark(stack, all, frame, |_| Mark::Leave));
        stack.frames[kept..].iter().for_each(|frame| self.mark(stack, all, frame, Mark::Enter));
    }

    #[inline]
    fn ran(&mut self, stack: &Stack, all: &Functions<'_>, instructions: u64) {
        self.catch_up(stack, all, &stack.frames);
        if let Some((thread, _)) = self.get(stack.thread) {
            thread.clock.run(instructions);
            thread.in_exception = false;
        }
    }

    fn exception(&mut self, stack: &Stack, _: TransferKind, _: u64) {
        self.get(stack.thread).into_iter().for_each(|(thread, _)| thread.in_exception = true);
    }
}

impl TimedVisitor for ThreadTimelines<'_> {
    fn reach(&mut self, thread: usize, time: u64, cycles: Option<u64>) {
        let timed = self.timed;
        if let Some((thread, out)) = self.get(thread).filter(|(it, _)| timed && !it.paused) {
            cycles.into_iter().for_each(|cycles| thread.clock.count(cycles));
            thread.stamp(time, out);
        }
    }

    fn pause(&mut self, thread: usize, is_gap: bool) {
        let Some((thread, out)) = self.get(thread).filter(|(it, _)| !it.paused) else { return };
        if is_gap && thread.shown {
            let name = if thread.in_exception { "exception, not traced" } else { "gap" };
            thread.clock.mark(Mark::Gap(out.name(name)));
        }
        thread.clock.pause();
        thread.paused = true;
    }
}

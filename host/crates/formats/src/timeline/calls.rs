//! The timeline of an instruction trace, with its decode errors and a note on its axis.

use std::ops::Range;

use hwtrace_analysis::stacks::Stacks;
use hwtrace_capture::Result;
use hwtrace_capture::text::grouped;
use hwtrace_engine::{Analysis, Batch, Input, Item, ItemKind, Moment, Needs, Problem, kind_name};
use hwtrace_plugin_api::{NO_TIME, OFFERS_TIME};

use super::perfetto::{InternedName, PerfettoWriter, TimelineEvent, Track, TrackKind};
use super::threads::ThreadTimelines;
use super::tracks::Mark;

/// The viewer keeps every slice in the browser's memory, which is a few gigabytes at most.
const WARNING_SLICES: u64 = 2_000_000;

const INTERPOLATED: &str = "times between the trace's timestamps are interpolated";
const UNTIMED: &str =
    "the trace has no timestamps, so the axis is each thread's instructions, one to a nanosecond";

pub struct CallTimeline<'a> {
    input: &'a Input<'a>,
    trace: usize,
    stacks: Stacks<'a>,
    threads: ThreadTimelines<'a>,
    /// The track for notes that belong to no thread.
    notes_track: Track,
    /// Notes that wait for the first timestamp.
    early_notes: Vec<InternedName>,
    warned: bool,
}

impl<'a> CallTimeline<'a> {
    pub fn new(
        input: &'a Input<'a>,
        trace: usize,
        mut out: PerfettoWriter,
        min_duration: u64,
    ) -> Self {
        let timed = input.traces[trace].schema.offers(OFFERS_TIME);
        if !timed {
            input.remarks.note(UNTIMED);
        }
        let notes_track =
            out.track(if timed { "Axis: time" } else { "Axis: instructions" }, TrackKind::Plain);
        let early_notes = vec![out.name(if timed { INTERPOLATED } else { UNTIMED })];
        let threads = ThreadTimelines::new(input, out, timed, min_duration);
        Self {
            input,
            trace,
            stacks: Stacks::new(input, trace),
            threads,
            notes_track,
            early_notes,
            warned: false,
        }
    }

    pub fn finish(mut self) -> PerfettoWriter {
        self.write_notes();
        self.threads.finish()
    }

    fn write_notes(&mut self) {
        let ThreadTimelines { out, now, .. } = &mut self.threads;
        self.early_notes
            .drain(..)
            .for_each(|name| out.event(self.notes_track, *now, TimelineEvent::Instant(name)));
    }

    fn take(&mut self, source: usize, item @ Item { moment, kind }: Item<'_>) {
        let timed = self.threads.timed;
        if timed {
            self.threads.now = self.threads.now.max(moment.time);
        }
        if !self.early_notes.is_empty()
            && moment.selected
            && (self.threads.now != NO_TIME || !timed)
        {
            self.write_notes();
        }
        let thread = self.stacks.follow_in_time(source, item, &mut self.threads);
        if let ItemKind::Problem(problem) = kind {
            self.problem(problem, moment, thread);
        }
    }

    fn problem(&mut self, problem: &Problem, moment: Moment, thread: Option<usize>) {
        let text = format!("{}: {}", kind_name(problem.kind), problem.detail);
        let (name, now) =
            (self.threads.out.name(text.trim_end_matches([':', ' '])), self.threads.now);
        match thread.and_then(|thread| self.threads.get(thread)) {
            Some((thread, out)) if thread.shown => {
                thread.clock.mark(Mark::Error(name));
                thread.make_room(now, out);
            }
            None if moment.selected && !self.early_notes.contains(&name) => {
                self.early_notes.push(name)
            }
            _ => {}
        }
    }
}

impl<'a> Analysis<'a> for CallTimeline<'a> {
    type Worker = ();

    fn needs(&self) -> Needs {
        Stacks::needs(self.trace)
    }

    fn worker(&self) {}

    fn in_order(&mut self, batch: &Batch, items: Range<usize>, (): &()) -> Result<()> {
        batch.flow.items(items).for_each(|item| self.take(batch.source, item));
        if !self.warned && self.threads.out.drawn > WARNING_SLICES {
            self.warned = true;
            // Warn now rather than in a final note, so that the user can stop before the file is
            // written.
            self.input.monitor.warn(&format!(
                "the timeline of {} will have over {} slices, which may be too many for the \
                 viewer; narrow it with --min-duration, --time or --symbols",
                self.input.capture.path.display(),
                grouped(WARNING_SLICES)
            ));
        }
        self.threads.out.drain()
    }
}

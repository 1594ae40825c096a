//! Applies the code filters and `--itrace=s` to samples, and queues the capture's own records.

use std::collections::VecDeque;
use std::sync::Arc;

use hwtrace_capture::Result;
use hwtrace_capture::perf::layout::record;
use hwtrace_engine::select::CodeFilter;
use hwtrace_engine::{Input, Moment, Problem, Rendered};
use hwtrace_plugin_api::{ContextId, NO_TIME};

use super::{BranchRecord, CaptureRecord, ContextAddress, SamplePlan, SampleSink, TraceSample};

/// Whether a time and a context pass the filters.
pub(super) fn admits(input: &Input<'_>, time: u64, context: ContextId) -> bool {
    let Input { selection, machine, .. } = input;
    let context = machine.context(context);
    selection.admits_time(time) && context.is_some_and(|it| selection.admits_context(it))
}

pub(super) struct SampleFilter<'a, S> {
    pub sink: S,
    input: &'a Input<'a>,
    to_skip: u64,
    /// Whether some filter is one that only the trace can pass, and the capture's own samples cannot.
    wants_only_trace: bool,
    pub code: CodeFilter<'a>,
    recorded: VecDeque<CaptureRecord<'a>>,
    /// For each of those records, the earliest time of trace that goes after it. They are sorted.
    pub due_times: Arc<[u64]>,
    /// Whether anything has reached the sink.
    pub passed_any: bool,
}

impl<'a, S: SampleSink> SampleFilter<'a, S> {
    pub fn new(plan: &SamplePlan<'a>, mut sink: S) -> Self {
        let SamplePlan { input, itrace, .. } = plan;
        let mut recorded = CaptureRecord::all(input, |kind| sink.wants(kind));
        sink.expect_records(recorded.last().map_or(NO_TIME, |last| last.time));
        recorded.sort_by_key(follows_all_trace);
        let mut due_times = Vec::from_iter(recorded.iter().map(due_time));
        due_times.sort_unstable();
        Self {
            input,
            to_skip: itrace.skip,
            wants_only_trace: input.selection.filters_rows()
                || input.selection.spans.is_some()
                || !plan.graph_functions.is_empty(),
            code: CodeFilter::new(&input.selection, &input.machine),
            recorded: recorded.into(),
            due_times: due_times.into(),
            sink,
            passed_any: false,
        }
    }

    /// Whether samples can be rendered without knowing those before them.
    pub fn can_render(&self) -> bool {
        self.to_skip == 0 && self.sink.renderer().is_some()
    }

    /// As [`SampleSink::keeps_last`], unless the first samples must be counted.
    pub fn keeps_last(&self) -> Option<usize> {
        self.sink.keeps_last().filter(|_| self.to_skip == 0)
    }

    /// Takes rendered samples that pass all the filters. Each mark has the time of those after it.
    pub fn write(&mut self, Rendered { bytes, marks, .. }: &Rendered) -> Result<()> {
        let mut written = 0;
        for &(offset, time) in marks {
            self.sink.rendered(&bytes[std::mem::replace(&mut written, offset)..offset]);
            self.pass_due(time);
        }
        self.sink.rendered(&bytes[written..]);
        self.passed_any |= !bytes.is_empty();
        self.sink.status()
    }

    /// Passes on, as they are, the capture's records that come before trace with this time.
    #[inline]
    pub fn pass_due(&mut self, time: u64) {
        while let Some(record) = self.due(time) {
            self.recorded(&record, &[], &[]);
        }
    }

    pub fn has_recorded_samples(&self) -> bool {
        self.recorded.iter().any(CaptureRecord::is_sample)
    }

    /// The capture's next record, if it comes before trace with this time.
    #[inline]
    pub fn due(&mut self, time: u64) -> Option<CaptureRecord<'a>> {
        let is_due = |next: &mut CaptureRecord<'_>| {
            (time == NO_TIME || due_time(next) <= time) && !follows_all_trace(next)
        };
        self.recorded.pop_front_if(is_due)
    }

    /// The next of the records that are left when the trace has ended.
    pub fn remaining(&mut self) -> Option<CaptureRecord<'a>> {
        self.recorded.pop_front()
    }

    pub fn recorded(
        &mut self,
        record: &CaptureRecord<'_>,
        stack: &[BranchRecord],
        callers: &[ContextAddress],
    ) {
        if record.is_sample() {
            if self.wants_only_trace
                || !(admits(self.input, record.time, record.ip.context)
                    && self.code.admits(record.ip.context, record.ip.address))
            {
                return;
            }
            self.passed_any = true;
        }
        self.sink.recorded(record, stack, callers);
    }

    /// Takes a sample whose time and context pass the filters.
    #[inline]
    pub fn sample(&mut self, sample: &TraceSample<'_>) {
        if !self.code.admits(sample.ip.context, sample.ip.address) {
            return;
        }
        if self.to_skip > 0 {
            self.to_skip -= 1;
            return;
        }
        self.passed_any = true;
        self.sink.sample(sample);
    }

    pub fn error(&mut self, problem: &Problem, moment: Moment) {
        self.passed_any = true;
        self.sink.error(problem, moment);
    }
}

/// At equal times, an mmap or comm record goes before the trace, and a sample after it.
#[inline]
fn due_time(recorded: &CaptureRecord<'_>) -> u64 {
    recorded.time + u64::from(recorded.is_sample())
}

/// Records with no time, as with `--per-thread`, go before the trace, except for a thread's exit.
fn follows_all_trace(recorded: &CaptureRecord<'_>) -> bool {
    recorded.time == NO_TIME && recorded.record().kind == record::EXIT
}

//! Applies the code filters and `--itrace=s` to samples, and queues the capture's own records.

use std::collections::VecDeque;

use hwtrace_capture::perf::layout::record;
use hwtrace_engine::Input;
use hwtrace_plugin_api::{ContextId, NO_TIME};
use rustc_hash::FxHashMap;

use super::{BranchRecord, CaptureRecord, ContextAddress, SamplePlan, SampleSink, TraceSample};

pub(super) struct SampleFilter<'a, S> {
    pub sink: S,
    input: &'a Input<'a>,
    to_skip: u64,
    /// Whether each address passes `--dsos` and `--symbols`, or `None` if neither is given.
    admitted_code: Option<FxHashMap<ContextAddress, bool>>,
    recorded: VecDeque<CaptureRecord<'a>>,
    /// Whether anything has reached the sink.
    pub passed_any: bool,
}

impl<'a, S: SampleSink> SampleFilter<'a, S> {
    /// The size at which `admitted_code` is cleared, so that memory stays bounded.
    const MAX_CACHED: usize = 1 << 19;

    pub fn new(plan: &SamplePlan<'a>, sink: S) -> Self {
        let SamplePlan { input, itrace, .. } = plan;
        let mut recorded = CaptureRecord::all(input, |kind| sink.wants(kind));
        recorded.sort_by_key(follows_all_trace);
        Self {
            input,
            to_skip: itrace.skip,
            admitted_code: input.selection.filters_code().then(FxHashMap::default),
            recorded: recorded.into(),
            sink,
            passed_any: false,
        }
    }

    /// Takes a sample whose time and context pass the filters.
    #[inline]
    pub fn sample(&mut self, sample: &TraceSample<'_>) {
        if self.admitted_code.is_some() && !self.admits_code(sample.ip) {
            return;
        }
        if self.to_skip > 0 {
            self.to_skip -= 1;
            return;
        }
        self.passed_any = true;
        self.sink.sample(sample);
    }

    /// Takes what a renderer made of samples that pass all the filters.
    #[inline]
    pub fn rendered(&mut self, bytes: &[u8]) {
        self.passed_any |= !bytes.is_empty();
        self.sink.rendered(bytes);
    }

    pub fn has_recorded(&self) -> bool {
        !self.recorded.is_empty()
    }

    fn admits_code(&mut self, ip: ContextAddress) -> bool {
        let Some(answers) = &mut self.admitted_code else { return true };
        if answers.len() == Self::MAX_CACHED {
            answers.clear();
        }
        *answers.entry(ip).or_insert_with(|| {
            let mapping = self.input.machine.mapping_at(ip.context, ip.address);
            self.input.selection.admits_code(mapping, ip.address)
        })
    }

    pub fn has_recorded_samples(&self) -> bool {
        self.recorded.iter().any(CaptureRecord::is_sample)
    }

    /// The capture's next record, if it comes before trace with this time.
    #[inline]
    pub fn due(&mut self, time: u64) -> Option<CaptureRecord<'a>> {
        // At equal times, an mmap or comm record goes before the trace, and a sample after it.
        let is_due = |next: &mut CaptureRecord<'_>| {
            let is_earlier = next.time < time || next.time == time && !next.is_sample();
            (time == NO_TIME || is_earlier) && !follows_all_trace(next)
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
            if !(self.admits(record.time, record.ip.context) && self.admits_code(record.ip)) {
                return;
            }
            self.passed_any = true;
        }
        self.sink.recorded(record, stack, callers);
    }

    /// Whether a time and a context pass the filters.
    pub fn admits(&self, time: u64, context: ContextId) -> bool {
        let Input { selection, machine, .. } = self.input;
        let context = machine.context(context);
        selection.admits_time(time) && context.is_some_and(|it| selection.admits_context(it))
    }
}

/// Records with no time, as with `--per-thread`, go before the trace, except for a thread's exit.
fn follows_all_trace(recorded: &CaptureRecord<'_>) -> bool {
    recorded.time == NO_TIME && recorded.record().kind == record::EXIT
}

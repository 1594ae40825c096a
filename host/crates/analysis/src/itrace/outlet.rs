//! The last checks on a sample, on its way to the sink.

use std::collections::VecDeque;

use hwtrace_capture::perf::layout::record;
use hwtrace_engine::Input;
use hwtrace_plugin_api::{ContextId, NO_TIME};
use rustc_hash::FxHashMap;

use super::{BranchRecord, Location, Plan, Recorded, Sample, Sink};

pub(super) struct Outlet<'a, S> {
    pub sink: S,
    input: &'a Input<'a>,
    to_skip: u64,
    /// The answers of `--dsos` and `--symbols`, if there are any.
    admitted_code: Option<FxHashMap<Location, bool>>,
    recorded: VecDeque<Recorded<'a>>,
    /// Whether anything has reached the sink.
    pub passed_any: bool,
}

impl<'a, S: Sink> Outlet<'a, S> {
    /// Keeps memory flat where there is no end of threads and addresses.
    const MAX_ANSWERS: usize = 1 << 19;

    pub fn new(plan: &Plan<'a>, sink: S) -> Self {
        let Plan { input, itrace, .. } = plan;
        let mut recorded = Recorded::all(input, |kind| sink.wants(kind));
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
    pub fn sample(&mut self, sample: &Sample<'_>) {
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

    fn admits_code(&mut self, ip: Location) -> bool {
        let Some(answers) = &mut self.admitted_code else { return true };
        if answers.len() == Self::MAX_ANSWERS {
            answers.clear();
        }
        *answers.entry(ip).or_insert_with(|| {
            let mapping = self.input.machine.mapping_at(ip.context, ip.address);
            self.input.selection.admits_code(mapping, ip.address)
        })
    }

    pub fn has_recorded_samples(&self) -> bool {
        self.recorded.iter().any(Recorded::is_sample)
    }

    /// The next of the capture's records that goes before trace of this time.
    #[inline]
    pub fn due(&mut self, time: u64) -> Option<Recorded<'a>> {
        // A thread's maps hold from their time on, while a sample follows the trace of its time.
        let is_due = |next: &mut Recorded<'_>| {
            let is_earlier = next.time < time || next.time == time && !next.is_sample();
            (time == NO_TIME || is_earlier) && !follows_all_trace(next)
        };
        self.recorded.pop_front_if(is_due)
    }

    /// The next of the records that are left when the trace has ended.
    pub fn remaining(&mut self) -> Option<Recorded<'a>> {
        self.recorded.pop_front()
    }

    pub fn recorded(
        &mut self,
        record: &Recorded<'_>,
        stack: &[BranchRecord],
        callers: &[Location],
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

/// Records with no time, as with `--per-thread`, go before the trace, but a thread's exit cannot.
fn follows_all_trace(recorded: &Recorded<'_>) -> bool {
    recorded.time == NO_TIME && recorded.record().kind == record::EXIT
}

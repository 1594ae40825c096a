//! Writes samples, and the capture's records that go with them, as they come.

use hwtrace_analysis::itrace::{
    BranchRecord, CaptureRecord, ContextAddress, Itrace, SamplePlan, SampleSink, Synthesis,
    TraceSample,
};
use hwtrace_capture::Result;
use hwtrace_capture::perf::layout::record;
use hwtrace_engine::{Input, Query};
use hwtrace_plugin_api::NO_TIME;

use super::container::Container;
use super::events::OutputEvent;
use super::records::{History, write_kept, write_sideband, write_synthesised};
use crate::destination::Destination;

/// Writes the output file. With `strip`, it keeps only the samples that `itrace` makes or adds to,
/// and the records that they need.
pub fn inject<'a>(
    input: &'a Input<'a>,
    itrace: Option<&Itrace>,
    strip: bool,
    out: Destination,
) -> Result<Query<'a, ()>> {
    let mut plan = SamplePlan::new(input, itrace, "ib", None)?;
    plan.wants_details = true;
    plan.keep_events_with_code("inject")?;
    let injector = Injector::new(&plan, strip, out);
    Ok(Synthesis::query(&plan, injector)?.then(|injector, _| injector.finish()))
}

struct Injector<'a> {
    input: &'a Input<'a>,
    container: Container,
    events: Vec<OutputEvent>,
    strip: bool,
    /// The time of the last of the capture's records.
    latest: u64,
    /// How many records were too large for perf.data.
    too_large: u64,
}

impl<'a> Injector<'a> {
    fn new(plan: &SamplePlan<'a>, strip: bool, out: Destination) -> Self {
        let events = OutputEvent::all(plan, !strip || plan.history_trace().is_some());
        let container = Container::start(out, &events, plan.input.capture.perf());
        Self { input: plan.input, container, events, strip, latest: NO_TIME, too_large: 0 }
    }

    fn finish(self) -> Result<()> {
        if self.too_large > 0 {
            let count = self.too_large;
            return Err(hwtrace_capture::Error::Input(format!(
                "{count} records would exceed perf.data's 64 KiB; ask for fewer entries, as in --itrace=L16"
            )));
        }
        self.container.finish()
    }

    #[inline]
    fn wrote(&mut self, fitted: bool) {
        self.too_large += u64::from(!fitted);
        self.container.output.drain_if_full();
    }
}

impl SampleSink for Injector<'_> {
    type Renderer = ();

    #[inline]
    fn sample(&mut self, sample: &TraceSample<'_>) {
        // perf sorts by time, and a sample with none would go before the maps that it needs.
        let time = if sample.time == NO_TIME { self.latest } else { sample.time };
        let (out, event) = (&mut self.container.output.bytes, &self.events[sample.event]);
        let fitted =
            write_synthesised(out, &self.input.machine, event, &TraceSample { time, ..*sample });
        self.wrote(fitted);
    }

    fn wants(&self, kind: u32) -> bool {
        use record::*;
        match kind {
            SAMPLE => self.events.iter().any(|event| event.original.is_some()),
            // Not `EXIT`: perf forgets a thread there, and its last trace is often dated later.
            MMAP | MMAP2 | COMM | FORK | KSYMBOL | TEXT_POKE | BUILD_ID => true,
            SWITCH | SWITCH_CPU_WIDE | NAMESPACES | CGROUP | BPF_EVENT | TIME_CONV => !self.strip,
            _ => false,
        }
    }

    fn recorded(
        &mut self,
        recorded: &CaptureRecord<'_>,
        stack: &[BranchRecord],
        callers: &[ContextAddress],
    ) {
        let Some(attrs) = self.input.capture.perf().map(|perf| perf.attrs()) else { return };
        let (record, out) = (recorded.record(), &mut self.container.output.bytes);
        let index = attrs.index_of(&record);
        let Some(old) = attrs.get(index) else { return };
        self.latest = recorded.time;
        let fitted = if recorded.is_sample() {
            let new = self.events.iter().find(|event| event.original == Some(index));
            let (Some(new), Ok(fields)) = (new, record.sample(attrs)) else { return };
            let history = History { ip: recorded.ip, stack, callers };
            write_kept(out, &self.input.machine, (old, new), (&record, &fields), &history)
        } else {
            let (Some(new), Ok((_, origin))) = (self.events.first(), record.parse(attrs)) else {
                return;
            };
            write_sideband(out, (old, new), &record, origin)
        };
        self.wrote(fitted);
    }

    #[inline]
    fn status(&mut self) -> Result<()> {
        self.container.output.status()
    }
}

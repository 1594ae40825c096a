//! Writes samples, and the capture's records that go with them, as they come.

use std::sync::Arc;

use hwtrace_analysis::itrace::{
    BranchRecord, CaptureRecord, ContextAddress, Itrace, Render, SamplePlan, SampleSink, Synthesis,
    TraceSample,
};
use hwtrace_capture::Result;
use hwtrace_capture::perf::layout::record;
use hwtrace_engine::{Input, Query};
use hwtrace_plugin_api::NO_TIME;

use super::container::Container;
use super::events::OutputEvent;
use super::records::{History, write_kept, write_sideband, write_synthesised};
use super::restater::Restater;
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

/// Encodes synthesised samples, which are always small enough for a record.
#[derive(Clone)]
struct SampleEncoder<'a> {
    input: &'a Input<'a>,
    events: Arc<[OutputEvent]>,
    /// The time of the last of the capture's records.
    latest: u64,
}

impl SampleEncoder<'_> {
    /// perf sorts by time, and a sample with none would go before the maps that it needs.
    #[inline]
    fn time_of(&self, sample: &TraceSample<'_>) -> u64 {
        if sample.time == NO_TIME { self.latest } else { sample.time }
    }
}

impl Render for SampleEncoder<'_> {
    #[inline]
    fn render(&mut self, out: &mut Vec<u8>, sample: &TraceSample<'_>) {
        let (time, event) = (self.time_of(sample), &self.events[sample.event]);
        write_synthesised(out, &self.input.machine, event, &TraceSample { time, ..*sample });
    }
}

struct Injector<'a> {
    input: &'a Input<'a>,
    container: Container,
    encoder: SampleEncoder<'a>,
    restater: Option<Restater<'a>>,
    strip: bool,
    /// How many records were too large for perf.data.
    too_large: u64,
}

impl<'a> Injector<'a> {
    fn new(plan: &SamplePlan<'a>, strip: bool, out: Destination) -> Self {
        let events = OutputEvent::all(plan, !strip || plan.history_trace().is_some());
        let container = Container::start(out, &events, plan.input.capture.perf());
        let encoder = SampleEncoder { input: plan.input, events: events.into(), latest: NO_TIME };
        let restater = Restater::new(plan.input);
        Self { input: plan.input, container, encoder, restater, strip, too_large: 0 }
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
}

impl<'a> SampleSink for Injector<'a> {
    type Renderer = SampleEncoder<'a>;

    #[inline]
    fn sample(&mut self, sample: &TraceSample<'_>) {
        let (out, encoder) = (&mut self.container.output.bytes, &mut self.encoder);
        if let Some(restater) = &mut self.restater {
            restater.write(out, &encoder.events[0], sample, encoder.time_of(sample));
        }
        encoder.render(out, sample);
        self.container.output.drain_if_full();
    }

    fn renderer(&self) -> Option<SampleEncoder<'a>> {
        self.restater.is_none().then(|| self.encoder.clone())
    }

    fn rendered(&mut self, bytes: &[u8]) {
        self.container.output.write(bytes);
    }

    fn expect_records(&mut self, last_time: u64) {
        self.encoder.latest = last_time;
    }

    fn wants(&self, kind: u32) -> bool {
        use record::*;
        match kind {
            SAMPLE => self.encoder.events.iter().any(|event| event.original.is_some()),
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
        let fitted = if recorded.is_sample() {
            let new = self.encoder.events.iter().find(|event| event.original == Some(index));
            let (Some(new), Ok(fields)) = (new, record.sample(attrs)) else { return };
            let history = History { ip: recorded.ip, stack, callers };
            write_kept(out, &self.input.machine, (old, new), (&record, &fields), &history)
        } else {
            let (Some(new), Ok((_, origin))) = (self.encoder.events.first(), record.parse(attrs))
            else {
                return;
            };
            self.restater.iter_mut().for_each(Restater::forget);
            write_sideband(out, (old, new), &record, origin)
        };
        self.too_large += u64::from(!fitted);
        self.container.output.drain_if_full();
    }

    #[inline]
    fn status(&mut self) -> Result<()> {
        self.container.output.status()
    }
}

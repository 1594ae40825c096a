//! Turns samples into bytes on any thread, and marks where the capture's own records go among them.

use std::sync::Arc;

use hwtrace_engine::select::CodeFilter;
use hwtrace_engine::{Moment, Problem, RenderBuffer};
use hwtrace_plugin_api::{NO_TIME, Step};

use super::filter::SampleFilter;
use super::item_sampler::SampleOutput;
use super::{Render, SampleSink, TraceSample};

/// How many branches are repeated between two looks at the size of the buffer.
const REPEATED: usize = 128;

/// What one thread needs to render samples.
pub(super) struct SampleRenderer<'a, R> {
    renderer: R,
    code: CodeFilter<'a>,
    /// [`SampleFilter::due_times`], or none if no records are merged into these samples.
    due_times: Arc<[u64]>,
}

impl<'a, R: Render> SampleRenderer<'a, R> {
    pub fn new<S>(filter: &SampleFilter<'a, S>, merges_records: bool) -> Option<Self>
    where
        S: SampleSink<Renderer = R>,
    {
        let due_times = if merges_records { Arc::clone(&filter.due_times) } else { Arc::default() };
        Some(Self { renderer: filter.sink.renderer()?, code: filter.code.clone(), due_times })
    }

    pub fn start<'r, 'b>(
        &'r mut self,
        out: &'r mut RenderBuffer<'b>,
    ) -> PortionOutput<'r, 'a, 'b, R> {
        PortionOutput { next_due: self.due_times.first().copied(), thread: self, out }
    }
}

/// Receives the samples of one portion.
pub(super) struct PortionOutput<'r, 'a, 'b, R: Render> {
    thread: &'r mut SampleRenderer<'a, R>,
    out: &'r mut RenderBuffer<'b>,
    /// The first of the due times that the portion has not reached.
    next_due: Option<u64>,
}

impl<R: Render> PortionOutput<'_, '_, '_, R> {
    pub fn renderer(&mut self) -> &mut R {
        &mut self.thread.renderer
    }

    /// Announces trace with this time, and leaves a mark if records may be due before it.
    #[inline]
    pub fn reach(&mut self, time: u64) {
        if self.next_due.is_some_and(|due| time == NO_TIME || due <= time) {
            self.out.rendered.marks.push((self.out.rendered.bytes.len(), time));
            let times = &self.thread.due_times;
            let passed = times.partition_point(|&due| time == NO_TIME || due <= time);
            self.next_due = times.get(passed).copied();
        }
    }

    /// Renders a sample that has passed all the filters.
    #[inline]
    pub fn render(&mut self, sample: &TraceSample<'_>) {
        self.thread.renderer.render(&mut self.out.rendered.bytes, sample);
        self.out.pass_on_if_full();
    }
}

impl<R: Render> SampleOutput<'_> for PortionOutput<'_, '_, '_, R> {
    #[inline]
    fn sample(&mut self, sample: &TraceSample<'_>) {
        if self.thread.code.admits(sample.ip.context, sample.ip.address) {
            self.render(sample);
        }
    }

    #[inline]
    fn repeat_branches(
        &mut self,
        like: &TraceSample<'_>,
        sites: &mut impl Iterator<Item = (Step, Step)>,
    ) -> Option<(Step, Step)> {
        loop {
            let mut some = std::iter::once(sites.next()?).chain(sites.by_ref().take(REPEATED - 1));
            let out = &mut self.out.rendered.bytes;
            let unknown = self.thread.renderer.repeat_branches(out, like, &mut some);
            self.out.pass_on_if_full();
            if unknown.is_some() {
                return unknown;
            }
        }
    }

    fn error(&mut self, problem: &Problem, moment: Moment) {
        self.thread.renderer.error(&mut self.out.rendered.bytes, problem, moment);
        self.out.pass_on_if_full();
    }
}

impl<R: Render> Drop for PortionOutput<'_, '_, '_, R> {
    fn drop(&mut self) {
        self.thread.renderer.pause();
        self.thread.code.pause();
    }
}

//! Finds the trace that need not be sampled, when the sink keeps only each thread's last samples.
//!
//! The thread that decodes a batch counts samples backwards from its end. Once a context has enough
//! of those, none before them can be kept, so the sampler may pass over that part of the trace.

use std::ops::Range;

use hwtrace_engine::select::CodeFilter;
use hwtrace_engine::{Batch, Moment, Problem};
use hwtrace_plugin_api::ContextId;
use rustc_hash::FxHashMap;

use super::filter::SampleFilter;
use super::item_sampler::SampleOutput;
use super::row_converter::{Matches, RowConverter};
use super::source_reader::{SourceReader, SourceState};
use super::{SampleSink, TraceSample};

/// How many steps are counted at a time.
const STRIDE: usize = 64;
/// After a batch that has too few samples, counting would likely be in vain for this many more.
const REST_BATCHES: usize = 15;

pub(super) struct TailFinder<'a> {
    kept: usize,
    code: CodeFilter<'a>,
    /// How many samples each context has had so far, from the end of the batch.
    counts: FxHashMap<ContextId, usize>,
    /// How many batches it will leave uncounted.
    rest: usize,
}

impl<'a> TailFinder<'a> {
    /// `None` if the sink needs all the samples.
    pub fn new(filter: &SampleFilter<'a, impl SampleSink>) -> Option<Self> {
        let (kept, code) = (filter.keeps_last()?, filter.code.clone());
        Some(Self { kept, code, counts: FxHashMap::default(), rest: 0 })
    }

    /// For each item, some steps that give no sample that will be kept; or else nothing. Whether a
    /// step gives a sample must depend on no more than the step before.
    pub fn needless_steps(
        &mut self,
        reader: &mut SourceReader<'a>,
        batch: &Batch,
    ) -> Vec<Range<usize>> {
        if self.rests() {
            return Vec::new();
        }
        let mut needless = vec![0..0; batch.flow.len()];
        let runs = batch.flow.step_runs();
        let items =
            runs.flat_map(|(run, _, moment)| run.clone().map(move |it| (run.start, it, moment)));
        for (first, index, Moment { context, .. }) in items.rev() {
            let mut end = batch.flow.steps_of(index).len();
            while end > 1 && !self.has_enough(context) {
                let start = end.saturating_sub(STRIDE).max(1);
                // The step before these gives the branch into them.
                let mut state = SourceState::default();
                reader.read::<false>(&mut state, batch, index, start - 1..start, &mut ());
                reader.read::<true>(&mut state, batch, index, start..end, self);
                end = start;
            }
            // The branch into a run's first step is a sample of the run before, which may be of another
            // context.
            let needs_first = index == first || !self.has_enough(context);
            needless[index] = usize::from(needs_first)..end;
        }
        self.finish();
        needless
    }

    /// Takes the rows that need not be sampled out of `matches`. The period must be 1.
    pub fn drop_needless_rows(
        &mut self,
        converter: &RowConverter,
        batch: &Batch,
        matches: &mut Matches,
    ) {
        if self.rests() {
            return;
        }
        for (row, &context) in batch.rows.contexts.iter().enumerate().rev() {
            match self.has_enough(context) {
                true => matches.iter_mut().for_each(|of_event| of_event[row] = false),
                false => converter.samples(batch, row, matches, |sample| self.sample(sample)),
            }
        }
        self.finish();
    }

    fn rests(&mut self) -> bool {
        self.rest.checked_sub(1).inspect(|&rest| self.rest = rest).is_some()
    }

    fn has_enough(&self, context: ContextId) -> bool {
        self.counts.get(&context).is_some_and(|&count| count >= self.kept)
    }

    fn finish(&mut self) {
        if self.counts.values().all(|&count| count < self.kept) {
            self.rest = REST_BATCHES;
        }
        self.counts.clear();
        self.code.pause();
    }
}

impl SampleOutput<'_> for TailFinder<'_> {
    #[inline]
    fn sample(&mut self, &TraceSample { ip, .. }: &TraceSample<'_>) {
        if self.code.admits(ip.context, ip.address) {
            *self.counts.entry(ip.context).or_default() += 1;
        }
    }

    fn error(&mut self, _: &Problem, _: Moment) {}
}

//! Reads one source's flow for samples, from any place in a batch.
//!
//! A sampler's state depends only on the last few branches, and on a count of instructions. So a
//! thread can start anywhere, and can skip the steps between samples that are far apart.

use std::ops::Range;

use hwtrace_engine::{Batch, Input, Item, ItemKind, Moment};
use hwtrace_plugin_api::{EventKind, Step};

use super::item_sampler::{ItemSampler, SampleOptions, SampleOutput, SampleState};
use super::period_index::PeriodIndex;
use super::step_picker::StepPicker;
use crate::flow::{BlockPlacer, StepTable, Tracker, TransferKind};

/// The place before a step of a batch: the index of an item, and that of the step in the item.
type FlowPlace = (usize, usize);

#[derive(Clone, Default)]
pub(super) struct SourceState {
    pub tracker: Tracker,
    pub samples: SampleState,
    /// How far `tracker` and `samples` have come. While steps are skipped, only the count of
    /// instructions goes on beyond this.
    place: FlowPlace,
}

/// One thread's means to read flow.
#[derive(Clone)]
pub(super) struct SourceReader<'a> {
    pub placer: BlockPlacer<'a>,
    pub options: SampleOptions,
    /// The instructions of each step.
    pub sizes: StepTable,
    picker: Option<StepPicker<'a>>,
}

impl<'a> SourceReader<'a> {
    pub fn new(input: &'a Input<'a>, options: SampleOptions) -> Self {
        let picker = StepPicker::new(input, &options);
        Self { placer: BlockPlacer::new(input), options, sizes: StepTable::default(), picker }
    }

    /// Makes the samples of a source's next item.
    #[inline]
    pub fn take(
        &mut self,
        state: &mut SourceState,
        (batch, index): (&Batch, &PeriodIndex),
        item: usize,
        output: &mut impl SampleOutput<'a>,
    ) {
        let Item { moment, kind } = batch.flow.item(item);
        if let ItemKind::Problem(problem) = kind {
            if moment.selected && self.options.shows(problem.kind) {
                output.error(problem, moment);
            }
        } else if !self.options.skips {
            self.read::<true>(state, batch, item, 0..batch.flow.steps_of(item).len(), output);
        } else if index.instructions(item) < self.options.period - state.samples.since_sample
            && !index.may_end_early(item)
        {
            state.samples.since_sample += index.instructions(item);
        } else {
            self.read_around_samples(state, (batch, index), item, output);
        }
    }

    /// As [`take`](Self::take), but passes over the `needless` steps of the item.
    pub fn take_but(
        &mut self,
        state: &mut SourceState,
        batch: &Batch,
        (item, needless): (usize, Range<usize>),
        output: &mut impl SampleOutput<'a>,
    ) {
        let len = batch.flow.steps_of(item).len();
        if needless.is_empty() {
            self.seek(state, batch, (item, 0));
            return self.take(state, (batch, &PeriodIndex::default()), item, output);
        }
        for steps in [0..needless.start, needless.end..len].into_iter().filter(|it| !it.is_empty())
        {
            self.seek(state, batch, (item, steps.start));
            self.read::<true>(state, batch, item, steps, output);
        }
    }

    /// Reads only the steps of an item in which a period ends.
    fn read_around_samples(
        &mut self,
        state: &mut SourceState,
        (batch, index): (&Batch, &PeriodIndex),
        item: usize,
        output: &mut impl SampleOutput<'a>,
    ) {
        let (input, steps) = (self.placer.input, batch.flow.steps_of(item));
        let (mut left, mut next) = (index.instructions(item), 0);
        let mut must_read = index.may_end_early(item);
        while must_read || left >= self.options.period - state.samples.since_sample {
            if !std::mem::take(&mut must_read) {
                self.sizes.grow(input);
                let sizes = |step| self.sizes.get_or_init(step, || input.blocks[step].instructions);
                let since_sample = &mut state.samples.since_sample;
                while let size = u64::from(sizes(steps[next]))
                    && size < self.options.period - *since_sample
                {
                    (*since_sample, left, next) = (*since_sample + size, left - size, next + 1);
                }
            }
            self.seek(state, batch, (item, next));
            self.read::<true>(state, batch, item, next..steps.len().min(next + 1), output);
            let size = steps.get(next).map_or(0, |&step| input.blocks[step].instructions);
            (left, next) = (left.saturating_sub(size.into()), next + 1);
        }
        state.samples.since_sample += left;
    }

    /// Moves to a later place without making samples or counting instructions. It returns whether the
    /// steps on the way were enough to make the earlier state irrelevant.
    pub fn seek(&mut self, state: &mut SourceState, batch: &Batch, to: FlowPlace) -> bool {
        let (flow, blocks, from) = (&batch.flow, &self.placer.input.blocks, state.place);
        let between = |from: FlowPlace, item: usize| {
            let start = if item == from.0 { from.1 } else { 0 };
            start..if item == to.0 { to.1 } else { flow.steps_of(item).len() }
        };
        let items = |from: FlowPlace| from.0..to.0 + usize::from(to.1 > 0);
        // The branch out of the last step may still wait for its target, hence one more.
        let history = self.options.history;
        let counts = |step: Step| history == 0 || TransferKind::of(step, &blocks[step]).is_some();
        let restart = (items(from).rev())
            .flat_map(|item| between(from, item).rev().map(move |step| (item, step)))
            .filter(|&(item, step)| counts(flow.steps_of(item)[step]))
            .nth(history);
        if restart.is_some() {
            state.tracker = Tracker::default();
        }
        let from = restart.unwrap_or(from);
        for item in items(from) {
            self.read::<false>(state, batch, item, between(from, item), &mut ());
        }
        state.place = to;
        restart.is_some()
    }

    /// Moves to the end of a batch, which is the start of the next. See [`seek`](Self::seek).
    pub fn leave(&mut self, state: &mut SourceState, batch: &Batch) -> bool {
        let has_restarted = self.seek(state, batch, (batch.flow.len(), 0));
        state.place = (0, 0);
        has_restarted
    }

    /// Reads an event, or some of an item's steps.
    #[inline]
    pub fn read<const SAMPLES: bool>(
        &mut self,
        state: &mut SourceState,
        batch: &Batch,
        item: usize,
        range: Range<usize>,
        output: &mut impl SampleOutput<'a>,
    ) {
        let (Item { moment: now, kind }, steps) =
            (batch.flow.item(item), batch.flow.steps_of(item));
        let (input, placer) = (self.placer.input, &mut self.placer);
        state.place = if range.end == steps.len() { (item + 1, 0) } else { (item, range.end) };
        let mut sampler = ItemSampler {
            input,
            options: &self.options,
            state: &mut state.samples,
            output,
            source: batch.source,
            now,
            steps,
            done: range.start,
            counts: SAMPLES
                && self.options.instructions.is_some()
                && input.selection.admits_time(now.time),
        };
        match (kind, &steps[range]) {
            (ItemKind::Event(event), _) if event.kind == EventKind::INSTRUMENTATION => {
                sampler.sample_instrumentation(event.value);
            }
            (ItemKind::Event(event), _) => state.tracker.event(placer, event, now, &mut sampler),
            (_, steps @ (&[first, .., last] | &[first @ last])) => {
                state.tracker.enter(placer, first, now, &mut sampler);
                sampler.note_thread();
                if let Some(picker) = self.picker.as_mut().filter(|_| SAMPLES) {
                    let places = picker.places(if now.selected { steps } else { &[] });
                    sampler.visit(placer, steps, places);
                    state.tracker.skip(steps, now);
                } else {
                    state.tracker.run(placer, steps, now, &mut sampler);
                }
                state.samples.last = Some((last, now));
            }
            _ => {}
        }
    }

    /// Ends a source's flow, as a gap does.
    pub fn finish(
        &mut self,
        state: &mut SourceState,
        source: usize,
        output: &mut impl SampleOutput<'a>,
    ) {
        let now = state.samples.last.map_or_else(Moment::default, |(_, moment)| moment);
        let mut sampler = ItemSampler {
            input: self.placer.input,
            options: &self.options,
            state: &mut state.samples,
            output,
            source,
            now,
            steps: &[],
            done: 0,
            counts: false,
        };
        state.tracker.finish(&mut self.placer, &mut sampler);
    }
}

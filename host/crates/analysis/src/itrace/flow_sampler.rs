//! Synthesises samples from a trace's instruction flow, and skips the steps that no sample needs.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use hwtrace_capture::Result;
use hwtrace_engine::{Analysis, Batch, Flow, Input, ItemKind, Needs, Order, Stream};
use hwtrace_plugin_api::{Mode, NO_ID, NO_TIME, ProblemKind, Step};

use super::call_chains::CallChains;
use super::filter::SampleFilter;
use super::item_sampler::{ItemSampler, SampleOptions, SampleState};
use super::skip_index::{SkipIndex, SkipIndexer};
use super::{BranchRecord, CaptureRecord, ContextAddress, SampleKind, SamplePlan, SampleSink};
use crate::flow::{Moment, Tracker};

/// Below this period it is quicker to read every step than to build a [`SkipIndex`].
const MIN_SKIP_PERIOD: u64 = 512;

pub(super) struct FlowSampler<'a, S> {
    input: &'a Input<'a>,
    filter: Rc<RefCell<SampleFilter<'a, S>>>,
    needs: Needs,
    options: SampleOptions,
    /// The kinds of problem to leave out, if `e` asks for the others.
    hidden_problems: Option<Vec<ProblemKind>>,
    skips: bool,
    /// Whether the capture's own records are merged by time into these samples.
    merges_records: bool,
    /// Whether `L` adds branches to the capture's own samples.
    adds_branches: bool,
    /// Whether `G` adds callers to them.
    adds_callers: bool,
    calls: Option<CallChains<'a>>,
    sources: Vec<SourceState>,
}

#[derive(Default)]
struct SourceState {
    reader: StepReader,
    state: SampleState,
}

#[derive(Default)]
struct StepReader {
    tracker: Tracker,
    /// The step of the current batch at which a skip in progress ends.
    skip_to: Option<usize>,
    /// The first step of the current batch at which another skip may start.
    next_skip: usize,
}

impl<'a, S: SampleSink> FlowSampler<'a, S> {
    /// `None` if the plan wants nothing of this trace's flow.
    pub fn new(
        plan: &SamplePlan<'a>,
        trace: usize,
        merges_records: bool,
        filter: &Rc<RefCell<SampleFilter<'a, S>>>,
    ) -> Option<Self> {
        let SamplePlan { input, itrace, .. } = plan;
        let open = &input.traces[trace];
        let find = |is: fn(&SampleKind) -> bool| {
            plan.events.iter().position(|event| event.trace == trace && is(&event.kind))
        };
        let instructions = find(|kind| matches!(kind, SampleKind::Instructions));
        let branches = find(|kind| matches!(kind, SampleKind::Branches));
        let adds_history = plan.history_trace() == Some(trace);
        let wanted = instructions.or(branches).is_some() || adds_history || itrace.has('e');
        if !(open.has_flow() && wanted) {
            return None;
        }
        let event = instructions.map(|index| &plan.events[index]);
        let adds_branches = adds_history && itrace.has('L');
        let has_branch_stack = event.is_some_and(|event| event.has_branch_stack);
        let options = SampleOptions {
            instructions,
            branches,
            branch_flags: plan.wanted_branches(),
            period: event.map_or(u64::MAX, |event| event.period),
            history: if has_branch_stack || adds_branches { itrace.branch_stack } else { 0 },
            has_branch_stack,
            has_call_chain: event.is_some_and(|event| event.has_call_chain),
            depth: branches.is_some() && plan.wants_depth,
            only_calls: branches.is_some() && plan.only_calls,
        };
        let adds_callers = adds_history && itrace.has('G');
        let follows_calls =
            options.has_call_chain || options.depth || options.only_calls || adds_callers;
        let hidden = itrace.hidden_errors.chars().filter_map(|flag| match flag {
            'o' => Some(ProblemKind::OVERFLOW),
            'l' => Some(ProblemKind::UNSYNCHRONISED),
            _ => None,
        });
        // Stacks follow a thread from CPU to CPU, so they need time order even if only chunks have
        // times.
        let order = if plan.is_timed(open) || follows_calls && !itrace.has('Z') {
            Order::ByTime
        } else {
            Order::BySource
        };
        Some(Self {
            input,
            filter: Rc::clone(filter),
            needs: Needs {
                time: true,
                history: follows_calls,
                ..Needs::new(trace, Stream::Flow, order)
            },
            hidden_problems: itrace.has('e').then(|| hidden.collect()),
            skips: options.period >= MIN_SKIP_PERIOD && branches.is_none() && !adds_history,
            merges_records,
            adds_branches,
            adds_callers,
            calls: follows_calls.then(|| CallChains::new(input, trace, itrace.call_chain)),
            options,
            sources: open.schema.sources.iter().map(|_| SourceState::default()).collect(),
        })
    }

    pub fn finish(mut self) {
        let shared = Rc::clone(&self.filter);
        let filter = &mut *shared.borrow_mut();
        for source in 0..self.sources.len() {
            let last = self.sources[source].state.last;
            let now = last.map_or_else(Moment::default, |(_, moment)| moment);
            let (reader, mut sampler) = self.sampler(filter, source, now, &[]);
            reader.tracker.finish(&mut sampler);
        }
        self.pass_recorded(filter, NO_TIME);
    }

    #[inline]
    fn sampler<'w>(
        &'w mut self,
        filter: &'w mut SampleFilter<'a, S>,
        source: usize,
        now: Moment,
        steps: &'w [Step],
    ) -> (&'w mut StepReader, ItemSampler<'w, 'a, S>) {
        let SourceState { reader, state } = &mut self.sources[source];
        let (input, options, calls) = (self.input, &self.options, self.calls.as_mut());
        // Only instructions inside `--time` count, since a decoder may leave out any of the others.
        let counts = options.instructions.is_some() && input.selection.admits_time(now.time);
        (
            reader,
            ItemSampler {
                input,
                options,
                state,
                filter,
                calls,
                source,
                now,
                steps,
                done: 0,
                counts,
            },
        )
    }

    #[inline]
    fn pass_recorded(&mut self, filter: &mut SampleFilter<'a, S>, time: u64) {
        while let Some(record) = self.merges_records.then(|| filter.due(time)).flatten() {
            let source = record.is_sample().then(|| self.source_of(&record)).flatten();
            let stack =
                source.filter(|_| self.adds_branches).map(|it| self.take_history(it, &record));
            let calls = self.calls.as_mut().filter(|_| self.adds_callers);
            let callers = calls.zip(source).map(|(calls, source)| calls.callers(source, record.ip));
            filter.recorded(&record, &stack.unwrap_or_default(), callers.unwrap_or_default());
        }
    }

    /// The source that last ran the thread of one of the capture's own samples.
    fn source_of(&self, sample: &CaptureRecord<'_>) -> Option<usize> {
        let machine = &self.input.machine;
        let sampled = machine.context(sample.ip.context)?;
        let last_ran = |(index, source): (usize, &SourceState)| {
            let (_, moment) = source.state.last?;
            let traced = machine.context(moment.context).filter(|it| it.tid == sampled.tid)?;
            (traced.cpu == sampled.cpu || sampled.cpu == NO_ID).then_some((moment.time, index))
        };
        Some(self.sources.iter().enumerate().filter_map(last_ran).max()?.1)
    }

    /// Takes the branches that led to a sample, so that no later sample repeats them.
    fn take_history(&mut self, source: usize, sample: &CaptureRecord<'_>) -> Vec<BranchRecord> {
        let runs_as = |place: ContextAddress, mode| {
            self.input.machine.context(place.context).is_some_and(|context| context.mode == mode)
        };
        // The trace may have run on into the interrupt that took the sample.
        let is_later =
            |it: &BranchRecord| runs_as(sample.ip, Mode::USER) && runs_as(it.to, Mode::KERNEL);
        self.sources[source].state.history.drain(..).skip_while(is_later).collect()
    }

    #[inline]
    fn take(
        &mut self,
        filter: &mut SampleFilter<'a, S>,
        batch: &Batch,
        index: usize,
        skip_index: &SkipIndex,
    ) {
        let item = &batch.flow.items[index];
        let (input, now, mut steps) = (self.input, Moment::from(item), &[][..]);
        match &item.kind {
            ItemKind::Steps(range) => {
                steps = batch.flow.steps(range);
                let skip_index = self.skips.then_some(skip_index);
                let (reader, mut sampler) = self.sampler(filter, batch.source, now, steps);
                reader.read(&mut sampler, &batch.flow, range, skip_index);
            }
            ItemKind::Event(event) => {
                let (reader, mut sampler) = self.sampler(filter, batch.source, now, &[]);
                reader.tracker.event(input, event, now, &mut sampler);
            }
            ItemKind::Problem(problem) => {
                if item.selected
                    && self
                        .hidden_problems
                        .as_ref()
                        .is_some_and(|hidden| !hidden.contains(&problem.kind))
                {
                    filter.passed_any = true;
                    filter.sink.error(problem, now);
                }
            }
        }
        if let Some(calls) = &mut self.calls {
            calls.finish_item(batch, index, steps);
        }
    }
}

impl StepReader {
    /// Reads the steps of an item. With an index, it reads only those that lead up to a sample.
    #[inline]
    fn read<S: SampleSink>(
        &mut self,
        sampler: &mut ItemSampler<'_, '_, S>,
        flow: &Flow,
        steps: &Range<usize>,
        skip_index: Option<&SkipIndex>,
    ) {
        let (input, now, mut at) = (sampler.input, sampler.now, steps.start);
        while at < steps.end {
            match self.skip_to {
                Some(step) if step >= steps.end => return,
                Some(step) => (at, self.skip_to, sampler.done) = (step, None, step - steps.start),
                None => {
                    self.tracker.enter(input, sampler.steps[sampler.done], now, sampler);
                    sampler.note_thread();
                    if let Some(skip_index) = skip_index.filter(|_| at >= self.next_skip) {
                        let skip = skip_index.skip(
                            input,
                            flow,
                            at,
                            sampler.until_sample(),
                            sampler.options.history,
                        );
                        sampler.pass_over(skip.instructions);
                        (self.skip_to, self.next_skip) = (Some(skip.to), skip.next_skip);
                        continue;
                    }
                }
            }
            let stop = if skip_index.is_some() { steps.end.min(self.next_skip) } else { steps.end };
            self.tracker.run(input, flow.steps(&(at..stop)), now, sampler);
            at = stop;
        }
    }
}

impl<'a, S: SampleSink> Analysis<'a> for FlowSampler<'a, S> {
    type Worker = SkipIndexer<'a>;

    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn worker(&self) -> SkipIndexer<'a> {
        SkipIndexer::new(self.input, self.skips)
    }

    fn in_order(
        &mut self,
        batch: &Batch,
        items: Range<usize>,
        skip_index: &SkipIndex,
    ) -> Result<()> {
        let shared = Rc::clone(&self.filter);
        let filter = &mut *shared.borrow_mut();
        if items.start == 0 {
            self.sources[batch.source].reader.next_skip = 0;
        }
        for index in items {
            self.pass_recorded(filter, batch.flow.items[index].time);
            self.take(filter, batch, index, skip_index);
        }
        filter.sink.status()
    }
}

//! Synthesises samples from a trace's instruction flow.
//!
//! Each thread samples and renders whole portions of the flow, from the state that was joined to the
//! start of each batch. Only if a sample depends on much earlier flow does one thread make them all.

use std::cell::RefCell;
use std::mem::replace;
use std::ops::Range;
use std::rc::Rc;

use hwtrace_capture::Result;
use hwtrace_engine::{
    Analysis, Batch, Input, Needs, Order, Portion, RenderBuffer, Rendered, Stream, Worker,
};
use hwtrace_plugin_api::{Mode, NO_ID, NO_TIME, ProblemKind};

use super::call_chains::CallChains;
use super::filter::SampleFilter;
use super::item_sampler::SampleOptions;
use super::period_index::PeriodIndex;
use super::rendering::SampleRenderer;
use super::source_reader::{SourceReader, SourceState};
use super::tails::TailFinder;
use super::{
    BranchRecord, CaptureRecord, ContextAddress, Render, SampleKind, SamplePlan, SampleSink,
};
use crate::flow::Transfer;
use crate::stacks::Stacks;

/// Below this period it is quicker to read every step than to look for the sampled ones.
const MIN_SKIP_PERIOD: u64 = 64;

pub(super) struct FlowSampler<'a, S> {
    input: &'a Input<'a>,
    filter: Rc<RefCell<SampleFilter<'a, S>>>,
    needs: Needs,
    /// Whether the capture's own records are merged by time into these samples.
    merges_records: bool,
    /// Whether `L` adds branches to the capture's own samples.
    adds_branches: bool,
    /// Whether `G` adds callers to them.
    adds_callers: bool,
    reader: SourceReader<'a>,
    calls: Option<CallChains<'a>>,
    sources: Vec<SourceState>,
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
        let instrumentation = find(|kind| matches!(kind, SampleKind::Instrumentation));
        let adds_history = plan.history_trace() == Some(trace);
        let wanted = instructions.or(branches).or(instrumentation).is_some()
            || adds_history
            || itrace.has('e');
        if !(open.has_flow() && wanted) {
            return None;
        }
        let event = instructions.map(|index| &plan.events[index]);
        let adds_branches = adds_history && itrace.has('L');
        let has_branch_stack = event.is_some_and(|event| event.has_branch_stack);
        let hidden = itrace.hidden_errors.chars().filter_map(|flag| match flag {
            'o' => Some(ProblemKind::OVERFLOW),
            'l' => Some(ProblemKind::UNSYNCHRONISED),
            _ => None,
        });
        let period = event.map_or(u64::MAX, |event| event.period);
        let only_graph = !plan.graph_functions.is_empty();
        let options = SampleOptions {
            instructions,
            branches,
            instrumentation,
            branch_flags: plan.wanted_branches(),
            period,
            history: if has_branch_stack || adds_branches { itrace.branch_stack } else { 0 },
            has_branch_stack,
            has_call_chain: event.is_some_and(|event| event.has_call_chain),
            depth: branches.is_some() && (plan.wants_depth || only_graph),
            only_graph,
            only_calls: branches.is_some() && plan.only_calls,
            takes_every_branch: !(itrace.has_any("cr")
                || adds_branches
                || input.selection.filters_code()),
            skips: period >= MIN_SKIP_PERIOD
                && branches.or(instrumentation).is_none()
                && !adds_history,
            hidden_problems: itrace.has('e').then(|| hidden.collect()),
        };
        let adds_callers = adds_history && itrace.has('G');
        let follows_calls = options.has_call_chain
            || options.depth
            || options.only_calls
            || adds_callers
            || only_graph;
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
                shares_blocks: !follows_calls || Stacks::needs(trace).shares_blocks,
                renders: !follows_calls && !adds_history && filter.borrow().can_render(),
                ..Needs::new(trace, Stream::Flow, order)
            },
            merges_records,
            adds_branches,
            adds_callers,
            calls: follows_calls
                .then(|| CallChains::new(input, trace, itrace.call_chain, &plan.graph_functions)),
            reader: SourceReader::new(input, options),
            sources: open.schema.sources.iter().map(|_| SourceState::default()).collect(),
        })
    }

    pub fn finish(mut self) {
        let shared = Rc::clone(&self.filter);
        let filter = &mut *shared.borrow_mut();
        for (source, state) in self.sources.iter_mut().enumerate() {
            self.reader.finish(state, source, &mut (&mut *filter, self.calls.as_mut()));
        }
        self.pass_recorded(filter, NO_TIME);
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
            let (_, moment) = source.samples.last?;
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
        self.sources[source].samples.history.drain(..).skip_while(is_later).collect()
    }
}

impl<'a, S: SampleSink + 'a> Analysis<'a> for FlowSampler<'a, S> {
    type Worker = FlowRenderer<'a, S::Renderer>;

    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn worker(&self) -> Self::Worker {
        let renderer = || SampleRenderer::new(&self.filter.borrow(), self.merges_records);
        let renderer = self.needs.renders.then(renderer).flatten();
        let options = &self.reader.options;
        // A period, a graph function and added history each depend on flow that gives no kept sample.
        let needs_all = options.skips || options.counts_instructions() || options.only_graph;
        let needs_all = needs_all || self.adds_branches || self.adds_callers;
        let tails = TailFinder::new(&self.filter.borrow()).filter(|_| !needs_all);
        FlowRenderer { reader: self.reader.clone(), renderer, tails }
    }

    fn join(&mut self, batch: &Batch, seams: &mut FlowSeams) {
        if !self.needs.renders {
            return;
        }
        let (reader, state) = (&mut self.reader, &mut self.sources[batch.source]);
        seams.at_first_run = state.samples.since_sample;
        if reader.options.has_branch_stack {
            state.tracker.clone().across(&mut reader.placer, &batch.flow, &mut |it: &Transfer| {
                seams.at_first_run *= u64::from(!it.ends_trace);
            });
        }
        let end = seams.end.take().unwrap_or_else(|| {
            let mut end = state.clone();
            reader.leave(&mut end, batch);
            end
        });
        seams.start = replace(state, end);
        seams.set_phase(state, batch.flow.len(), reader.options.period);
    }

    fn in_order(&mut self, batch: &Batch, items: Range<usize>, seams: &FlowSeams) -> Result<()> {
        let shared = Rc::clone(&self.filter);
        let filter = &mut *shared.borrow_mut();
        for item in items.clone() {
            self.pass_recorded(filter, batch.flow.time(item));
            let output = &mut (&mut *filter, self.calls.as_mut());
            let state = &mut self.sources[batch.source];
            match seams.needless.get(item) {
                Some(steps) => self.reader.take_but(state, batch, (item, steps.clone()), output),
                None => self.reader.take(state, (batch, &seams.index), item, output),
            }
            self.calls.iter_mut().for_each(|calls| calls.finish_item(batch, item));
        }
        if items.end == batch.flow.len() {
            self.reader.leave(&mut self.sources[batch.source], batch);
        }
        filter.sink.status()
    }

    fn write(&mut self, part: &Rendered) -> Result<()> {
        self.filter.borrow_mut().write(part)
    }
}

/// What lets a thread start to sample at any item of a batch.
#[derive(Default)]
pub(super) struct FlowSeams {
    index: PeriodIndex,
    /// The state after the batch, but for its count of instructions, if no earlier batch bears on it.
    end: Option<SourceState>,
    /// The state before the batch, and how far the period had come when its first run began. These
    /// are known once it is joined.
    start: SourceState,
    at_first_run: u64,
    /// For each item, the steps whose samples the sink would drop again. It may be empty.
    needless: Vec<Range<usize>>,
}

impl FlowSeams {
    /// Gives `state`, which has been moved to the start of `item`, its count of instructions.
    fn set_phase(&self, state: &mut SourceState, item: usize, period: u64) {
        if item > self.index.first_run {
            state.samples.since_sample = self.index.phase(item, self.at_first_run, period);
        }
    }
}

pub(super) struct FlowRenderer<'a, R> {
    reader: SourceReader<'a>,
    /// It is `None` if one thread makes all the samples.
    renderer: Option<SampleRenderer<'a, R>>,
    tails: Option<TailFinder<'a>>,
}

impl<R: Render> Worker for FlowRenderer<'_, R> {
    type Prepared = FlowSeams;

    fn process(&mut self, batch: &Batch) -> FlowSeams {
        let (SourceReader { placer, options, sizes, .. }, mut seams) =
            (&mut self.reader, FlowSeams::default());
        if options.skips || self.renderer.is_some() {
            let sizes = options.counts_instructions().then_some(sizes);
            seams.index = PeriodIndex::new(placer, &batch.flow, sizes, options.has_branch_stack);
        }
        if self.renderer.is_some() {
            let mut end = SourceState::default();
            seams.end = self.reader.leave(&mut end, batch).then_some(end);
        }
        if let Some(tails) = &mut self.tails {
            seams.needless = tails.needless_steps(&mut self.reader, batch);
        }
        seams
    }

    fn bytes_of(seams: &FlowSeams) -> usize {
        let history = seams.end.as_ref().map_or(0, |end| end.samples.history.capacity());
        size_of::<FlowSeams>()
            + seams.index.bytes()
            + size_of_val(&*seams.needless)
            + history * size_of::<BranchRecord>()
    }

    fn render(&mut self, portion: &Portion<'_, FlowSeams>, out: &mut RenderBuffer<'_>) {
        let (reader, Some(renderer)) = (&mut self.reader, &mut self.renderer) else { return };
        let mut states = Vec::from_iter(portion.pieces.iter().map(|(batch, items, seams)| {
            let mut state = seams.start.clone();
            reader.seek(&mut state, batch, (items.start, 0));
            seams.set_phase(&mut state, items.start, reader.options.period);
            state
        }));
        let mut output = renderer.start(out);
        for (piece, items) in portion.in_order() {
            let (batch, _, seams) = portion.pieces[piece];
            for item in items {
                output.reach(batch.flow.time(item));
                reader.take(&mut states[piece], (batch, &seams.index), item, &mut output);
            }
        }
    }
}

//! Takes a trace's flow item by item, and decides how much of it to read.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use hwtrace_capture::Result;
use hwtrace_engine::{Analysis, Batch, Flow, Input, ItemKind, Needs, Order, Stream};
use hwtrace_plugin_api::{Mode, NO_ID, NO_TIME, ProblemKind, Step};

use super::calls::Calls;
use super::outlet::Outlet;
use super::skim::{Outline, Outliner};
use super::walk::{Progress, Walk, Wishes};
use super::{BranchRecord, EventKind, Location, Plan, Recorded, Sink};
use crate::flow::{Moment, Tracker};

/// Below this period it is quicker to read every step than to work out which to pass over.
const SKIM_PERIOD: u64 = 512;

pub(super) struct FlowSampler<'a, S> {
    input: &'a Input<'a>,
    outlet: Rc<RefCell<Outlet<'a, S>>>,
    needs: Needs,
    wishes: Wishes,
    /// The kinds of problem to leave out, if `e` asks for the others.
    errors_but: Option<Vec<ProblemKind>>,
    skims: bool,
    /// Whether the capture's own records go among these samples.
    leads: bool,
    /// Whether `L` adds branches to the capture's own samples.
    adds_branches: bool,
    /// Whether `G` adds callers to them.
    adds_callers: bool,
    calls: Option<Calls<'a>>,
    sources: Vec<Source>,
}

#[derive(Default)]
struct Source {
    reading: Reading,
    progress: Progress,
}

#[derive(Default)]
struct Reading {
    tracker: Tracker,
    /// The step of the current batch at which a leap lands.
    landing: Option<usize>,
    /// The step of the current batch from which to leap again.
    horizon: usize,
}

impl<'a, S: Sink> FlowSampler<'a, S> {
    /// `None` if the plan wants nothing of this trace's flow.
    pub fn new(
        plan: &Plan<'a>,
        trace: usize,
        leads: bool,
        outlet: &Rc<RefCell<Outlet<'a, S>>>,
    ) -> Option<Self> {
        let Plan { input, itrace, .. } = plan;
        let open = &input.traces[trace];
        let find = |is: fn(&EventKind) -> bool| {
            plan.events.iter().position(|event| event.trace == trace && is(&event.kind))
        };
        let instructions = find(|kind| matches!(kind, EventKind::Instructions));
        let branches = find(|kind| matches!(kind, EventKind::Branches));
        let adds_history = plan.history_trace() == Some(trace);
        let wanted = instructions.or(branches).is_some() || adds_history || itrace.has('e');
        if !(open.has_flow() && wanted) {
            return None;
        }
        let event = instructions.map(|index| &plan.events[index]);
        let adds_branches = adds_history && itrace.has('L');
        let stacks_branches = event.is_some_and(|event| event.has_branch_stack);
        let wishes = Wishes {
            instructions,
            branches,
            branch_flags: plan.wanted_branches(),
            period: event.map_or(u64::MAX, |event| event.period),
            history: if stacks_branches || adds_branches { itrace.branch_stack } else { 0 },
            stacks_branches,
            chains_calls: event.is_some_and(|event| event.has_call_chain),
            depth: branches.is_some() && plan.wants_depth,
            only_calls: branches.is_some() && plan.only_calls,
        };
        let adds_callers = adds_history && itrace.has('G');
        let follows_calls =
            wishes.chains_calls || wishes.depth || wishes.only_calls || adds_callers;
        let hidden = itrace.hidden_errors.chars().filter_map(|flag| match flag {
            'o' => Some(ProblemKind::OVERFLOW),
            'l' => Some(ProblemKind::UNSYNCHRONISED),
            _ => None,
        });
        // Stacks follow a thread from CPU to CPU, for which even the chunks' times help.
        let order = if plan.is_timed(open) || follows_calls && !itrace.has('Z') {
            Order::ByTime
        } else {
            Order::BySource
        };
        Some(Self {
            input,
            outlet: Rc::clone(outlet),
            needs: Needs {
                time: true,
                history: follows_calls,
                ..Needs::new(trace, Stream::Flow, order)
            },
            errors_but: itrace.has('e').then(|| hidden.collect()),
            skims: wishes.period >= SKIM_PERIOD && branches.is_none() && !adds_history,
            leads,
            adds_branches,
            adds_callers,
            calls: follows_calls.then(|| Calls::new(input, trace, itrace.call_chain)),
            wishes,
            sources: open.schema.sources.iter().map(|_| Source::default()).collect(),
        })
    }

    pub fn finish(mut self) {
        let shared = Rc::clone(&self.outlet);
        let outlet = &mut *shared.borrow_mut();
        for source in 0..self.sources.len() {
            let last = self.sources[source].progress.last;
            let now = last.map_or_else(Moment::default, |(_, moment)| moment);
            let (reading, mut walk) = self.walk(outlet, source, now, &[]);
            reading.tracker.finish(&mut walk);
        }
        self.pass_recorded(outlet, NO_TIME);
    }

    #[inline]
    fn walk<'w>(
        &'w mut self,
        outlet: &'w mut Outlet<'a, S>,
        source: usize,
        now: Moment,
        steps: &'w [Step],
    ) -> (&'w mut Reading, Walk<'w, 'a, S>) {
        let Source { reading, progress } = &mut self.sources[source];
        let (input, wishes, calls) = (self.input, &self.wishes, self.calls.as_mut());
        // Only the user's time window counts, since a decoder may leave out any of the rest.
        let counts = wishes.instructions.is_some() && input.selection.admits_time(now.time);
        (
            reading,
            Walk { input, wishes, progress, outlet, calls, source, now, steps, done: 0, counts },
        )
    }

    #[inline]
    fn pass_recorded(&mut self, outlet: &mut Outlet<'a, S>, time: u64) {
        while let Some(record) = self.leads.then(|| outlet.due(time)).flatten() {
            let source = record.is_sample().then(|| self.source_of(&record)).flatten();
            let stack =
                source.filter(|_| self.adds_branches).map(|it| self.take_history(it, &record));
            let calls = self.calls.as_mut().filter(|_| self.adds_callers);
            let callers = calls.zip(source).map(|(calls, source)| calls.callers(source, record.ip));
            outlet.recorded(&record, &stack.unwrap_or_default(), callers.unwrap_or_default());
        }
    }

    /// The source that last ran the thread of one of the capture's own samples.
    fn source_of(&self, sample: &Recorded<'_>) -> Option<usize> {
        let machine = &self.input.machine;
        let sampled = machine.context(sample.ip.context)?;
        let likeness = |(index, source): (usize, &Source)| {
            let (_, moment) = source.progress.last?;
            let traced = machine.context(moment.context).filter(|it| it.tid == sampled.tid)?;
            (traced.cpu == sampled.cpu || sampled.cpu == NO_ID).then_some((moment.time, index))
        };
        Some(self.sources.iter().enumerate().filter_map(likeness).max()?.1)
    }

    /// The branches that led to a sample. No later sample gets them again.
    fn take_history(&mut self, source: usize, sample: &Recorded<'_>) -> Vec<BranchRecord> {
        let runs_as = |place: Location, mode| {
            self.input.machine.context(place.context).is_some_and(|context| context.mode == mode)
        };
        // The trace may have run on into the interrupt that took the sample.
        let is_later =
            |it: &BranchRecord| runs_as(sample.ip, Mode::USER) && runs_as(it.to, Mode::KERNEL);
        self.sources[source].progress.history.drain(..).skip_while(is_later).collect()
    }

    #[inline]
    fn take(&mut self, outlet: &mut Outlet<'a, S>, batch: &Batch, index: usize, outline: &Outline) {
        let item = &batch.flow.items[index];
        let (input, now, mut steps) = (self.input, Moment::from(item), &[][..]);
        match &item.kind {
            ItemKind::Steps(range) => {
                steps = batch.flow.steps(range);
                let outline = self.skims.then_some(outline);
                let (reading, mut walk) = self.walk(outlet, batch.source, now, steps);
                reading.read(&mut walk, &batch.flow, range, outline);
            }
            ItemKind::Event(event) => {
                let (reading, mut walk) = self.walk(outlet, batch.source, now, &[]);
                reading.tracker.event(input, event, now, &mut walk);
            }
            ItemKind::Problem(problem) => {
                if item.selected
                    && self.errors_but.as_ref().is_some_and(|but| !but.contains(&problem.kind))
                {
                    outlet.passed_any = true;
                    outlet.sink.error(problem, now);
                }
            }
        }
        if let Some(calls) = &mut self.calls {
            calls.finish_item(batch, index, steps);
        }
    }
}

impl Reading {
    /// Reads the steps of an item; with an outline, only those that lead up to a sample.
    #[inline]
    fn read<S: Sink>(
        &mut self,
        walk: &mut Walk<'_, '_, S>,
        flow: &Flow,
        steps: &Range<usize>,
        outline: Option<&Outline>,
    ) {
        let (input, now, mut at) = (walk.input, walk.now, steps.start);
        while at < steps.end {
            match self.landing {
                Some(step) if step >= steps.end => return,
                Some(step) => (at, self.landing, walk.done) = (step, None, step - steps.start),
                None => {
                    self.tracker.enter(input, walk.steps[walk.done], now, walk);
                    walk.note_thread();
                    if let Some(outline) = outline.filter(|_| at >= self.horizon) {
                        let leap =
                            outline.leap(input, flow, at, walk.due_in(), walk.wishes.history);
                        walk.pass_over(leap.instructions);
                        (self.landing, self.horizon) = (Some(leap.to), leap.horizon);
                        continue;
                    }
                }
            }
            let stop = if outline.is_some() { steps.end.min(self.horizon) } else { steps.end };
            self.tracker.run(input, flow.steps(&(at..stop)), now, walk);
            at = stop;
        }
    }
}

impl<'a, S: Sink> Analysis<'a> for FlowSampler<'a, S> {
    type Worker = Outliner<'a>;

    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn worker(&self) -> Outliner<'a> {
        Outliner::new(self.input, self.skims)
    }

    fn in_order(&mut self, batch: &Batch, items: Range<usize>, outline: &Outline) -> Result<()> {
        let shared = Rc::clone(&self.outlet);
        let outlet = &mut *shared.borrow_mut();
        if items.start == 0 {
            self.sources[batch.source].reading.horizon = 0;
        }
        for index in items {
            self.pass_recorded(outlet, batch.flow.items[index].time);
            self.take(outlet, batch, index, outline);
        }
        outlet.sink.status()
    }
}

//! Instruction and branch samples, from the blocks and transfers of one source.

use std::collections::VecDeque;

use hwtrace_engine::{Input, Moment, Problem};
use hwtrace_plugin_api::{Block, ContextId, Isa, NO_ADDRESS, ProblemKind, Step};

use super::call_chains::CallChains;
use super::filter::{self, SampleFilter};
use super::{BranchRecord, ContextAddress, SampleSink, TraceSample};
use crate::flow::{BlockPlacer, BranchFlags, Tracker, Transfer, TransferKind, Visitor};

/// Which samples to make from a trace's flow, and what they carry.
#[derive(Clone)]
pub(super) struct SampleOptions {
    /// The index of each of these three events in the plan, if it has that event.
    pub instructions: Option<usize>,
    pub branches: Option<usize>,
    pub instrumentation: Option<usize>,
    /// A branch is sampled only if it has one of these flags.
    pub branch_flags: Option<BranchFlags>,
    pub period: u64,
    /// How many branches to remember.
    pub history: usize,
    /// Whether instruction samples carry those branches.
    pub has_branch_stack: bool,
    pub has_call_chain: bool,
    /// Whether branch samples carry their depth.
    pub depth: bool,
    /// Whether samples are made only in calls of the plan's graph functions.
    pub only_graph: bool,
    /// Whether a start or an end of the trace is a sample only if it enters a function.
    pub only_calls: bool,
    /// Whether each branch is a sample, in whatever code, and no later sample needs it.
    pub takes_every_branch: bool,
    /// Whether samples are so far apart that most steps can go unread.
    pub skips: bool,
    /// The kinds of problem to leave out, if `e` asks for the others.
    pub hidden_problems: Option<Vec<ProblemKind>>,
}

impl SampleOptions {
    /// Whether it matters how many instructions ran before a step.
    pub fn counts_instructions(&self) -> bool {
        self.instructions.is_some() && self.period > 1
    }

    /// Whether a sampler must hear of each block, and not only of the branches.
    #[inline]
    pub fn sees_blocks(&self) -> bool {
        self.instructions.is_some() || self.depth || self.only_calls
    }

    pub fn shows(&self, problem: ProblemKind) -> bool {
        self.hidden_problems.as_ref().is_some_and(|hidden| !hidden.contains(&problem))
    }
}

/// What one source carries over from item to item.
#[derive(Clone, Default)]
pub(super) struct SampleState {
    /// The running thread's branches since the last gap, newest first.
    pub history: VecDeque<BranchRecord>,
    pub last: Option<(Step, Moment)>,
    pub since_sample: u64,
    /// The flags of the last branch, which perf also gives to the instructions that follow it.
    flags: BranchFlags,
    context: ContextId,
}

/// Where a sampler puts what it finds.
pub(super) trait SampleOutput<'a> {
    /// Takes a sample whose time and context pass the filters.
    fn sample(&mut self, sample: &TraceSample<'_>);
    fn error(&mut self, problem: &Problem, moment: Moment);

    /// As [`sample`](Self::sample), and adds the callers at the end of `steps`.
    fn sample_with_callers(&mut self, sample: &TraceSample<'_>, _steps: &[Step], _now: Moment) {
        self.sample(sample);
    }

    /// See [`Render::repeat_branches`](super::Render::repeat_branches).
    #[inline]
    fn repeat_branches(
        &mut self,
        _like: &TraceSample<'_>,
        sites: &mut impl Iterator<Item = (Step, Step)>,
    ) -> Option<(Step, Step)> {
        sites.next()
    }

    /// The call stacks, which only a thread that sees all the flow can follow.
    fn calls(&mut self) -> Option<&mut CallChains<'a>> {
        None
    }
}

/// For flow that is read only to learn a sampler's state.
impl SampleOutput<'_> for () {
    fn sample(&mut self, _: &TraceSample<'_>) {}
    fn error(&mut self, _: &Problem, _: Moment) {}
}

/// For the one thread that makes all the samples.
impl<'a, S: SampleSink> SampleOutput<'a>
    for (&mut SampleFilter<'a, S>, Option<&mut CallChains<'a>>)
{
    #[inline]
    fn sample(&mut self, sample: &TraceSample<'_>) {
        self.0.sample(sample);
    }

    fn error(&mut self, problem: &Problem, moment: Moment) {
        self.0.error(problem, moment);
    }

    fn sample_with_callers(&mut self, sample: &TraceSample<'_>, steps: &[Step], now: Moment) {
        let callers = self.1.as_mut().map(|calls| {
            calls.catch_up(sample.source, steps, now);
            calls.callers(sample.source, sample.ip)
        });
        self.0.sample(&TraceSample { callers: callers.unwrap_or_default(), ..*sample });
    }

    fn calls(&mut self) -> Option<&mut CallChains<'a>> {
        self.1.as_deref_mut()
    }
}

/// Makes the samples of one item.
pub(super) struct ItemSampler<'w, 'a, O> {
    pub input: &'a Input<'a>,
    pub options: &'w SampleOptions,
    pub state: &'w mut SampleState,
    pub output: &'w mut O,
    pub source: usize,
    pub now: Moment,
    /// The item's steps, and how many of them have run.
    pub steps: &'w [Step],
    pub done: usize,
    /// Whether the item's instructions count towards a period.
    pub counts: bool,
}

impl<'a, O: SampleOutput<'a>> ItemSampler<'_, 'a, O> {
    /// Clears the branch history if the thread has changed.
    #[inline]
    pub fn note_thread(&mut self) {
        let old = std::mem::replace(&mut self.state.context, self.now.context);
        let thread = |context| self.input.machine.context(context).map(|context| context.tid);
        if old != self.now.context && thread(old) != thread(self.now.context) {
            self.state.history.clear();
        }
    }

    /// Visits the steps of a run at some `places`, which must include all that can give a sample.
    #[inline(always)]
    pub fn visit(
        &mut self,
        placer: &mut BlockPlacer<'_>,
        steps: &[Step],
        mut places: impl Iterator<Item = usize>,
    ) {
        let (first, now, mut next) = (self.done, self.now, 0);
        // An instruction's sample has the flags of the step before it. So that step is visited too, and
        // so is the last, for the sake of the next run.
        let (lead, last) = (usize::from(self.options.instructions.is_some()), steps.len() - 1);
        while next <= last {
            let picked = places.next().unwrap_or(last);
            for place in picked.saturating_sub(lead).max(next)..picked + 1 {
                self.done = first + place;
                self.ran(steps[place], &placer.place(steps[place], now.context), now);
                if place < last {
                    Tracker::between(placer, (steps[place], steps[place + 1]), (now, now), self);
                }
            }
            next = picked + 1;
        }
    }

    /// Whether code that ran at `moment` passes the filters, for a sample that gets the current
    /// time.
    #[inline]
    fn admits(&self, moment: Moment) -> bool {
        match moment.time == self.now.time {
            true => moment.selected,
            false if self.input.selection.spans.is_some() && !moment.selected => false,
            false => filter::admits(self.input, self.now.time, moment.context),
        }
    }

    /// Samples the instruction at `offset` in a step's block, which ran at the addresses of `block`.
    #[inline]
    fn sample_instruction(
        &mut self,
        (step, block): (Step, &Block),
        offset: u64,
        moment: Moment,
        period: u64,
    ) {
        let Some(event) = self.options.instructions.filter(|_| self.admits(moment)) else { return };
        if self.options.only_graph && !self.is_in_graph() {
            return;
        }
        let SampleState { history, flags, .. } = self.state;
        let ip = ContextAddress { context: moment.context, address: block.start + offset };
        let sample = TraceSample {
            event,
            source: self.source,
            time: self.now.time,
            period,
            ip,
            site: u32::try_from(offset).ok().map(|offset| (step.block(), offset)),
            isa: block.isa,
            flags: *flags,
            branch_stack: if self.options.has_branch_stack {
                history.make_contiguous()
            } else {
                &[]
            },
            ..TraceSample::default()
        };
        match self.options.has_call_chain {
            true => self.output.sample_with_callers(&sample, &self.steps[..self.done], self.now),
            false => self.output.sample(&sample),
        }
    }

    fn is_in_graph(&mut self) -> bool {
        self.output.calls().is_some_and(|calls| {
            calls.catch_up(self.source, &self.steps[..self.done], self.now);
            calls.is_in_graph(self.source)
        })
    }

    /// Samples the instructions of a block in which a period ends.
    fn sample_block(&mut self, step: Step, block: &Block, moment: Moment) {
        let (period, shared) = (self.options.period, &self.input.blocks[step]);
        let mut wait = period - self.state.since_sample;
        let mut addresses = self.input.machine.instruction_addresses(shared);
        while let Some(address) = addresses.nth(wait as usize - 1) {
            self.sample_instruction((step, block), address - shared.start, moment, period);
            wait = period;
        }
    }

    /// As in perf, a gap ends the period early, so that short stretches of trace keep their branches.
    fn sample_last_instruction(&mut self) {
        let period = std::mem::take(&mut self.state.since_sample);
        if let Some((step, moment)) = self.state.last.filter(|_| period > 0) {
            let block = &self.input.blocks[step];
            let block = block.moved_by(self.input.machine.slide(moment.context, block.region));
            self.sample_instruction(
                (step, &block),
                block.last_address() - block.start,
                moment,
                period,
            );
        }
    }

    /// Samples a `value` that the program wrote into the trace, at the last instruction that ran.
    #[cold]
    pub fn sample_instrumentation(&mut self, value: u64) {
        let Some(event) = self.options.instrumentation.filter(|_| self.now.selected) else {
            return;
        };
        let (context, machine) = (self.now.context, &self.input.machine);
        let last = self.state.last.filter(|(_, moment)| moment.context == context);
        let block = last.map(|(step, _)| &self.input.blocks[step]);
        let address =
            block.map_or(0, |it| it.last_address().wrapping_add(machine.slide(context, it.region)));
        self.output.sample(&TraceSample {
            event,
            source: self.source,
            time: self.now.time,
            period: 1,
            ip: ContextAddress { context, address },
            isa: block.map_or(Isa::OTHER, |block| block.isa),
            addr: ContextAddress { context, address: value },
            ..TraceSample::default()
        });
    }

    /// How many calls are open in the function that a transfer enters or leaves.
    fn depth(&mut self, transfer: &Transfer, flags: BranchFlags) -> usize {
        let Some(calls) = self.output.calls() else { return 0 };
        let enters = flags.intersects(BranchFlags::CALL | BranchFlags::TRACE_BEGIN);
        let has_entered = enters && transfer.entered.is_some();
        calls.catch_up(self.source, &self.steps[..self.done + usize::from(has_entered)], self.now);
        calls.depth(self.source) + usize::from(flags.intersects(BranchFlags::CALL) && !has_entered)
    }

    /// Whether a transfer ends or starts the trace without entering a function.
    fn is_gap_without_call(&mut self, transfer: &Transfer) -> bool {
        if transfer.kind != TransferKind::TraceStart {
            return transfer.ends_trace && transfer.kind != TransferKind::Call;
        }
        let steps = &self.steps[..self.done + usize::from(transfer.entered.is_some())];
        !self.output.calls().is_some_and(|calls| calls.opens_frame(self.source, steps, self.now))
    }

    /// Whether a return from an exception lands just after a system call.
    #[cold]
    fn ends_system_call(&self, transfer: &Transfer) -> bool {
        let block = transfer.entered.map(|step| &self.input.blocks[step]);
        block.is_some_and(|block| self.input.machine.follows_system_call(block))
    }
}

impl<'a, O: SampleOutput<'a>> Visitor for ItemSampler<'_, 'a, O> {
    #[inline]
    fn sees_blocks(&self) -> bool {
        self.options.sees_blocks()
    }

    #[inline(always)]
    fn take_pairs(
        &mut self,
        pairs: &mut impl Iterator<Item = (Step, Step)>,
    ) -> Option<(Step, Step)> {
        let Some(event) = self.options.branches.filter(|_| self.options.takes_every_branch) else {
            return pairs.next();
        };
        let Moment { time, context, selected: true } = self.now else { return None };
        let (source, ip) = (self.source, ContextAddress { context, address: 0 });
        let like = TraceSample { event, source, time, period: 1, ip, ..TraceSample::default() };
        self.output.repeat_branches(&like, pairs)
    }

    #[inline(always)]
    fn ran(&mut self, step: Step, block: &Block, moment: Moment) {
        self.done += 1;
        if self.counts {
            let size = u64::from(block.instructions);
            let until_sample = self.options.period - self.state.since_sample;
            self.state.since_sample = match size.checked_sub(until_sample) {
                None => self.state.since_sample + size,
                Some(beyond) => {
                    self.sample_block(step, block, moment);
                    beyond % self.options.period
                }
            };
        }
        if self.options.instructions.is_some() {
            self.state.flags = BranchFlags::of_branch(block);
        }
    }

    #[inline(always)]
    fn transfer(&mut self, transfer: &Transfer) {
        let Transfer { kind, before, after, ends_trace, .. } = *transfer;
        let flags = BranchFlags::of_transfer(transfer, &self.input.blocks);
        let flags = match (kind, transfer.left) {
            (TransferKind::ExceptionReturn, _) if self.ends_system_call(transfer) => {
                BranchFlags::BRANCH | BranchFlags::RETURN | BranchFlags::SYSTEM
            }
            (TransferKind::TraceEnd, Some(step)) => {
                flags | BranchFlags::of_branch(&self.input.blocks[step])
            }
            _ => flags,
        };
        self.state.flags = flags;
        let known = |address| if address == NO_ADDRESS { 0 } else { address };
        let from = ContextAddress { context: before.context, address: known(transfer.from) };
        // Only for Arm's trace does perf leave out where the flow was going when the trace ended.
        let is_arm = || transfer.left.is_none_or(|step| self.input.blocks[step].isa.is_arm());
        let hides_target = ends_trace && !self.options.only_calls && is_arm();
        let to = ContextAddress {
            context: after.context,
            address: if hides_target { 0 } else { known(transfer.to) },
        };
        if ends_trace && self.options.has_branch_stack {
            self.sample_last_instruction();
        }
        if let Some(event) = self.options.branches
            && self.options.branch_flags.is_none_or(|wanted| flags.intersects(wanted))
            && self.admits(before)
            && !(self.options.only_calls && self.is_gap_without_call(transfer))
            && let depth = if self.options.depth { self.depth(transfer, flags) } else { 0 }
            && (!self.options.only_graph || self.is_in_graph())
        {
            let left = transfer.left.map(|step| (step, &self.input.blocks[step]));
            let site = match (left, transfer.entered) {
                (Some((step, block)), Some(entered)) => {
                    TransferKind::of(step, block).map(|_| (step.0, entered.0))
                }
                (Some((step, _)), None) if to.address == 0 => Some((step.0, TraceSample::NO_STEP)),
                (None, Some(step)) if from.address == 0 => Some((TraceSample::NO_STEP, step.0)),
                _ => None,
            };
            self.output.sample(&TraceSample {
                event,
                depth,
                source: self.source,
                time: self.now.time,
                period: 1,
                ip: from,
                site,
                isa: left.map_or(Isa::OTHER, |(_, block)| block.isa),
                addr: to,
                flags,
                ..TraceSample::default()
            });
        }
        if self.options.history > 0 && !ends_trace {
            let history = &mut self.state.history;
            if kind == TransferKind::TraceStart {
                history.clear();
            } else {
                history.truncate(self.options.history - 1);
                history.push_front(BranchRecord { from, to, flags: 0 });
            }
        }
    }
}

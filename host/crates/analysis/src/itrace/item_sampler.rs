//! Instruction and branch samples, from the blocks and transfers of one source.

use std::collections::VecDeque;

use hwtrace_engine::Input;
use hwtrace_plugin_api::{Block, ContextId, Isa, NO_ADDRESS, Step};

use super::call_chains::CallChains;
use super::filter::SampleFilter;
use super::{BranchRecord, ContextAddress, SampleSink, TraceSample};
use crate::flow::{BranchFlags, Moment, Transfer, TransferKind, Visitor};

/// Which samples to make from a trace's flow, and what they carry.
pub(super) struct SampleOptions {
    /// The index of each of these two events in the plan, if it has that event.
    pub instructions: Option<usize>,
    pub branches: Option<usize>,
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
    /// Whether a start or an end of the trace is a sample only if it enters a function.
    pub only_calls: bool,
}

/// What one source carries over from item to item.
#[derive(Default)]
pub(super) struct SampleState {
    /// The running thread's branches since the last gap, newest first.
    pub history: VecDeque<BranchRecord>,
    pub last: Option<(Step, Moment)>,
    since_sample: u64,
    /// The flags of the last branch, which perf also gives to the instructions that follow it.
    flags: BranchFlags,
    context: ContextId,
}

/// Makes the samples of one item.
pub(super) struct ItemSampler<'w, 'a, S> {
    pub input: &'a Input<'a>,
    pub options: &'w SampleOptions,
    pub state: &'w mut SampleState,
    pub filter: &'w mut SampleFilter<'a, S>,
    pub calls: Option<&'w mut CallChains<'a>>,
    pub source: usize,
    pub now: Moment,
    /// The item's steps, and how many of them have run.
    pub steps: &'w [Step],
    pub done: usize,
    /// Whether the item's instructions count towards a period.
    pub counts: bool,
}

impl<S: SampleSink> ItemSampler<'_, '_, S> {
    /// How many more instructions run up to and including the next sampled one.
    pub fn until_sample(&self) -> u64 {
        if self.counts { self.options.period - self.state.since_sample } else { u64::MAX }
    }

    /// Counts skipped instructions, none of which may be due for a sample.
    pub fn pass_over(&mut self, instructions: u64) {
        self.state.since_sample += if self.counts { instructions } else { 0 };
    }

    /// Clears the branch history if the thread has changed.
    #[inline]
    pub fn note_thread(&mut self) {
        let old = std::mem::replace(&mut self.state.context, self.now.context);
        let thread = |context| self.input.machine.context(context).map(|context| context.tid);
        if old != self.now.context && thread(old) != thread(self.now.context) {
            self.state.history.clear();
        }
    }

    /// Whether code that ran at `moment` passes the filters, for a sample that gets the current
    /// time.
    #[inline]
    fn admits(&self, moment: Moment) -> bool {
        match moment.time == self.now.time {
            true => moment.selected,
            false => self.filter.admits(self.now.time, moment.context),
        }
    }

    fn sample_instruction(&mut self, block: &Block, address: u64, moment: Moment, period: u64) {
        let Some(event) = self.options.instructions.filter(|_| self.admits(moment)) else { return };
        let SampleState { history, flags, .. } = self.state;
        let ip = ContextAddress { context: moment.context, address };
        let callers =
            self.calls.as_deref_mut().filter(|_| self.options.has_call_chain).map(|calls| {
                calls.catch_up(self.source, &self.steps[..self.done], self.now);
                calls.callers(self.source, ip)
            });
        self.filter.sample(&TraceSample {
            event,
            source: self.source,
            time: self.now.time,
            period,
            ip,
            callers: callers.unwrap_or_default(),
            isa: block.isa,
            flags: *flags,
            branch_stack: if self.options.has_branch_stack {
                history.make_contiguous()
            } else {
                &[]
            },
            ..TraceSample::default()
        });
    }

    /// Samples the instructions of a block in which a period ends.
    fn sample_block(&mut self, block: &Block, moment: Moment) {
        let period = self.options.period;
        let mut wait = self.until_sample();
        let mut addresses = self.input.machine.instruction_addresses(block);
        while let Some(address) = addresses.nth(wait as usize - 1) {
            self.sample_instruction(block, address, moment, period);
            wait = period;
        }
    }

    /// As in perf, a gap ends the period early, so that short stretches of trace keep their branches.
    fn sample_last_instruction(&mut self) {
        let period = std::mem::take(&mut self.state.since_sample);
        if let Some((step, moment)) = self.state.last.filter(|_| period > 0) {
            let block = &self.input.blocks[step];
            self.sample_instruction(block, block.last_address(), moment, period);
        }
    }

    /// How many calls are open in the function that a transfer enters or leaves.
    fn depth(&mut self, transfer: &Transfer, flags: BranchFlags) -> usize {
        let Some(calls) = &mut self.calls else { return 0 };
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
        !self.calls.as_mut().is_some_and(|calls| calls.opens_frame(self.source, steps, self.now))
    }

    /// Whether a return from an exception lands just after a system call.
    #[cold]
    fn ends_system_call(&self, transfer: &Transfer) -> bool {
        let block = transfer.entered.map(|step| &self.input.blocks[step]);
        block.is_some_and(|block| self.input.machine.follows_system_call(block))
    }
}

impl<S: SampleSink> Visitor for ItemSampler<'_, '_, S> {
    #[inline]
    fn ran(&mut self, step: Step, block: &Block, moment: Moment) {
        self.state.last = Some((step, moment));
        self.done += 1;
        if self.counts {
            let (size, until_sample) = (u64::from(block.instructions), self.until_sample());
            self.state.since_sample = match size.checked_sub(until_sample) {
                None => self.state.since_sample + size,
                Some(beyond) => {
                    self.sample_block(block, moment);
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
        let hides_target = ends_trace && !self.options.only_calls;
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
        {
            let depth = if self.options.depth { self.depth(transfer, flags) } else { 0 };
            self.filter.sample(&TraceSample {
                event,
                depth,
                source: self.source,
                time: self.now.time,
                period: 1,
                ip: from,
                isa: transfer.left.map_or(Isa::OTHER, |step| self.input.blocks[step].isa),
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

//! Instruction and branch samples, from the blocks and transfers of one source.

use std::collections::VecDeque;

use hwtrace_engine::Input;
use hwtrace_plugin_api::{Block, ContextId, Isa, NO_ADDRESS, Step};

use super::calls::Calls;
use super::outlet::Outlet;
use super::{BranchRecord, Location, Sample, Sink};
use crate::flow::{BranchFlags, Moment, Transfer, TransferKind, Visitor};

/// What to make of a trace's flow.
pub(super) struct Wishes {
    /// The plan's index for each event that it has.
    pub instructions: Option<usize>,
    pub branches: Option<usize>,
    /// The flags of which a branch needs one.
    pub branch_flags: Option<BranchFlags>,
    pub period: u64,
    /// How many branches to remember.
    pub history: usize,
    /// Whether instruction samples carry them.
    pub stacks_branches: bool,
    pub chains_calls: bool,
    /// Whether branch samples carry their depth.
    pub depth: bool,
    /// Whether a start or an end of the trace is a sample only if it enters a function.
    pub only_calls: bool,
}

/// How far one source has come.
#[derive(Default)]
pub(super) struct Progress {
    /// The running thread's branches since the last gap, newest first.
    pub history: VecDeque<BranchRecord>,
    pub last: Option<(Step, Moment)>,
    since_sample: u64,
    /// Those of the last branch, which perf also gives to the instructions that follow it.
    flags: BranchFlags,
    context: ContextId,
}

/// Visits one item.
pub(super) struct Walk<'w, 'a, S> {
    pub input: &'a Input<'a>,
    pub wishes: &'w Wishes,
    pub progress: &'w mut Progress,
    pub outlet: &'w mut Outlet<'a, S>,
    pub calls: Option<&'w mut Calls<'a>>,
    pub source: usize,
    pub now: Moment,
    /// The item's steps, and how many of them have run.
    pub steps: &'w [Step],
    pub done: usize,
    /// Whether the item's instructions count towards a period.
    pub counts: bool,
}

impl<S: Sink> Walk<'_, '_, S> {
    /// How many instructions will have run at the next sample.
    pub fn due_in(&self) -> u64 {
        if self.counts { self.wishes.period - self.progress.since_sample } else { u64::MAX }
    }

    /// Counts instructions that end before the next sample.
    pub fn pass_over(&mut self, instructions: u64) {
        self.progress.since_sample += if self.counts { instructions } else { 0 };
    }

    /// Forgets the branches of another thread.
    #[inline]
    pub fn note_thread(&mut self) {
        let old = std::mem::replace(&mut self.progress.context, self.now.context);
        let thread = |context| self.input.machine.context(context).map(|context| context.tid);
        if old != self.now.context && thread(old) != thread(self.now.context) {
            self.progress.history.clear();
        }
    }

    /// Whether what ran at `moment` passes the filters, as a sample of the present time.
    #[inline]
    fn admits(&self, moment: Moment) -> bool {
        match moment.time == self.now.time {
            true => moment.selected,
            false => self.outlet.admits(self.now.time, moment.context),
        }
    }

    fn sample_instruction(&mut self, block: &Block, address: u64, moment: Moment, period: u64) {
        let Some(event) = self.wishes.instructions.filter(|_| self.admits(moment)) else { return };
        let Progress { history, flags, .. } = self.progress;
        let ip = Location { context: moment.context, address };
        let callers = self.calls.as_deref_mut().filter(|_| self.wishes.chains_calls).map(|calls| {
            calls.catch_up(self.source, &self.steps[..self.done], self.now);
            calls.callers(self.source, ip)
        });
        self.outlet.sample(&Sample {
            event,
            source: self.source,
            time: self.now.time,
            period,
            ip,
            callers: callers.unwrap_or_default(),
            isa: block.isa,
            flags: *flags,
            branch_stack: if self.wishes.stacks_branches { history.make_contiguous() } else { &[] },
            ..Sample::default()
        });
    }

    /// Samples the instructions of a block in which a period ends.
    fn sample_block(&mut self, block: &Block, moment: Moment) {
        let period = self.wishes.period;
        let mut wait = self.due_in();
        let mut addresses = self.input.machine.instruction_addresses(block);
        while let Some(address) = addresses.nth(wait as usize - 1) {
            self.sample_instruction(block, address, moment, period);
            wait = period;
        }
    }

    /// As in perf, a gap ends the period early, so that short stretches of trace keep their branches.
    fn sample_last_instruction(&mut self) {
        let period = std::mem::take(&mut self.progress.since_sample);
        if let Some((step, moment)) = self.progress.last.filter(|_| period > 0) {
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
    fn is_mere_break(&mut self, transfer: &Transfer) -> bool {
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

impl<S: Sink> Visitor for Walk<'_, '_, S> {
    #[inline]
    fn ran(&mut self, step: Step, block: &Block, moment: Moment) {
        self.progress.last = Some((step, moment));
        self.done += 1;
        if self.counts {
            let (size, due_in) = (u64::from(block.instructions), self.due_in());
            self.progress.since_sample = match size.checked_sub(due_in) {
                None => self.progress.since_sample + size,
                Some(beyond) => {
                    self.sample_block(block, moment);
                    beyond % self.wishes.period
                }
            };
        }
        if self.wishes.instructions.is_some() {
            self.progress.flags = BranchFlags::of_branch(block);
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
        self.progress.flags = flags;
        let known = |address| if address == NO_ADDRESS { 0 } else { address };
        let from = Location { context: before.context, address: known(transfer.from) };
        let hides_target = ends_trace && !self.wishes.only_calls;
        let to = Location {
            context: after.context,
            address: if hides_target { 0 } else { known(transfer.to) },
        };
        if ends_trace && self.wishes.stacks_branches {
            self.sample_last_instruction();
        }
        if let Some(event) = self.wishes.branches
            && self.wishes.branch_flags.is_none_or(|wanted| flags.intersects(wanted))
            && self.admits(before)
            && !(self.wishes.only_calls && self.is_mere_break(transfer))
        {
            let depth = if self.wishes.depth { self.depth(transfer, flags) } else { 0 };
            self.outlet.sample(&Sample {
                event,
                depth,
                source: self.source,
                time: self.now.time,
                period: 1,
                ip: from,
                isa: transfer.left.map_or(Isa::OTHER, |step| self.input.blocks[step].isa),
                addr: to,
                flags,
                ..Sample::default()
            });
        }
        if self.wishes.history > 0 && !ends_trace {
            let history = &mut self.progress.history;
            if kind == TransferKind::TraceStart {
                history.clear();
            } else {
                history.truncate(self.wishes.history - 1);
                history.push_front(BranchRecord { from, to, flags: 0 });
            }
        }
    }
}

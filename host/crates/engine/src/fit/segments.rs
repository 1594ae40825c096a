//! Cuts flow into segments, and judges whether the code fitted each.
//!
//! A segment runs from one address that the trace gave to the next. In between, the decoder has only
//! the code to go by. Wrong code shows as one of the decoder's own signs, or as a return that does
//! not go back to its call.

use std::ops::Range;

use hwtrace_capture::Result;
use hwtrace_plugin_api::{
    BLOCK_INDIRECT, Block, Branch, ContextId, EventKind, NO_ADDRESS, ProblemKind, Step, Unit,
};

use crate::analysis::{Needs, Order, Stream, UnitList};
use crate::batch::{Batch, ItemKind};
use crate::decode::pass;
use crate::input::Input;

/// Deeper calls than this are forgotten, which costs only a check.
const MAX_CALLS: usize = 1024;
/// How many of the steps before a call its return vouches for.
const CALLER_STEPS: usize = 16;
/// A segment is cut here, so that a long loop takes no more memory than this.
const MAX_STEPS: usize = 1 << 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SegmentVerdict {
    /// It led to a branch whose target the trace then gave.
    Fits,
    /// The decoder found that the code at this address, or `NO_ADDRESS`, cannot be what ran.
    Contradicted(u64),
    /// It ended in a return to some other place than its call. A switch of stacks does that too.
    Strayed,
    /// It ran into an address that has no code.
    NoCode(u64),
    /// Trace after it is missing or damaged.
    Lost,
    /// It ended in a way that proves nothing.
    Open,
}

pub(super) struct Segment<'l> {
    pub context: ContextId,
    pub unit: Unit,
    /// Empty if its first block was wrong or missing.
    pub steps: &'l [Step],
    /// If it ends in a return, the last steps before the call. The verdict is about those too.
    pub caller: &'l [Step],
    /// The code after the steps that the decoder walked before it found a contradiction.
    pub unfinished: Range<u64>,
    pub verdict: SegmentVerdict,
    /// Whether a system call that maps code may have come between this segment and the next.
    pub may_map_code: bool,
}

/// Decodes `only` of a trace, and hands each segment to `take`, in order within each source.
pub(super) fn follow<'a>(
    input: &'a Input<'a>,
    trace: usize,
    only: UnitList,
    take: impl FnMut(Segment<'_>),
) -> Result<()> {
    let needs = Needs { only: Some(only), ..Needs::new(trace, Stream::Flow, Order::BySource) };
    let (context, unit, steps, awaits_target, calls, callers, caller) = Default::default();
    let (broke_off_at, exception) = (None, None);
    let mut cutter = Segmenter {
        input,
        take,
        context,
        unit,
        steps,
        awaits_target,
        broke_off_at,
        exception,
        calls,
        callers,
        caller,
    };
    pass::visit(input, needs, |batch| cutter.add(batch))?;
    cutter.end(SegmentVerdict::Open);
    Ok(())
}

struct Segmenter<'a, F> {
    input: &'a Input<'a>,
    take: F,
    context: ContextId,
    unit: Unit,
    steps: Vec<Step>,
    /// The last step, if its branch waits for a target.
    awaits_target: Option<&'a Block>,
    /// Where flow was going, if it broke off. A problem that comes next is about the steps before.
    broke_off_at: Option<u64>,
    /// The exception that came after the steps. A system call hides any other.
    exception: Option<EventKind>,
    /// The return address of each open call, and where its steps start in `callers`.
    calls: Vec<(u64, usize)>,
    callers: Vec<Step>,
    caller: Vec<Step>,
}

impl<F: FnMut(Segment<'_>)> Segmenter<'_, F> {
    fn add(&mut self, batch: &Batch) {
        let (last, next) = (self.unit, batch.unit);
        if next != last && (next.source, next.start) != (last.source, last.end) {
            self.end(SegmentVerdict::Open);
        }
        self.unit = next;
        for item in &batch.flow.items {
            match &item.kind {
                ItemKind::Steps(range) => {
                    if self.broke_off_at.is_some() {
                        self.end(SegmentVerdict::Open);
                    }
                    self.enter(item.context);
                    batch.flow.steps(range).iter().for_each(|&step| self.step(step));
                }
                ItemKind::Event(event) => match event.kind {
                    EventKind::GAP | EventKind::UNTRACED => {
                        self.broke_off_at.get_or_insert(event.address);
                    }
                    EventKind::SYSTEM_CALL | EventKind::INTERRUPT | EventKind::FAULT => {
                        self.enter(item.context);
                        self.broke_off_at.get_or_insert(NO_ADDRESS);
                        if self.exception != Some(EventKind::SYSTEM_CALL) {
                            self.exception = Some(event.kind);
                        }
                    }
                    _ => {}
                },
                ItemKind::Problem(problem) => {
                    self.enter(item.context);
                    self.end(match problem.kind {
                        ProblemKind::WRONG_CODE => SegmentVerdict::Contradicted(problem.address),
                        ProblemKind::NO_CODE => SegmentVerdict::NoCode(problem.address),
                        _ => SegmentVerdict::Lost,
                    });
                }
            }
        }
    }

    fn enter(&mut self, context: ContextId) {
        if context != self.context {
            self.end(SegmentVerdict::Open);
            self.context = context;
        }
    }

    fn step(&mut self, step: Step) {
        let block = &self.input.blocks[step];
        match self.awaits_target.map(|last| last.branch == Branch::RETURN) {
            Some(true) if !self.calls.is_empty() => self.returns_to(block.start),
            Some(_) => self.end(SegmentVerdict::Fits),
            None if self.steps.len() == MAX_STEPS => self.end(SegmentVerdict::Open),
            None => {}
        }
        self.steps.push(step);
        if step.taken() && block.branch == Branch::CALL {
            if self.calls.len() == MAX_CALLS {
                self.forget_calls();
            }
            self.calls.push((block.end, self.callers.len()));
            self.callers.extend(&self.steps[self.steps.len().saturating_sub(CALLER_STEPS)..]);
        }
        self.awaits_target = (step.taken() && block.flags & BLOCK_INDIRECT != 0).then_some(block);
    }

    fn returns_to(&mut self, address: u64) {
        let Some((expected, start)) = self.calls.pop() else { return };
        self.caller.extend(self.callers.drain(start..));
        self.end(if address == expected { SegmentVerdict::Fits } else { SegmentVerdict::Strayed });
    }

    fn forget_calls(&mut self) {
        self.calls.clear();
        self.callers.clear();
    }

    fn end(&mut self, verdict: SegmentVerdict) {
        let may_map_code = match (verdict, self.exception.take()) {
            (SegmentVerdict::Lost, _) => true,
            (SegmentVerdict::Open, Some(EventKind::SYSTEM_CALL)) if !self.steps.is_empty() => {
                let last = &self.input.blocks[self.steps[self.steps.len() - 1]];
                self.input.machine.call_may_map_code(last)
            }
            (_, Some(exception)) => exception == EventKind::SYSTEM_CALL,
            // Tracing stopped with no exception, as at the edge of an address filter.
            (SegmentVerdict::Open, None) => self.broke_off_at.is_some(),
            (_, None) => false,
        };
        let unfinished = match (self.broke_off_at.take(), verdict) {
            (Some(start), SegmentVerdict::Contradicted(at)) if at != NO_ADDRESS => start..at + 1,
            _ => 0..0,
        };
        if !self.steps.is_empty() || verdict != SegmentVerdict::Open || may_map_code {
            let (context, unit, steps) = (self.context, self.unit, &self.steps[..]);
            (self.take)(Segment {
                context,
                unit,
                steps,
                caller: &self.caller,
                unfinished,
                verdict,
                may_map_code,
            });
        }
        if verdict != SegmentVerdict::Fits {
            self.forget_calls();
        }
        self.steps.clear();
        self.caller.clear();
        self.awaits_target = None;
    }
}

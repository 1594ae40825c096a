//! Cuts instruction flow into segments, and judges whether the code fitted each.
//!
//! A segment runs from one address that the trace gave to the next. In between, the trace has only
//! taken and not-taken bits, and the decoder follows the code. Wrong code shows either as a problem
//! that the decoder reports, or as a return that does not go back to its call.

use std::ops::Range;

use hwtrace_capture::Result;
use hwtrace_plugin_api::{
    BLOCK_INDIRECT, Branch, ContextId, EventKind, NO_ADDRESS, ProblemKind, Step, Unit,
};
use hwtrace_program::machine::Machine;

use crate::analysis::{Needs, Order, Stream, UnitList};
use crate::batch::Batch;
use crate::blocks::Blocks;
use crate::decode;
use crate::flow::{Item, ItemKind};
use crate::input::Input;

/// At this depth the open calls are forgotten, and their returns go unchecked.
const MAX_CALLS: usize = 1024;
/// A return to the right place also confirms this many of the steps that led to the call.
const CALLER_STEPS: usize = 16;
/// A segment is cut at this length, so that a long loop does not fill the memory.
const MAX_STEPS: usize = 1 << 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SegmentVerdict {
    /// It led to a branch whose target the trace then gave.
    Fits,
    /// The decoder found that the code at this address, or `NO_ADDRESS`, cannot be what ran.
    Contradicted(u64),
    /// It ended in a return that did not go back to its call. That may be wrong code, or merely a
    /// switch of stacks.
    ReturnMismatch,
    /// It ran into an address that has no code.
    NoCode(u64),
    /// Trace after it is missing or damaged.
    Lost,
    /// It ended in a way that proves nothing.
    Inconclusive,
}

pub(super) struct FlowSegment<'l> {
    pub context: ContextId,
    /// The unit in which it ended.
    pub unit: Unit,
    /// Empty if its first block was wrong or missing.
    pub steps: &'l [Step],
    /// If it ends in a return, the last steps before the call. The verdict is about those too.
    pub caller: &'l [Step],
    /// The addresses that the decoder walked after the last whole step, up to a contradiction.
    pub unfinished: Range<u64>,
    pub verdict: SegmentVerdict,
    /// Whether a system call that maps code may have come between this segment and the next.
    pub may_map_code: bool,
}

/// Decodes some `units` of a trace, and hands each segment to `take`, in order within each source.
pub(super) fn follow<'a>(
    input: &'a Input<'a>,
    trace: usize,
    units: UnitList,
    take: impl FnMut(FlowSegment<'_>),
) -> Result<()> {
    let needs = Needs { only: Some(units), ..Needs::new(trace, Stream::Flow, Order::BySource) };
    let mut segmenter = Segmenter {
        machine: &input.machine,
        blocks: &input.blocks,
        take,
        context: ContextId::default(),
        unit: Unit::default(),
        steps: Vec::new(),
        indirect: None,
        broke_off_at: None,
        exception: None,
        calls: Vec::new(),
        callers: Vec::new(),
        caller: Vec::new(),
    };
    decode::visit(input, needs, |batch| segmenter.add(batch))?;
    segmenter.end(SegmentVerdict::Inconclusive);
    Ok(())
}

/// Holds the segment so far, and the calls that lead up to it.
struct Segmenter<'a, F> {
    machine: &'a Machine,
    blocks: &'a Blocks,
    take: F,
    context: ContextId,
    unit: Unit,
    steps: Vec<Step>,
    /// The kind of the last step's branch, if it was indirect and taken. The next step is then at
    /// an address that the trace gave.
    indirect: Option<Branch>,
    /// Where flow was heading, if it has broken off. The segment stays open, because a problem that
    /// the decoder reports next is about these steps.
    broke_off_at: Option<u64>,
    /// The exception that came after the steps. Of several, a system call is the one kept.
    exception: Option<EventKind>,
    /// The return address of each open call, and where its steps start in `callers`.
    calls: Vec<(u64, usize)>,
    /// The last few steps before each open call.
    callers: Vec<Step>,
    /// Those of the call that the segment has just returned from.
    caller: Vec<Step>,
}

impl<F: FnMut(FlowSegment<'_>)> Segmenter<'_, F> {
    fn add(&mut self, batch: &Batch) {
        let (last, next) = (self.unit, batch.unit);
        if next != last && (next.source, next.start) != (last.source, last.end) {
            self.end(SegmentVerdict::Inconclusive);
        }
        self.unit = next;
        for (_, Item { moment, kind }) in batch.flow.runs() {
            match kind {
                ItemKind::Steps(steps) => {
                    if self.broke_off_at.is_some() {
                        self.end(SegmentVerdict::Inconclusive);
                    }
                    self.enter(moment.context);
                    steps.iter().for_each(|&step| self.step(step));
                }
                ItemKind::Event(event) => match event.kind {
                    EventKind::GAP | EventKind::UNTRACED => {
                        self.broke_off_at.get_or_insert(event.address);
                    }
                    EventKind::SYSTEM_CALL | EventKind::INTERRUPT | EventKind::FAULT => {
                        self.enter(moment.context);
                        self.broke_off_at.get_or_insert(NO_ADDRESS);
                        if self.exception != Some(EventKind::SYSTEM_CALL) {
                            self.exception = Some(event.kind);
                        }
                    }
                    _ => {}
                },
                ItemKind::Problem(problem) => {
                    self.enter(moment.context);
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
            self.end(SegmentVerdict::Inconclusive);
            self.context = context;
        }
    }

    fn step(&mut self, step: Step) {
        let block = &self.blocks[step];
        match self.indirect {
            Some(Branch::RETURN) if !self.calls.is_empty() => self.returns_to(block.start),
            Some(_) => self.end(SegmentVerdict::Fits),
            None if self.steps.len() == MAX_STEPS => self.end(SegmentVerdict::Inconclusive),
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
        self.indirect = (step.taken() && block.flags & BLOCK_INDIRECT != 0).then_some(block.branch);
    }

    fn returns_to(&mut self, address: u64) {
        let Some((expected, start)) = self.calls.pop() else { return };
        self.caller.extend(self.callers.drain(start..));
        self.end(if address == expected {
            SegmentVerdict::Fits
        } else {
            SegmentVerdict::ReturnMismatch
        });
    }

    fn forget_calls(&mut self) {
        self.calls.clear();
        self.callers.clear();
    }

    fn end(&mut self, verdict: SegmentVerdict) {
        let may_map_code = match (verdict, self.exception.take()) {
            // Anything may have happened in trace that is lost.
            (SegmentVerdict::Lost, _) => true,
            (SegmentVerdict::Inconclusive, Some(EventKind::SYSTEM_CALL))
                if !self.steps.is_empty() =>
            {
                let last = &self.blocks[self.steps[self.steps.len() - 1]];
                self.machine.call_may_map_code(last)
            }
            (_, Some(exception)) => exception == EventKind::SYSTEM_CALL,
            // Tracing stopped with no exception, as at the edge of an address filter.
            (SegmentVerdict::Inconclusive, None) => self.broke_off_at.is_some(),
            (_, None) => false,
        };
        let unfinished = match (self.broke_off_at.take(), verdict) {
            (Some(start), SegmentVerdict::Contradicted(at)) if at != NO_ADDRESS => start..at + 1,
            _ => 0..0,
        };
        if !self.steps.is_empty() || verdict != SegmentVerdict::Inconclusive || may_map_code {
            let (context, unit, steps) = (self.context, self.unit, &self.steps[..]);
            (self.take)(FlowSegment {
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
        self.indirect = None;
    }
}

//! Finds the transfers between one source's steps.

use std::ops::Range;

use hwtrace_engine::{Flow, Input, Item, ItemKind};
use hwtrace_plugin_api::{BLOCK_INDIRECT, Block, Event, EventKind, Mode, NO_ADDRESS, Step};

use super::{Moment, Transfer, TransferKind};

/// Takes what a [`Tracker`] finds, in the order that it happened. A closure takes the transfers.
pub trait Visitor {
    fn transfer(&mut self, transfer: &Transfer);

    /// A block ran. The transfer into it comes before, and the one out of it after.
    #[inline]
    fn ran(&mut self, _step: Step, _block: &Block, _moment: Moment) {}
}

impl<F: FnMut(&Transfer)> Visitor for F {
    #[inline]
    fn transfer(&mut self, transfer: &Transfer) {
        self(transfer);
    }
}

/// Follows one source.
///
/// Either give every item to [`follow`](Self::follow) in order; or let workers take each batch
/// [`within`](Self::within) itself, and take the batches [`across`](Self::across) in order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tracker {
    /// How flow is leaving the last step, with no destination yet; `None` in a gap.
    /// A [`TransferKind::TraceEnd`] is one that falls through, and counts only if a gap follows.
    leaving: Option<Transfer>,
}

impl Tracker {
    #[inline]
    pub fn follow(
        &mut self,
        input: &Input<'_>,
        flow: &Flow,
        items: Range<usize>,
        visitor: &mut impl Visitor,
    ) {
        for item in &flow.items[items] {
            match &item.kind {
                ItemKind::Steps(range) => {
                    let steps = flow.steps(range);
                    self.enter(input, steps[0], item.into(), visitor);
                    self.run(input, steps, item.into(), visitor);
                }
                ItemKind::Event(event) => self.event(input, event, item.into(), visitor),
                ItemKind::Problem(_) => {}
            }
        }
    }

    /// Visits all that a batch shows on its own: from its first step on.
    #[inline]
    pub fn within(input: &Input<'_>, flow: &Flow, visitor: &mut impl Visitor) {
        let Some((first, steps, moment)) = runs(flow).next() else { return };
        let mut tracker = Self::default();
        tracker.run(input, steps, moment, visitor);
        tracker.follow(input, flow, first + 1..flow.items.len(), visitor);
    }

    /// Visits what [`within`](Self::within) leaves out: the transfers before a batch's first step.
    pub fn across(&mut self, input: &Input<'_>, flow: &Flow, visitor: &mut impl Visitor) {
        let (Some((first, steps, moment)), Some((last, last_steps, last_moment))) =
            (runs(flow).next(), runs(flow).next_back())
        else {
            return self.follow(input, flow, 0..flow.items.len(), visitor);
        };
        self.follow(input, flow, 0..first, visitor);
        self.enter(input, steps[0], moment, visitor);
        let ignore = &mut |_: &Transfer| {};
        self.run(input, &last_steps[last_steps.len() - 1..], last_moment, ignore);
        self.follow(input, flow, last + 1..flow.items.len(), ignore);
    }

    /// Ends the flow, as a gap does. Call it after a source's last item.
    pub fn finish(&mut self, visitor: &mut impl Visitor) {
        if let Some(leaving) = self.leaving.take() {
            visitor.transfer(&Transfer { ends_trace: true, ..leaving });
        }
    }

    /// The transfer into the first step of a run. This is all that a run needs of the past.
    pub fn enter(
        &mut self,
        input: &Input<'_>,
        step: Step,
        moment: Moment,
        visitor: &mut impl Visitor,
    ) {
        if self.leaving.is_some_and(|leaving| switches_unseen(input, &leaving, moment)) {
            self.finish(visitor);
        }
        let leaving = self.leaving.take().unwrap_or(unattached(TransferKind::TraceStart, moment));
        if leaving.kind != TransferKind::TraceEnd {
            let to = input.blocks[step].start;
            visitor.transfer(&Transfer { to, entered: Some(step), after: moment, ..leaving });
        }
    }

    /// Steps that follow one another, once the first has been [entered](Self::enter).
    #[inline]
    pub fn run(
        &mut self,
        input: &Input<'_>,
        steps: &[Step],
        moment: Moment,
        visitor: &mut impl Visitor,
    ) {
        let Some((&first, rest)) = steps.split_first() else { return };
        let (mut step, mut block) = (first, &input.blocks[first]);
        visitor.ran(step, block, moment);
        for &next in rest {
            let entered = &input.blocks[next];
            if let Some(kind) = TransferKind::of(step, block) {
                let leaving = leaving(kind, step, block, moment);
                visitor.transfer(&Transfer { to: entered.start, entered: Some(next), ..leaving });
            }
            (step, block) = (next, entered);
            visitor.ran(step, block, moment);
        }
        let kind = TransferKind::of(step, block).unwrap_or(TransferKind::TraceEnd);
        self.leaving = Some(leaving(kind, step, block, moment));
    }

    pub fn event(
        &mut self,
        input: &Input<'_>,
        event: &Event,
        moment: Moment,
        visitor: &mut impl Visitor,
    ) {
        let exception = match event.kind {
            EventKind::SYSTEM_CALL => TransferKind::SystemCall,
            EventKind::INTERRUPT => TransferKind::Interrupt,
            EventKind::FAULT => TransferKind::Fault,
            EventKind::EXCEPTION_RETURN => {
                if let Some(leaving) = self.leaving.as_mut().filter(|it| !it.kind.is_exception()) {
                    leaving.kind = TransferKind::ExceptionReturn;
                }
                return;
            }
            EventKind::GAP | EventKind::UNTRACED | EventKind::TRANSACTION_ABORT => {
                if let Some(leaving) = self.leaving.as_mut().filter(|it| it.to == NO_ADDRESS) {
                    leaving.to = event.address;
                }
                return self.finish(visitor);
            }
            _ => return,
        };
        if self.leaving.is_some_and(|leaving| switches_unseen(input, &leaving, moment)) {
            self.finish(visitor);
        }
        let (to, returns_to) = (NO_ADDRESS, event.address);
        self.leaving = match self.leaving {
            Some(last) if last.kind == TransferKind::TraceEnd => {
                Some(Transfer { kind: exception, to, returns_to, ..last })
            }
            // The exception came at the destination, before anything there had run.
            last => {
                let last = last.unwrap_or(unattached(TransferKind::TraceStart, moment));
                let to = if event.address == NO_ADDRESS { last.to } else { event.address };
                visitor.transfer(&Transfer { to, after: moment, ..last });
                Some(Transfer { from: to, returns_to, ..unattached(exception, moment) })
            }
        };
    }
}

/// Each run of steps, with its place among the items.
fn runs(flow: &Flow) -> impl DoubleEndedIterator<Item = (usize, &[Step], Moment)> {
    flow.items.iter().enumerate().filter_map(|(place, item): (_, &Item)| match &item.kind {
        ItemKind::Steps(range) => Some((place, flow.steps(range), item.into())),
        _ => None,
    })
}

#[inline]
fn unattached(kind: TransferKind, moment: Moment) -> Transfer {
    Transfer {
        kind,
        from: NO_ADDRESS,
        to: NO_ADDRESS,
        returns_to: NO_ADDRESS,
        left: None,
        entered: None,
        before: moment,
        after: moment,
        ends_trace: false,
    }
}

#[inline]
fn leaving(kind: TransferKind, step: Step, block: &Block, moment: Moment) -> Transfer {
    let to = match kind {
        TransferKind::TraceEnd => block.end,
        TransferKind::Jump | TransferKind::Call if block.flags & BLOCK_INDIRECT == 0 => {
            block.target
        }
        _ => NO_ADDRESS,
    };
    let returns_to = if kind == TransferKind::Call { block.end } else { NO_ADDRESS };
    let from = block.last_address();
    Transfer { from, to, returns_to, left: Some(step), ..unattached(kind, moment) }
}

/// One thread's user code never leads to another's: the kernel ran between them, untraced.
fn switches_unseen(input: &Input<'_>, leaving: &Transfer, next: Moment) -> bool {
    let user_thread = |moment: Moment| {
        let context = input.machine.context(moment.context)?;
        (context.mode == Mode::USER).then_some(context.tid)
    };
    leaving.before.context != next.context
        && user_thread(leaving.before).zip(user_thread(next)).is_some_and(|(old, new)| old != new)
}

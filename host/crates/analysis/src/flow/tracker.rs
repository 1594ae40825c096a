//! Finds the transfers between one source's steps.

use std::ops::Range;

use hwtrace_engine::{Flow, Input, Item, ItemKind};
use hwtrace_plugin_api::{Block, Event, EventKind, Mode, NO_ADDRESS, Step};

use super::transfer::{Moment, Transfer, TransferKind};

/// Receives what a [`Tracker`] finds, in execution order. A closure receives only the transfers.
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

/// Finds the transfers in the flow of one source, such as a CPU.
///
/// To work on one thread, pass every item to [`follow`](Self::follow) in order. To work in
/// parallel, call [`within`](Self::within) for each batch on any thread, and
/// [`across`](Self::across) for each batch in order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tracker {
    /// The transfer out of the last step, which waits for its destination. It is `None` in a gap. A
    /// step that falls through gets a [`TransferKind::TraceEnd`], which is reported only if a gap
    /// follows.
    pending: Option<Transfer>,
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

    /// Visits a batch from its first step on, which needs nothing from earlier batches.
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
        self.skip(input, last_steps, last_moment);
        self.follow(input, flow, last + 1..flow.items.len(), &mut |_: &Transfer| {});
    }

    /// Ends the flow, as a gap does. Call it after a source's last item.
    pub fn finish(&mut self, visitor: &mut impl Visitor) {
        if let Some(pending) = self.pending.take() {
            visitor.transfer(&Transfer { ends_trace: true, ..pending });
        }
    }

    /// Visits the transfer into the first step of a run, which is all that depends on earlier
    /// items.
    pub fn enter(
        &mut self,
        input: &Input<'_>,
        step: Step,
        moment: Moment,
        visitor: &mut impl Visitor,
    ) {
        if self.pending.is_some_and(|pending| hides_context_switch(input, &pending, moment)) {
            self.finish(visitor);
        }
        let pending =
            self.pending.take().unwrap_or(Transfer::new(TransferKind::TraceStart, moment));
        if pending.kind != TransferKind::TraceEnd {
            let to = input.blocks[step].start;
            visitor.transfer(&Transfer { to, entered: Some(step), after: moment, ..pending });
        }
    }

    /// Visits a run of steps, once its first step has been [entered](Self::enter).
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
                let pending = Transfer::out_of(kind, step, block, moment);
                visitor.transfer(&Transfer { to: entered.start, entered: Some(next), ..pending });
            }
            (step, block) = (next, entered);
            visitor.ran(step, block, moment);
        }
        self.skip(input, steps, moment);
    }

    /// Moves to the end of a run of steps without visiting them.
    #[inline]
    pub fn skip(&mut self, input: &Input<'_>, steps: &[Step], moment: Moment) {
        let Some(&step) = steps.last() else { return };
        let block = &input.blocks[step];
        let kind = TransferKind::of(step, block).unwrap_or(TransferKind::TraceEnd);
        self.pending = Some(Transfer::out_of(kind, step, block, moment));
    }

    pub fn event(
        &mut self,
        input: &Input<'_>,
        event: &Event,
        moment: Moment,
        visitor: &mut impl Visitor,
    ) {
        let exception = match event.kind {
            kind if let Some(exception) = TransferKind::of_exception(kind) => exception,
            EventKind::EXCEPTION_RETURN => {
                if let Some(pending) = self.pending.as_mut().filter(|it| !it.kind.is_exception()) {
                    pending.kind = TransferKind::ExceptionReturn;
                }
                return;
            }
            EventKind::GAP | EventKind::UNTRACED | EventKind::TRANSACTION_ABORT => {
                if let Some(pending) = self.pending.as_mut().filter(|it| it.to == NO_ADDRESS) {
                    pending.to = event.address;
                }
                return self.finish(visitor);
            }
            _ => return,
        };
        if self.pending.is_some_and(|pending| hides_context_switch(input, &pending, moment)) {
            self.finish(visitor);
        }
        let (to, returns_to) = (NO_ADDRESS, event.address);
        self.pending = match self.pending {
            Some(last) if last.kind == TransferKind::TraceEnd => {
                Some(Transfer { kind: exception, to, returns_to, ..last })
            }
            // The exception came at the destination, before anything there had run.
            last => {
                let last = last.unwrap_or(Transfer::new(TransferKind::TraceStart, moment));
                let to = if event.address == NO_ADDRESS { last.to } else { event.address };
                visitor.transfer(&Transfer { to, after: moment, ..last });
                Some(Transfer { from: to, returns_to, ..Transfer::new(exception, moment) })
            }
        };
    }
}

/// Each run of steps, with the index of its item.
fn runs(flow: &Flow) -> impl DoubleEndedIterator<Item = (usize, &[Step], Moment)> {
    flow.items.iter().enumerate().filter_map(|(index, item): (_, &Item)| match &item.kind {
        ItemKind::Steps(range) => Some((index, flow.steps(range), item.into())),
        _ => None,
    })
}

/// Whether flow goes straight from one thread's user code to another's. The kernel must have run
/// untraced in between, so that is a gap rather than a branch.
fn hides_context_switch(input: &Input<'_>, pending: &Transfer, next: Moment) -> bool {
    let user_thread = |moment: Moment| {
        let context = input.machine.context(moment.context)?;
        (context.mode == Mode::USER).then_some(context.tid)
    };
    pending.before.context != next.context
        && user_thread(pending.before).zip(user_thread(next)).is_some_and(|(old, new)| old != new)
}

//! Finds the transfers between one source's steps.

use std::ops::Range;

use hwtrace_engine::{Flow, Input, Item, ItemKind, Moment};
use hwtrace_plugin_api::{Block, Event, EventKind, Mode, NO_ADDRESS, Step};

use super::placer::BlockPlacer;
use super::places::places_where;
use super::transfer::{Transfer, TransferKind};

/// Receives what a [`Tracker`] finds, in execution order. A closure receives only the transfers.
pub trait Visitor {
    fn transfer(&mut self, transfer: &Transfer);

    /// Whether to call [`ran`](Self::ran). It is quicker to look only at the taken branches.
    #[inline]
    fn sees_blocks(&self) -> bool {
        false
    }

    /// Takes the steps with a taken bit, each with the next step, for as long as it can do without
    /// their transfers. It returns the first for which it cannot. The first step of a pair may have
    /// an earlier time than the second, but is otherwise of the same moment.
    #[inline(always)]
    fn take_pairs(
        &mut self,
        pairs: &mut impl Iterator<Item = (Step, Step)>,
    ) -> Option<(Step, Step)> {
        pairs.next()
    }

    /// A block ran, at these addresses. The transfer into it comes before, and the one out of it after.
    #[inline]
    fn ran(&mut self, _step: Step, _block: &Block, _moment: Moment) {}
}

impl<F: FnMut(&Transfer)> Visitor for F {
    #[inline]
    fn transfer(&mut self, transfer: &Transfer) {
        self(transfer);
    }
}

/// Finds the transfers in the flow of one source, such as a CPU, with their run-time addresses.
///
/// To work on one thread, pass every item to [`follow`](Self::follow) in order. To work in
/// parallel, call [`within`](Self::within) for each batch on any thread, and
/// [`across`](Self::across) for each batch in order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tracker {
    last: Last,
}

/// What a source did last.
#[derive(Clone, Copy, Debug, Default)]
enum Last {
    #[default]
    Gap,
    /// The transfer out of it is not worked out yet, since the next item mostly just goes on.
    Step(Step, Moment),
    /// It waits for its destination.
    Transfer(Transfer),
}

impl Tracker {
    #[inline]
    pub fn follow(
        &mut self,
        placer: &mut BlockPlacer<'_>,
        flow: &Flow,
        items: Range<usize>,
        visitor: &mut impl Visitor,
    ) {
        for Item { moment, kind } in flow.items(items) {
            match kind {
                ItemKind::Steps(steps) => {
                    self.enter(placer, steps[0], moment, visitor);
                    self.run(placer, steps, moment, visitor);
                }
                ItemKind::Event(event) => self.event(placer, event, moment, visitor),
                ItemKind::Problem(_) => {}
            }
        }
    }

    /// Visits a batch from its first step on, which needs nothing from earlier batches.
    #[inline]
    pub fn within(placer: &mut BlockPlacer<'_>, flow: &Flow, visitor: &mut impl Visitor) {
        let Some((Range { start: first, .. }, _, moment)) = flow.step_runs().next() else { return };
        let mut tracker = Self::default();
        tracker.run(placer, flow.steps_of(first), moment, visitor);
        tracker.follow(placer, flow, first + 1..flow.len(), visitor);
    }

    /// Visits what [`within`](Self::within) leaves out: the transfers before a batch's first step.
    pub fn across(
        &mut self,
        placer: &mut BlockPlacer<'_>,
        flow: &Flow,
        visitor: &mut impl Visitor,
    ) {
        let (Some((first, steps, moment)), Some((last, last_steps, _))) =
            (flow.step_runs().next(), flow.step_runs().next_back())
        else {
            return self.follow(placer, flow, 0..flow.len(), visitor);
        };
        self.follow(placer, flow, 0..first.start, visitor);
        self.enter(placer, steps[0], moment, visitor);
        self.skip(last_steps, flow.item(last.end - 1).moment);
        self.follow(placer, flow, last.end..flow.len(), &mut |_: &Transfer| {});
    }

    /// Ends the flow, as a gap does. Call it after a source's last item.
    pub fn finish(&mut self, placer: &mut BlockPlacer<'_>, visitor: &mut impl Visitor) {
        end_trace(self.take_pending(placer), visitor);
    }

    /// Visits the transfer into the first step of an item, which is all that depends on earlier
    /// items.
    #[inline(always)]
    pub fn enter(
        &mut self,
        placer: &mut BlockPlacer<'_>,
        step: Step,
        moment: Moment,
        visitor: &mut impl Visitor,
    ) {
        match self.last {
            Last::Step(last, before) if moment.is_like(before) => {
                let pair = &mut last.taken().then_some((last, step)).into_iter();
                let left =
                    if visitor.sees_blocks() { pair.next() } else { visitor.take_pairs(pair) };
                if let Some(pair) = left {
                    Self::between(placer, pair, (before, moment), visitor);
                }
            }
            _ => self.enter_anew(placer, step, moment, visitor),
        }
    }

    /// As [`enter`](Self::enter), where more than the time has changed since the last step.
    #[inline(never)]
    fn enter_anew(
        &mut self,
        placer: &mut BlockPlacer<'_>,
        step: Step,
        moment: Moment,
        visitor: &mut impl Visitor,
    ) {
        let pending = self.take_pending_for(placer, moment, visitor);
        if pending.kind != TransferKind::TraceEnd {
            let to = placer.place(step, moment.context).start;
            visitor.transfer(&Transfer { to, entered: Some(step), after: moment, ..pending });
        }
    }

    /// Visits an item's steps, once the first step has been [entered](Self::enter).
    #[inline]
    pub fn run(
        &mut self,
        placer: &mut BlockPlacer<'_>,
        steps: &[Step],
        moment: Moment,
        visitor: &mut impl Visitor,
    ) {
        let Some((&first, rest)) = steps.split_first() else { return };
        if visitor.sees_blocks() {
            let mut last = (first, placer.place(first, moment.context));
            visitor.ran(first, &last.1, moment);
            for &step in rest {
                let block = placer.place(step, moment.context);
                visit_branch((last.0, &last.1), (step, || block.start), (moment, moment), visitor);
                visitor.ran(step, &block, moment);
                last = (step, block);
            }
        } else {
            let mut pairs = places_where(&steps[..rest.len()], Step::taken).map(
                #[inline(always)]
                |place| (steps[place], rest[place]),
            );
            while let Some(pair) = visitor.take_pairs(&mut pairs) {
                Self::between(placer, pair, (moment, moment), visitor);
            }
        }
        self.skip(steps, moment);
    }

    /// Visits the transfer from one step to the next in the same context, if there is one.
    #[inline(always)]
    pub fn between(
        placer: &mut BlockPlacer<'_>,
        (step, next): (Step, Step),
        moments @ (Moment { context, .. }, _): (Moment, Moment),
        visitor: &mut impl Visitor,
    ) {
        let block = placer.place(step, context);
        visit_branch(
            (step, &block),
            (next, || placer.place(next, context).start),
            moments,
            visitor,
        );
    }

    /// Visits the transfers that an item has besides those between its steps.
    #[inline]
    pub fn pass(
        &mut self,
        placer: &mut BlockPlacer<'_>,
        Item { moment, kind }: Item<'_>,
        visitor: &mut impl Visitor,
    ) {
        match kind {
            ItemKind::Steps(steps) => {
                self.enter(placer, steps[0], moment, visitor);
                self.skip(steps, moment);
            }
            ItemKind::Event(event) => self.event(placer, event, moment, visitor),
            ItemKind::Problem(_) => {}
        }
    }

    /// Moves to the end of some steps without visiting them.
    #[inline]
    pub fn skip(&mut self, steps: &[Step], moment: Moment) {
        if let Some(&step) = steps.last() {
            self.last = Last::Step(step, moment);
        }
    }

    /// The transfer that waits for its destination; `None` in a gap. A step that falls through gets
    /// a [`TransferKind::TraceEnd`], which is reported only if a gap follows.
    fn take_pending(&mut self, placer: &mut BlockPlacer<'_>) -> Option<Transfer> {
        match std::mem::take(&mut self.last) {
            Last::Gap => None,
            Last::Step(step, moment) => {
                let block = placer.place(step, moment.context);
                let kind = TransferKind::of(step, &block).unwrap_or(TransferKind::TraceEnd);
                Some(Transfer::out_of(kind, step, &block, moment))
            }
            Last::Transfer(transfer) => Some(transfer),
        }
    }

    /// The transfer that leads to whatever happens at `next`.
    fn take_pending_for(
        &mut self,
        placer: &mut BlockPlacer<'_>,
        next: Moment,
        visitor: &mut impl Visitor,
    ) -> Transfer {
        let mut pending = self.take_pending(placer);
        end_trace(pending.take_if(|it| hides_context_switch(placer.input, it, next)), visitor);
        pending.unwrap_or(Transfer::new(TransferKind::TraceStart, next))
    }

    pub fn event(
        &mut self,
        placer: &mut BlockPlacer<'_>,
        event: &Event,
        moment: Moment,
        visitor: &mut impl Visitor,
    ) {
        match event.kind {
            EventKind::EXCEPTION_RETURN => {
                let Some(mut pending) = self.take_pending(placer) else { return };
                if !pending.kind.is_exception() {
                    pending.kind = TransferKind::ExceptionReturn;
                }
                self.last = Last::Transfer(pending);
            }
            EventKind::GAP | EventKind::UNTRACED | EventKind::TRANSACTION_ABORT => {
                let mut pending = self.take_pending(placer);
                if let Some(pending) = pending.as_mut().filter(|it| it.to == NO_ADDRESS) {
                    pending.to = event.address;
                }
                end_trace(pending, visitor);
            }
            kind => {
                let Some(kind) = TransferKind::of_exception(kind) else { return };
                let (last, returns_to) =
                    (self.take_pending_for(placer, moment, visitor), event.address);
                self.last = Last::Transfer(if last.kind == TransferKind::TraceEnd {
                    Transfer { kind, to: NO_ADDRESS, returns_to, ..last }
                } else {
                    // The exception came at the destination, before anything there had run.
                    let to = if event.address == NO_ADDRESS { last.to } else { event.address };
                    visitor.transfer(&Transfer { to, after: moment, ..last });
                    Transfer { from: to, returns_to, ..Transfer::new(kind, moment) }
                });
            }
        }
    }
}

/// Visits the branch from a step to the next, if it takes one. `start` gives the next one's address.
#[inline(always)]
fn visit_branch(
    (step, block): (Step, &Block),
    (next, start): (Step, impl FnOnce() -> u64),
    (before, after): (Moment, Moment),
    visitor: &mut impl Visitor,
) {
    if let Some(kind) = TransferKind::of(step, block) {
        let pending = Transfer::out_of(kind, step, block, before);
        visitor.transfer(&Transfer { to: start(), entered: Some(next), after, ..pending });
    }
}

fn end_trace(pending: Option<Transfer>, visitor: &mut impl Visitor) {
    if let Some(pending) = pending {
        visitor.transfer(&Transfer { ends_trace: true, ..pending });
    }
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

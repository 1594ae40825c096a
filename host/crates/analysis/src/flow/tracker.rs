//! Finds the transfers between one source's steps.

use std::ops::Range;

use hwtrace_engine::{Flow, Input, Item, ItemKind};
use hwtrace_plugin_api::{Block, Event, EventKind, Mode, NO_ADDRESS, Step};

use super::placer::BlockPlacer;
use super::transfer::{Moment, Transfer, TransferKind};

/// Receives what a [`Tracker`] finds, in execution order. A closure receives only the transfers.
pub trait Visitor {
    fn transfer(&mut self, transfer: &Transfer);

    /// Whether to call [`ran`](Self::ran). It is quicker to look only at the taken branches.
    #[inline]
    fn sees_blocks(&self) -> bool {
        false
    }

    /// Takes the steps with a taken bit in a run, each with the next step, for as long as it can do
    /// without their transfers. It returns the first for which it cannot.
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
    /// The transfer out of the last step, which waits for its destination. It is `None` in a gap. A
    /// step that falls through gets a [`TransferKind::TraceEnd`], which is reported only if a gap
    /// follows.
    pending: Option<Transfer>,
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
        for item in &flow.items[items] {
            match &item.kind {
                ItemKind::Steps(range) => {
                    let steps = flow.steps(range);
                    self.enter(placer, steps[0], item.into(), visitor);
                    self.run(placer, steps, item.into(), visitor);
                }
                ItemKind::Event(event) => self.event(placer, event, item.into(), visitor),
                ItemKind::Problem(_) => {}
            }
        }
    }

    /// Visits a batch from its first step on, which needs nothing from earlier batches.
    #[inline]
    pub fn within(placer: &mut BlockPlacer<'_>, flow: &Flow, visitor: &mut impl Visitor) {
        let Some((first, steps, moment)) = runs(flow).next() else { return };
        let mut tracker = Self::default();
        tracker.run(placer, steps, moment, visitor);
        tracker.follow(placer, flow, first + 1..flow.items.len(), visitor);
    }

    /// Visits what [`within`](Self::within) leaves out: the transfers before a batch's first step.
    pub fn across(
        &mut self,
        placer: &mut BlockPlacer<'_>,
        flow: &Flow,
        visitor: &mut impl Visitor,
    ) {
        let (Some((first, steps, moment)), Some((last, last_steps, last_moment))) =
            (runs(flow).next(), runs(flow).next_back())
        else {
            return self.follow(placer, flow, 0..flow.items.len(), visitor);
        };
        self.follow(placer, flow, 0..first, visitor);
        self.enter(placer, steps[0], moment, visitor);
        self.skip(placer, last_steps, last_moment);
        self.follow(placer, flow, last + 1..flow.items.len(), &mut |_: &Transfer| {});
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
        placer: &mut BlockPlacer<'_>,
        step: Step,
        moment: Moment,
        visitor: &mut impl Visitor,
    ) {
        if self.pending.is_some_and(|pending| hides_context_switch(placer.input, &pending, moment))
        {
            self.finish(visitor);
        }
        let pending =
            self.pending.take().unwrap_or(Transfer::new(TransferKind::TraceStart, moment));
        if pending.kind != TransferKind::TraceEnd {
            let to = placer.place(step, moment.context).start;
            visitor.transfer(&Transfer { to, entered: Some(step), after: moment, ..pending });
        }
    }

    /// Visits a run of steps, once its first step has been [entered](Self::enter).
    #[inline]
    pub fn run(
        &mut self,
        placer: &mut BlockPlacer<'_>,
        steps: &[Step],
        moment: Moment,
        visitor: &mut impl Visitor,
    ) {
        if !visitor.sees_blocks() {
            let places = places_where(&steps[..steps.len().saturating_sub(1)], Step::taken);
            let mut pairs = places.map(
                #[inline(always)]
                |place| (steps[place], steps[place + 1]),
            );
            while let Some(pair) = visitor.take_pairs(&mut pairs) {
                Self::between(placer, pair, moment, visitor);
            }
            return self.skip(placer, steps, moment);
        }
        let Some((&first, rest)) = steps.split_first() else { return };
        let (mut step, mut block) = (first, placer.place(first, moment.context));
        visitor.ran(step, &block, moment);
        for &next in rest {
            let entered = placer.place(next, moment.context);
            if let Some(kind) = TransferKind::of(step, &block) {
                let pending = Transfer::out_of(kind, step, &block, moment);
                visitor.transfer(&Transfer { to: entered.start, entered: Some(next), ..pending });
            }
            (step, block) = (next, entered);
            visitor.ran(step, &block, moment);
        }
        self.leave(step, &block, moment);
    }

    /// Visits the transfer from one step of a run to the next, if there is one.
    #[inline(always)]
    pub fn between(
        placer: &mut BlockPlacer<'_>,
        (step, next): (Step, Step),
        moment: Moment,
        visitor: &mut impl Visitor,
    ) {
        let block = placer.place(step, moment.context);
        let Some(kind) = TransferKind::of(step, &block) else { return };
        let (to, entered) = (placer.place(next, moment.context).start, Some(next));
        visitor.transfer(&Transfer { to, entered, ..Transfer::out_of(kind, step, &block, moment) });
    }

    /// Visits the transfers that an item has besides those between its steps.
    #[inline]
    pub fn pass(
        &mut self,
        placer: &mut BlockPlacer<'_>,
        flow: &Flow,
        item: &Item,
        visitor: &mut impl Visitor,
    ) {
        match &item.kind {
            ItemKind::Steps(range) => {
                self.enter(placer, flow.steps(range)[0], item.into(), visitor);
                self.skip(placer, flow.steps(range), item.into());
            }
            ItemKind::Event(event) => self.event(placer, event, item.into(), visitor),
            ItemKind::Problem(_) => {}
        }
    }

    /// Moves to the end of a run of steps without visiting them.
    #[inline]
    pub fn skip(&mut self, placer: &mut BlockPlacer<'_>, steps: &[Step], moment: Moment) {
        let Some(&step) = steps.last() else { return };
        self.leave(step, &placer.place(step, moment.context), moment);
    }

    #[inline]
    fn leave(&mut self, step: Step, block: &Block, moment: Moment) {
        let kind = TransferKind::of(step, block).unwrap_or(TransferKind::TraceEnd);
        self.pending = Some(Transfer::out_of(kind, step, block, moment));
    }

    pub fn event(
        &mut self,
        placer: &mut BlockPlacer<'_>,
        event: &Event,
        moment: Moment,
        visitor: &mut impl Visitor,
    ) {
        let exception = match event.kind {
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
            kind => TransferKind::of_exception(kind),
        };
        let Some(exception) = exception else { return };
        if self.pending.is_some_and(|pending| hides_context_switch(placer.input, &pending, moment))
        {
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

/// The index of each step that passes `test`.
///
/// A branch on each step would often be mispredicted, so this tests 64 at a time into a mask.
#[inline(always)]
pub fn places_where(steps: &[Step], test: impl Fn(Step) -> bool) -> impl Iterator<Item = usize> {
    let (mut start, mut end, mut mask) = (0, 0, 0u64);
    std::iter::from_fn(
        #[inline(always)]
        move || {
            while mask == 0 {
                (start, end) = (end, (end + 64).min(steps.len()));
                if start == end {
                    return None;
                }
                let backwards = steps[start..end].iter().rev();
                mask = backwards.fold(0, |mask, &step| 2 * mask + u64::from(test(step)));
            }
            let place = start + mask.trailing_zeros() as usize;
            mask &= mask - 1;
            Some(place)
        },
    )
}

/// Each item with its index, but with neighbouring runs of steps joined if they differ only in time.
/// A trace may have a timestamp every few steps, and most analyses need not stop at those.
pub fn joined_items(flow: &Flow) -> impl Iterator<Item = (usize, Item)> {
    let mut items = flow.items.iter().enumerate().peekable();
    std::iter::from_fn(move || {
        let (index, first) = items.next()?;
        let mut joined = first.clone();
        while let ItemKind::Steps(steps) = &mut joined.kind
            && let Some((_, next)) = items.peek()
            && let ItemKind::Steps(more) = &next.kind
            && (next.context, next.selected) == (first.context, first.selected)
        {
            steps.end = more.end;
            items.next();
        }
        Some((index, joined))
    })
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

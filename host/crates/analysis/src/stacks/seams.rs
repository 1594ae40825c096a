//! Joins the shortcuts of all sources, which is the part of following stacks that is done in order.
//!
//! The result must be that of following every item in order of time. But a shortcut changes only
//! its own thread's stack, so it can pass over the items of other sources, however many timestamps
//! it holds. Only if its thread turns up on another source meanwhile is it given up for its steps.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use hwtrace_engine::{Batch, Flow, Item, ItemKind, Worker, item_at};

use super::Stacks;
use super::finder::ShortcutFinder;
use super::pending::Interruption;
use super::shortcut::{Activations, Shortcut, ShortcutVisitor};
use super::steps::StepReader;

/// What the stacks need of one batch.
#[derive(Default)]
pub struct PreparedFlow {
    /// Each item's time is the latest in the batch so far.
    flow: Flow,
    /// Each with the index of the item that holds its last step.
    shortcuts: Vec<(Shortcut, usize)>,
    activations: Activations,
}

/// Finds the shortcuts of each batch, on the thread that decoded it.
pub struct FlowPreparer<'a> {
    reader: StepReader<'a>,
    finder: ShortcutFinder,
}

impl<'a> FlowPreparer<'a> {
    pub(super) fn new(stacks: &Stacks<'a>) -> Self {
        Self { reader: stacks.reader(), finder: ShortcutFinder::default() }
    }
}

impl Worker for FlowPreparer<'_> {
    type Prepared = Arc<PreparedFlow>;

    fn bytes_of(prepared: &Arc<PreparedFlow>) -> usize {
        let PreparedFlow { flow, shortcuts, activations } = &**prepared;
        flow.bytes() + size_of_val(&**shortcuts) + size_of_val(&***activations)
    }

    fn process(&mut self, Batch { flow, .. }: &Batch) -> Arc<PreparedFlow> {
        // A shortcut goes on across the events that do not bear on stacks, such as cycle counts.
        let bears = |kind| matches!(kind, ItemKind::Steps(_)) || Interruption::of(kind).is_some();
        let mut runs = flow.runs().filter(|(_, run)| bears(run.kind)).peekable();
        let mut shortcuts = Vec::new();
        while let Some((mut items, Item { moment, kind })) = runs.next() {
            let ItemKind::Steps(_) = kind else { continue };
            let goes_on = |next: &Item<'_>| {
                matches!(next.kind, ItemKind::Steps(_)) && next.moment.is_like(moment)
            };
            while let Some((more, _)) = runs.next_if(|(_, next)| goes_on(next)) {
                items.end = more.end;
            }
            let steps = flow.step_range(items);
            let found = self.finder.find(
                &mut self.reader,
                &flow.steps()[steps.clone()],
                steps.start,
                moment,
            );
            shortcuts.extend(found.map(|shortcut| {
                let last_item = flow.item_of(shortcut.steps.end - 1);
                (shortcut, last_item)
            }));
        }
        let activations = self.finder.take_activations();
        Arc::new(PreparedFlow { flow: flow.with_rising_times(), shortcuts, activations })
    }
}

/// A time and a source. Items are followed in this order.
type Turn = (u64, usize);

/// The reading position in a source's latest batch.
#[derive(Default)]
struct FlowCursor {
    prepared: Arc<PreparedFlow>,
    /// The latest time in the source's earlier batches. A clock that goes back does not move its
    /// items ahead of those.
    earlier: u64,
    /// Indices of the next item, step and shortcut.
    item: usize,
    step: usize,
    shortcut: usize,
    /// Whether that shortcut has been entered, and waits for the turn of its last step.
    is_inside: bool,
}

impl FlowCursor {
    /// The time of its next move; `None` at the end of the batch.
    fn time(&self) -> Option<u64> {
        let PreparedFlow { flow, shortcuts, .. } = &*self.prepared;
        let item = if self.is_inside { shortcuts[self.shortcut].1 } else { self.item };
        (item < flow.len()).then(|| flow.time(item).max(self.earlier))
    }

    /// The latest time in this batch and the earlier ones.
    fn latest(&self) -> u64 {
        let flow = &self.prepared.flow;
        flow.len().checked_sub(1).map_or(0, |last| flow.time(last)).max(self.earlier)
    }
}

/// Follows prepared batches with [`Stacks`].
pub(super) struct Seams<'a> {
    pub stacks: Stacks<'a>,
    /// By source.
    cursors: Vec<FlowCursor>,
    waiting: BinaryHeap<Reverse<Turn>>,
}

impl<'a> Seams<'a> {
    pub fn new(stacks: Stacks<'a>) -> Self {
        Self { stacks, cursors: Vec::new(), waiting: BinaryHeap::new() }
    }

    /// Takes a batch, and follows all that comes before it. Batches must come in the order of their
    /// first items.
    pub fn add(
        &mut self,
        batch: &Batch,
        items: Range<usize>,
        prepared: &Arc<PreparedFlow>,
        visitor: &mut impl ShortcutVisitor,
    ) {
        let source = batch.source;
        if items.start == 0 {
            let earlier = item_at(&mut self.cursors, source).latest();
            self.follow_until((batch.time(0).max(earlier), source), visitor);
            self.cursors[source] =
                FlowCursor { prepared: prepared.clone(), earlier, ..FlowCursor::default() };
            self.wait(source);
        }
    }

    pub fn finish(&mut self, visitor: &mut impl ShortcutVisitor) {
        self.follow_until((u64::MAX, usize::MAX), visitor);
    }

    fn wait(&mut self, source: usize) {
        self.waiting.extend(self.cursors[source].time().map(|time| Reverse((time, source))));
    }

    fn follow_until(&mut self, limit: Turn, visitor: &mut impl ShortcutVisitor) {
        while let Some(&Reverse((_, source))) = self.waiting.peek().filter(|next| next.0 <= limit) {
            self.waiting.pop();
            while let Some(time) = self.cursors[source].time()
                && (time, source) <= self.waiting.peek().map_or(limit, |next| limit.min(next.0))
            {
                self.advance(source, visitor);
            }
            self.wait(source);
        }
    }

    /// Makes one move on a source, or gives up a shortcut that stands in its way.
    fn advance(&mut self, source: usize, visitor: &mut impl ShortcutVisitor) {
        let cursor = &self.cursors[source];
        let Item { moment, kind } = cursor.prepared.flow.item(cursor.item);
        let (has_steps, interruption) =
            (matches!(kind, ItemKind::Steps(_)), Interruption::of(kind));
        let runs_thread = has_steps || matches!(interruption, Some(Interruption::Exception(..)));
        if runs_thread
            && let Some(other) = self.stacks.moves_from(source, moment.context)
            && std::mem::take(&mut self.cursors[other].is_inside)
        {
            self.cursors[other].shortcut += 1;
            self.waiting.retain(|turn| turn.0.1 != other);
            return self.wait(other);
        }
        let (cursor, stacks) = (&mut self.cursors[source], &mut self.stacks);
        let PreparedFlow { flow, shortcuts, activations } = &*cursor.prepared;
        let end_of = |item: usize| flow.step_range(item..item + 1).end;
        if let Some(interruption) = interruption {
            stacks.interrupt(source, interruption, moment, visitor);
        }
        match shortcuts.get(cursor.shortcut) {
            _ if !has_steps => {}
            Some(&(ref shortcut, last_item)) if std::mem::take(&mut cursor.is_inside) => {
                let end = (flow.steps()[shortcut.steps.end - 1], flow.time(last_item));
                stacks.leave_shortcut(source, shortcut, end, activations, visitor);
                (cursor.item, cursor.step) = (last_item, shortcut.steps.end);
                cursor.shortcut += 1;
            }
            Some((shortcut, _)) if shortcut.steps.start == cursor.step => {
                cursor.is_inside = stacks.enter_shortcut(source, shortcut, moment, visitor);
                cursor.shortcut += usize::from(!cursor.is_inside);
            }
            next => {
                let next = next.map_or(usize::MAX, |(shortcut, _)| shortcut.steps.start);
                let end = end_of(cursor.item).min(next);
                stacks.run(source, &flow.steps()[cursor.step..end], moment, visitor);
                cursor.step = end;
            }
        }
        cursor.item += usize::from(cursor.step == end_of(cursor.item));
    }
}

//! Joins the shortcuts of all sources, which is the part of following stacks that is done in order.
//!
//! The result must be that of following every item in order of time. But a shortcut changes only
//! its own thread's stack, so it can pass over the items of other sources, however many timestamps
//! it holds. Only if its thread turns up on another source meanwhile is it given up for its steps.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use hwtrace_engine::{Batch, ItemKind, Worker, item_at};
use hwtrace_plugin_api::Step;

use super::Stacks;
use super::finder::ShortcutFinder;
use super::pending::Interruption;
use super::shortcut::{Activations, Shortcut, ShortcutVisitor};
use super::steps::StepReader;
use crate::flow::Moment;

/// What the stacks need of one batch.
#[derive(Default)]
pub struct PreparedFlow {
    /// Each one's time is the latest in the batch so far.
    items: Vec<(Moment, FlowItem)>,
    steps: Vec<Step>,
    /// Each with the index of the item that holds its last step.
    shortcuts: Vec<(Shortcut, usize)>,
    activations: Activations,
    /// The latest time of any item, even of one that does not bear on the stacks.
    latest: u64,
}

#[derive(Clone, Copy)]
enum FlowItem {
    /// The steps up to this index.
    Steps(usize),
    Interruption(Interruption),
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

    fn bytes_of(flow: &Arc<PreparedFlow>) -> usize {
        size_of_val(&*flow.items)
            + size_of_val(&*flow.steps)
            + size_of_val(&*flow.shortcuts)
            + size_of_val(&**flow.activations)
    }

    fn process(&mut self, batch: &Batch) -> Arc<PreparedFlow> {
        let (mut items, mut shortcuts) = (Vec::with_capacity(batch.len()), Vec::new());
        let (mut time, mut end) = (0, 0);
        for item in &batch.flow.items {
            time = item.time.max(time);
            let kind = match &item.kind {
                ItemKind::Steps(range) => {
                    end = range.end;
                    Some(FlowItem::Steps(end))
                }
                kind => Interruption::of(kind).map(FlowItem::Interruption),
            };
            items.extend(kind.map(|kind| (Moment { time, ..item.into() }, kind)));
        }
        let steps = batch.flow.steps(&(0..end)).to_vec();
        let continues = |(one, a): &(Moment, _), (next, b): &(Moment, _)| {
            matches!((a, b), (FlowItem::Steps(_), FlowItem::Steps(_)))
                && (one.context, one.selected) == (next.context, next.selected)
        };
        let (mut start, mut last_item) = (0, 0);
        for run in items.chunk_by(continues) {
            let (moment, FlowItem::Steps(end)) = run[run.len() - 1] else { continue };
            for shortcut in self.finder.find(&mut self.reader, &steps[start..end], start, moment) {
                while !matches!(items[last_item].1, FlowItem::Steps(end) if end >= shortcut.steps.end)
                {
                    last_item += 1;
                }
                shortcuts.push((shortcut, last_item));
            }
            start = end;
        }
        let activations = self.finder.take_activations();
        Arc::new(PreparedFlow { items, steps, shortcuts, activations, latest: time })
    }
}

/// A time and a source. Items are followed in this order.
type Turn = (u64, usize);

/// The reading position in a source's latest batch.
#[derive(Default)]
struct FlowCursor {
    flow: Arc<PreparedFlow>,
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
        let item = if self.is_inside { self.flow.shortcuts[self.shortcut].1 } else { self.item };
        Some(self.flow.items.get(item)?.0.time.max(self.earlier))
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
        flow: &Arc<PreparedFlow>,
        visitor: &mut impl ShortcutVisitor,
    ) {
        let source = batch.source;
        if items.start == 0 {
            let cursor = item_at(&mut self.cursors, source);
            let earlier = cursor.earlier.max(cursor.flow.latest);
            self.follow_until((batch.time(0).max(earlier), source), visitor);
            self.cursors[source] =
                FlowCursor { flow: flow.clone(), earlier, ..FlowCursor::default() };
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
        let (moment, item) = cursor.flow.items[cursor.item];
        let runs_thread = matches!(
            item,
            FlowItem::Steps(_) | FlowItem::Interruption(Interruption::Exception(..))
        );
        if runs_thread
            && let Some(other) = self.stacks.moves_from(source, moment.context)
            && std::mem::take(&mut self.cursors[other].is_inside)
        {
            self.cursors[other].shortcut += 1;
            self.waiting.retain(|turn| turn.0.1 != other);
            return self.wait(other);
        }
        let (cursor, stacks) = (&mut self.cursors[source], &mut self.stacks);
        match (item, cursor.flow.shortcuts.get(cursor.shortcut)) {
            (FlowItem::Interruption(interruption), _) => {
                stacks.interrupt(source, interruption, moment, visitor);
            }
            (_, Some((shortcut, last_item))) if std::mem::take(&mut cursor.is_inside) => {
                let last = cursor.flow.steps[shortcut.steps.end - 1];
                let end = (last, cursor.flow.items[*last_item].0.time);
                stacks.leave_shortcut(source, shortcut, end, &cursor.flow.activations, visitor);
                (cursor.item, cursor.step) = (*last_item, shortcut.steps.end);
                cursor.shortcut += 1;
            }
            (_, Some((shortcut, _))) if shortcut.steps.start == cursor.step => {
                cursor.is_inside = stacks.enter_shortcut(source, shortcut, moment, visitor);
                cursor.shortcut += usize::from(!cursor.is_inside);
            }
            (FlowItem::Steps(end), next) => {
                let end = next.map_or(end, |(shortcut, _)| end.min(shortcut.steps.start));
                stacks.run(source, &cursor.flow.steps[cursor.step..end], moment, visitor);
                cursor.step = end;
            }
        }
        let has_more =
            matches!(cursor.flow.items[cursor.item].1, FlowItem::Steps(end) if cursor.step < end);
        cursor.item += usize::from(!has_more);
    }
}

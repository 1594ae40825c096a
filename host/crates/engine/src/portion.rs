//! Decoded items on their way through an ordered pass, and the bytes that are rendered from them.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use crate::batch::{Batch, Cells};

pub(crate) type AnyPrepared = Box<dyn Any + Send + Sync>;

/// A batch, with what each analysis's worker made of it.
#[derive(Default)]
pub(crate) struct Decoded {
    pub batch: Batch,
    pub prepared: Vec<AnyPrepared>,
    /// The time at which each item is merged. These never fall. It is empty if there is only one
    /// queue of units, and so nothing to merge.
    pub merge_times: Vec<u64>,
    /// The memory that all of this takes.
    pub bytes: usize,
}

impl Decoded {
    #[inline]
    pub fn merge_time(&self, item: usize) -> u64 {
        self.merge_times.get(item).copied().unwrap_or(0)
    }

    /// The memory that the batch's buffers take.
    pub fn batch_bytes(&self) -> usize {
        fn bytes<T>(buffer: &Vec<T>) -> usize {
            buffer.capacity() * size_of::<T>()
        }
        let Batch { flow, rows, listing, .. } = &self.batch;
        let cells = |it: &Cells| size_of::<Cells>() + bytes(&it.values) + bytes(&it.present);
        (flow.bytes() + bytes(&self.merge_times))
            + (bytes(&rows.times) + bytes(&rows.contexts))
            + rows.columns.iter().map(cells).sum::<usize>()
            + (bytes(&listing.packets) + bytes(&listing.bytes) + bytes(&listing.text))
    }

    /// A measure of the work in it. Each step, item, row or packet counts as one, and so does each
    /// cache line, so that a limit on weight is also one on memory.
    pub fn weight(&self) -> usize {
        self.batch.len() + self.batch.flow.steps().len() + self.bytes / 64
    }
}

/// Some consecutive items of one batch.
pub(crate) struct Piece {
    pub queue: usize,
    pub decoded: Arc<Decoded>,
    pub items: Range<usize>,
}

/// A [`Portion`] for all the analyses of a pass.
pub(crate) struct AnyPortion {
    /// By queue, and in trace order within each.
    pub pieces: Vec<Piece>,
    /// The pieces' share of their batches' [weight](Decoded::weight) and memory.
    pub weight: usize,
    pub bytes: usize,
    /// Indices into `pieces`, each with some of its items. It is empty until
    /// [`put_in_order`](Self::put_in_order) fills it.
    order: Vec<(u32, Range<u32>)>,
}

impl AnyPortion {
    pub fn new(mut pieces: Vec<Piece>) -> Self {
        pieces.sort_by_key(|piece| piece.queue);
        let sum = |of_batch: fn(&Decoded) -> usize| {
            let share = |Piece { decoded, items, .. }: &Piece| {
                (of_batch(decoded) * items.len()).div_ceil(decoded.batch.len())
            };
            pieces.iter().map(share).sum()
        };
        Self { weight: sum(Decoded::weight), bytes: sum(|it| it.bytes), pieces, order: Vec::new() }
    }

    pub fn has_several_queues(&self) -> bool {
        self.pieces.first().map(|it| it.queue) != self.pieces.last().map(|it| it.queue)
    }

    /// Merges the pieces by time. The sort is stable, so the lower queue goes first in a tie.
    pub fn put_in_order(&mut self) {
        let pieces = (0..).zip(&self.pieces);
        if !self.has_several_queues() {
            let whole = |(index, Piece { items, .. }): (u32, &Piece)| {
                (index, items.start as u32..items.end as u32)
            };
            return self.order = pieces.map(whole).collect();
        }
        let mut all = Vec::with_capacity(self.pieces.iter().map(|it| it.items.len()).sum());
        for (index, Piece { decoded, items, .. }) in pieces {
            let times = decoded.merge_times[items.clone()].iter().zip(items.start as u32..);
            all.extend(times.map(|(&time, item)| (time, index, item)));
        }
        all.sort_by_key(|&(time, ..)| time);
        self.order = (all.chunk_by(|one, other| one.1 == other.1))
            .map(|run| (run[0].1, run[0].2..run[0].2 + run.len() as u32))
            .collect();
    }

    /// The portion as the pass's analysis with this index sees it.
    pub fn of<P: 'static>(&self, analysis: usize) -> Portion<'_, P> {
        let pieces = self.pieces.iter().map(|Piece { decoded, items, .. }| {
            let prepared = decoded.prepared[analysis].downcast_ref();
            (&decoded.batch, items.clone(), prepared.expect("its own worker made this"))
        });
        Portion { pieces: pieces.collect(), order: &self.order }
    }
}

/// Items that are consecutive in the [`Order`](crate::Order) of a pass. Where one portion ends and
/// the next begins has no meaning.
pub struct Portion<'p, P> {
    /// Each batch that has items here, those items, and what the worker made of the batch.
    pub pieces: Vec<(&'p Batch, Range<usize>, &'p P)>,
    order: &'p [(u32, Range<u32>)],
}

impl<P> Portion<'_, P> {
    /// All the items in order, as indices into [`pieces`](Self::pieces), each with some items.
    #[inline]
    pub fn in_order(&self) -> impl Iterator<Item = (usize, Range<usize>)> + Clone {
        (self.order.iter())
            .map(|(piece, items)| (*piece as usize, items.start as usize..items.end as usize))
    }
}

/// A part of what a worker rendered.
#[derive(Default)]
pub struct Rendered {
    pub bytes: Vec<u8>,
    /// Offsets in `bytes` at which the analysis has something to do in order, each with a number
    /// of its own choice.
    pub marks: Vec<(usize, u64)>,
    /// Which of the pass's analyses it is for.
    pub(crate) analysis: usize,
}

/// Where a worker renders a portion.
pub struct RenderBuffer<'b> {
    /// Append here, and call [`pass_on_if_full`](Self::pass_on_if_full) after each line or record.
    pub rendered: Rendered,
    /// Takes the part so far, and leaves an empty one.
    pub(crate) pass_on: &'b mut dyn FnMut(&mut Rendered),
}

impl RenderBuffer<'_> {
    /// Small enough to stay in the cache, and large enough to make few system calls.
    const PART_BYTES: usize = 128 << 10;

    /// Sends a full buffer to be written. It waits if too many bytes are unwritten.
    #[inline]
    pub fn pass_on_if_full(&mut self) {
        if self.rendered.bytes.len() >= Self::PART_BYTES {
            (self.pass_on)(&mut self.rendered);
        }
    }
}

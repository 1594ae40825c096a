//! Cuts queues of decoded batches into portions, each of which ends before the next begins in time.
//!
//! This is all of the merge by time that must run on one thread, so it moves in strides of many
//! items. Any thread can then put the items of a portion in order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use crate::portion::{AnyPortion, Decoded, Piece};

/// The least weight of a stride. It makes a portion heavy enough to pay for each queue in it.
const MIN_STRIDE: usize = 256;

/// The answer to a request for a queue's next batches.
pub(super) enum Fetched {
    Batches(Vec<Decoded>),
    NotYet,
    End,
}

/// A time and a queue. In a tie the lower queue goes first.
type MergeKey = (u64, usize);

#[derive(Default)]
struct QueueReader {
    batches: VecDeque<Arc<Decoded>>,
    /// The next item in the first of `batches`. It may be one past the last.
    item: usize,
    /// The last merge time of all the batches so far, which no later item precedes.
    latest: u64,
    /// Its last piece in the portion that is being cut.
    piece: Option<usize>,
}

impl QueueReader {
    /// The time of the next item, or a lower bound if that is in another batch.
    fn next_time(&self) -> u64 {
        let time = |first: &Arc<Decoded>| first.merge_time(self.item.min(first.batch.len() - 1));
        self.batches.front().map_or(self.latest, time)
    }

    fn push(&mut self, mut decoded: Decoded) {
        // An item whose time goes back follows the one before it at once.
        let early = decoded.merge_times.iter_mut().take_while(|time| **time < self.latest);
        early.for_each(|time| *time = self.latest);
        self.latest = decoded.merge_time(decoded.batch.len() - 1);
        self.batches.push_back(Arc::new(decoded));
    }

    /// Adds items of about this weight to `pieces`, and returns their weight.
    fn take(&mut self, queue: usize, weight: usize, pieces: &mut Vec<Piece>) -> usize {
        let (decoded, start) = (&self.batches[0], self.item);
        let (len, whole) = (decoded.batch.len(), decoded.weight());
        self.item = len.min(start + (weight * len).div_ceil(whole));
        match self.piece {
            Some(piece) => pieces[piece].items.end = self.item,
            None => {
                self.piece = Some(pieces.len());
                pieces.push(Piece { queue, decoded: Arc::clone(decoded), items: start..self.item });
            }
        }
        ((self.item - start) * whole).div_ceil(len)
    }

    /// Takes back the items that it has added beyond `end`.
    fn trim(&mut self, end: MergeKey, pieces: &mut [Piece]) {
        let Some(piece) = self.piece.take() else { return };
        let Piece { queue, decoded, items } = &mut pieces[piece];
        if let Some(times) = decoded.merge_times.get(items.clone()) {
            items.end = items.start + times.partition_point(|&time| (time, *queue) <= end);
            self.item = items.end;
        }
    }
}

pub(super) struct Merge {
    readers: Vec<QueueReader>,
    /// The queues that have not ended, by [`QueueReader::next_time`].
    queues: BinaryHeap<Reverse<MergeKey>>,
    /// How many queues the last portion took from.
    breadth: usize,
}

impl Merge {
    pub fn new(queues: usize) -> Self {
        Self {
            readers: (0..queues).map(|_| QueueReader::default()).collect(),
            queues: (0..queues).map(|queue| Reverse((0, queue))).collect(),
            breadth: queues,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.queues.is_empty()
    }

    /// The next portion, of about this weight. It is lighter, or empty, if `fetch` has nothing yet.
    pub fn cut(&mut self, weight: usize, mut fetch: impl FnMut(usize) -> Fetched) -> AnyPortion {
        let stride = (weight / (2 * self.breadth.max(1))).max(MIN_STRIDE.min(weight));
        let (mut pieces, mut taken) = (Vec::new(), 0);
        // The queues that have given items are kept apart, because trimming changes their times.
        let mut giving = BinaryHeap::new();
        let end = loop {
            let is_full = taken >= weight.max(2 * stride * giving.len());
            let heap =
                if giving.peek() > self.queues.peek() { &mut giving } else { &mut self.queues };
            let Some(&Reverse(next @ (time, queue))) = heap.peek() else { break (u64::MAX, 0) };
            if is_full {
                break next;
            }
            let reader = &mut self.readers[queue];
            if reader.batches.pop_front_if(|first| first.batch.len() == reader.item).is_some() {
                (reader.item, reader.piece) = (0, None);
            }
            if reader.batches.is_empty() {
                match fetch(queue) {
                    Fetched::Batches(batches) => batches.into_iter().for_each(|it| reader.push(it)),
                    Fetched::NotYet => break next,
                    Fetched::End => {
                        heap.pop();
                        continue;
                    }
                }
            }
            heap.pop();
            let heap = if reader.next_time() == time {
                taken += reader.take(queue, stride, &mut pieces);
                &mut giving
            } else {
                heap
            };
            heap.push(Reverse((reader.next_time(), queue)));
        };
        if !giving.is_empty() {
            self.breadth = giving.len();
        }
        for Reverse((_, queue)) in giving {
            let reader = &mut self.readers[queue];
            reader.trim(end, &mut pieces);
            self.queues.push(Reverse((reader.next_time(), queue)));
        }
        AnyPortion::new(pieces)
    }
}

/// Sets the time at which each item of a batch is merged: the latest that the batch has shown.
pub(super) fn set_merge_times(Decoded { batch, merge_times, .. }: &mut Decoded) {
    let mut latest = 0;
    merge_times.clear();
    merge_times.extend((0..batch.len()).map(|item| {
        latest = batch.time(item).max(latest);
        latest
    }));
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn decoded(source: usize, times: &[u64]) -> Decoded {
        let mut decoded = Decoded { prepared: vec![Box::new(())], ..Decoded::default() };
        decoded.batch.source = source;
        (decoded.batch.rows.len, decoded.batch.rows.times) = (times.len(), times.to_vec());
        set_merge_times(&mut decoded);
        decoded
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn portions_hold_the_earliest_next_item_each_time(
            steps in vec(vec(-2..6i64, 0..60), 1..6),
            batch_len in 1..20usize,
            weight in 1..40usize,
            delays in vec(any::<bool>(), 0..20),
        ) {
            let times = Vec::from_iter(steps.iter().map(|steps| {
                let walk = steps.iter().scan(0u64, |time, &step| {
                    *time = time.saturating_add_signed(step);
                    Some(*time)
                });
                Vec::from_iter(walk)
            }));
            let mut left = Vec::from_iter(times.iter().map(|times| &times[..]));
            let expected = Vec::from_iter(std::iter::from_fn(|| {
                let next = (0..left.len()).filter_map(|it| Some((*left[it].first()?, it))).min()?;
                left[next.1].split_off_first();
                Some(next)
            }));

            let mut batches = Vec::from_iter(times.iter().map(|times| times.chunks(batch_len)));
            let (mut merge, mut delays) = (Merge::new(times.len()), delays.into_iter());
            let mut found = Vec::new();
            while !merge.has_ended() {
                let mut portion = merge.cut(weight, |queue| match delays.next() {
                    Some(true) => Fetched::NotYet,
                    _ => (batches[queue].next())
                        .map_or(Fetched::End, |times| Fetched::Batches(vec![decoded(queue, times)])),
                });
                portion.put_in_order();
                let portion = portion.of::<()>(0);
                for (piece, items) in portion.in_order() {
                    let (batch, ..) = portion.pieces[piece];
                    found.extend(items.map(|item| (batch.time(item), batch.source)));
                }
            }
            prop_assert_eq!(found, expected);
        }
    }
}

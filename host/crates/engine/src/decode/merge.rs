//! Hands decoded items to the analyses in order: a k-way merge by time of queues of units.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};

use hwtrace_capture::Result;
use hwtrace_plugin_api::Unit;

use super::decoder_thread::ProcessedBatch;
use crate::analysis::ConsumeFn;

/// The next batches of a unit. A large unit comes in several such parts.
pub(super) struct UnitPart {
    pub batches: Vec<ProcessedBatch>,
    pub is_last: bool,
}

impl UnitPart {
    pub fn last(batches: Vec<ProcessedBatch>) -> Self {
        Self { batches, is_last: true }
    }
}

/// Decodes units, on this thread or on others.
pub(super) trait Executor<'u> {
    type Handle;

    fn submit(&mut self, unit: &'u Unit) -> Self::Handle;
    /// Waits for the next part of a unit that was submitted.
    fn wait(&mut self, handle: &Self::Handle) -> Result<UnitPart>;
}

/// The reading position in one queue.
struct QueueReader<'u, E: Executor<'u>> {
    waiting: VecDeque<&'u Unit>,
    submitted: VecDeque<E::Handle>,
    batches: VecDeque<ProcessedBatch>,
    /// The next item in the first of `batches`.
    item: usize,
}

impl<'u, E: Executor<'u>> QueueReader<'u, E> {
    fn new(waiting: VecDeque<&'u Unit>) -> Self {
        Self { waiting, submitted: VecDeque::new(), batches: VecDeque::new(), item: 0 }
    }

    fn submit_ahead(&mut self, ahead: usize, executor: &mut E) {
        let wanted = ahead.saturating_sub(self.submitted.len()).min(self.waiting.len());
        self.submitted.extend(self.waiting.drain(..wanted).map(|unit| executor.submit(unit)));
    }

    /// Waits until the next item is decoded, and returns its time; `None` at the end of the queue.
    fn next_time(&mut self, ahead: usize, executor: &mut E) -> Result<Option<u64>> {
        while self.batches.is_empty() {
            let Some(handle) = self.submitted.pop_front() else { return Ok(None) };
            self.submit_ahead(ahead, executor);
            let part = executor.wait(&handle)?;
            if !part.is_last {
                self.submitted.push_front(handle);
            }
            self.batches = part.batches.into();
        }
        Ok(Some(self.batches[0].batch.time(self.item)))
    }

    /// Hands on the next item, and those after it in its batch for as long as their time `is_due`.
    /// With no `is_due`, that is the rest of the batch.
    fn consume(
        &mut self,
        is_due: Option<impl Fn(u64) -> bool>,
        consumers: &mut [ConsumeFn<'_>],
    ) -> Result<()> {
        let batch = &self.batches[0].batch;
        let len = batch.len();
        let not_due =
            is_due.and_then(|is_due| (self.item + 1..len).find(|&item| !is_due(batch.time(item))));
        self.batches[0].hand_over(self.item..not_due.unwrap_or(len), consumers)?;
        self.item = not_due.unwrap_or(0);
        if not_due.is_none() {
            self.batches.pop_front();
        }
        Ok(())
    }
}

/// Feeds the consumers every item, always from the queue whose next item is the earliest. Each
/// queue keeps `ahead` units submitted.
pub(super) fn merge<'u, E: Executor<'u>>(
    queues: Vec<VecDeque<&'u Unit>>,
    ahead: usize,
    executor: &mut E,
    consumers: &mut [ConsumeFn<'_>],
) -> Result<()> {
    let mut readers = Vec::from_iter(queues.into_iter().map(QueueReader::<E>::new));
    readers.iter_mut().for_each(|reader| reader.submit_ahead(ahead, executor));
    let mut others = BinaryHeap::new();
    for (queue, reader) in readers.iter_mut().enumerate() {
        others.extend(reader.next_time(ahead, executor)?.map(|time| Reverse((time, queue))));
    }
    // The earliest queue is kept out of the heap, so a long run from one queue never touches it.
    let mut earliest = others.pop();
    while let Some(Reverse((_, queue))) = earliest {
        let second = others.peek().copied();
        let is_due = second.map(|Reverse(second)| move |time| (time, queue) < second);
        readers[queue].consume(is_due, consumers)?;
        let own = readers[queue].next_time(ahead, executor)?.map(|time| Reverse((time, queue)));
        earliest = match (own, others.peek_mut()) {
            (Some(own), Some(mut second)) if *second > own => {
                Some(std::mem::replace(&mut *second, own))
            }
            (None, second) => second.map(PeekMut::pop),
            (own, _) => own,
        };
    }
    Ok(())
}

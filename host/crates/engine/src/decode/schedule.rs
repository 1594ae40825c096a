//! Spreads a pass's units over threads, and puts their batches back in order.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, mpsc};
use std::thread::{self, ScopedJoinHandle};

use hwtrace_capture::Result;
use hwtrace_plugin_api::Unit;

use super::losses::LossCounter;
use super::pass::Pass;
use super::thread::{DecoderThread, ProcessedBatch};
use crate::analysis::{Callbacks, ConsumeFn, Order, ProcessFn};

/// How many units each thread may decode ahead of the consumer. This is what bounds memory.
const UNITS_AHEAD: usize = 3;
/// A tight loop packs many times the usual steps into a unit. So a unit goes to the consumer in
/// parts of this many steps and items, and its thread waits once a few are unread.
const PART_LEN: usize = 1 << 18;
const PARTS_AHEAD: usize = 3;

pub(super) fn decode<'a>(
    pass: &Pass<'a>,
    units: &[Unit],
    threads: usize,
    attached: Vec<Callbacks<'_>>,
) -> Result<Vec<LossCounter<'a>>> {
    let mut lanes: Vec<Vec<ProcessFn<'_>>> = (0..threads).map(|_| Vec::new()).collect();
    let mut consumers = Vec::new();
    for Callbacks { processes, consume } in attached {
        lanes.iter_mut().zip(processes).for_each(|(lane, process)| lane.push(process));
        consumers.push(consume);
    }
    if pass.needs.order == Order::Any {
        return in_any_order(pass, units, lanes);
    }
    let queues = queues(pass, units);
    if threads == 1 {
        let tally = DecoderThread::run(pass, lanes.remove(0), |lane| match &queues[..] {
            [only] => only.iter().try_for_each(|unit| feed(lane, unit, &mut consumers)),
            _ => merge(queues, 1, &mut Inline(lane), &mut consumers),
        });
        return Ok(vec![tally?]);
    }
    // With several queues, all threads could be waiting while the consumer needs another unit.
    let part_len = if queues.len() == 1 { PART_LEN } else { usize::MAX };
    let (tasks, pending) = mpsc::channel::<Task<'_>>();
    let pending = Mutex::new(pending);
    let serve = |lane: &mut DecoderThread<'_, '_, '_>| {
        while let Some((unit, reply)) = next_task(&pending) {
            // The consumer has gone only if it failed, and then it has the error to give.
            let send = |part| _ = reply.send(part);
            let mut hand_on = |batches| send(Ok(Part { batches, is_last: false }));
            send(lane.decode_in_parts(unit, part_len, &mut hand_on).map(Part::last));
        }
        Ok(())
    };
    thread::scope(|scope| {
        let spawn = |processes| {
            scope.spawn(|| {
                // Dropping a task tells the consumer that this lane could not start.
                DecoderThread::run(pass, processes, serve)
                    .inspect_err(|_| while next_task(&pending).is_some() {})
            })
        };
        let handles: Vec<_> = lanes.into_iter().map(spawn).collect();
        let ahead = (UNITS_AHEAD * threads).div_ceil(queues.len());
        let merged = merge(queues, ahead, &mut Pool(tasks), &mut consumers);
        join(handles).and_then(|tallies| merged.map(|()| tallies))
    })
}

/// Decodes a unit straight into the consumers.
fn feed(
    lane: &mut DecoderThread<'_, '_, '_>,
    unit: &Unit,
    consumers: &mut [ConsumeFn<'_>],
) -> Result<()> {
    let mut status = Ok(());
    let mut take = |part: Vec<ProcessedBatch>| {
        if status.is_ok() {
            status = part.iter().try_for_each(|it| hand_over(it, 0..it.batch.len(), consumers));
        }
    };
    let last = lane.decode_in_parts(unit, PART_LEN, &mut take)?;
    take(last);
    status
}

fn hand_over(
    ProcessedBatch { batch, prepared }: &ProcessedBatch,
    items: Range<usize>,
    consumers: &mut [ConsumeFn<'_>],
) -> Result<()> {
    let mut pairs = consumers.iter_mut().zip(prepared);
    pairs.try_for_each(|(consume, prepared)| consume(batch, items.clone(), prepared))
}

fn in_any_order<'a>(
    pass: &Pass<'a>,
    units: &[Unit],
    mut lanes: Vec<Vec<ProcessFn<'_>>>,
) -> Result<Vec<LossCounter<'a>>> {
    let next = AtomicUsize::new(0);
    let work = |processes| {
        let outcome = DecoderThread::run(pass, processes, |lane| {
            while let Some(unit) = units.get(next.fetch_add(1, Ordering::Relaxed)) {
                lane.decode(unit)?;
            }
            Ok(())
        });
        outcome.inspect_err(|_| next.store(units.len(), Ordering::Relaxed))
    };
    let own = lanes.remove(0);
    thread::scope(|scope| {
        let handles: Vec<_> =
            lanes.into_iter().map(|processes| scope.spawn(|| work(processes))).collect();
        let own = work(own);
        let mut tallies = join(handles)?;
        tallies.push(own?);
        Ok(tallies)
    })
}

fn join<T>(handles: Vec<ScopedJoinHandle<'_, Result<T>>>) -> Result<Vec<T>> {
    let results = handles.into_iter().map(ScopedJoinHandle::join);
    results.map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
}

/// The units as queues to merge by time. Any other order is one queue, which merges to itself.
fn queues<'u>(pass: &Pass<'_>, units: &'u [Unit]) -> Vec<VecDeque<&'u Unit>> {
    if pass.needs.order != Order::ByTime {
        return vec![units.iter().collect()];
    }
    let mut queues = vec![VecDeque::new(); pass.trace.schema.sources.len()];
    units.iter().for_each(|unit| queues[unit.source as usize].push_back(unit));
    queues.retain(|queue| !queue.is_empty());
    queues
}

/// The next batches of a unit.
struct Part {
    batches: Vec<ProcessedBatch>,
    is_last: bool,
}

impl Part {
    fn last(batches: Vec<ProcessedBatch>) -> Self {
        Self { batches, is_last: true }
    }
}

/// A way to get units decoded.
trait Supplier<'u> {
    type Ticket;

    fn order(&mut self, unit: &'u Unit) -> Self::Ticket;
    fn collect(&mut self, ticket: &Self::Ticket) -> Result<Part>;
}

/// Decodes on the consumer's thread, when a unit is due.
struct Inline<'i, 'l, 'a, 'w>(&'i mut DecoderThread<'l, 'a, 'w>);

impl<'u> Supplier<'u> for Inline<'_, '_, '_, '_> {
    type Ticket = &'u Unit;

    fn order(&mut self, unit: &'u Unit) -> &'u Unit {
        unit
    }

    fn collect(&mut self, unit: &&'u Unit) -> Result<Part> {
        self.0.decode(unit).map(Part::last)
    }
}

type Task<'u> = (&'u Unit, mpsc::SyncSender<Result<Part>>);

fn next_task<'u>(pending: &Mutex<mpsc::Receiver<Task<'u>>>) -> Option<Task<'u>> {
    pending.lock().ok()?.recv().ok()
}

/// Decodes on other threads, as soon as one is free.
struct Pool<'u>(mpsc::Sender<Task<'u>>);

impl<'u> Supplier<'u> for Pool<'u> {
    type Ticket = mpsc::Receiver<Result<Part>>;

    fn order(&mut self, unit: &'u Unit) -> Self::Ticket {
        let (reply, ticket) = mpsc::sync_channel(PARTS_AHEAD);
        self.0.send((unit, reply)).expect("the queue outlives the pool");
        ticket
    }

    fn collect(&mut self, ticket: &Self::Ticket) -> Result<Part> {
        // The lane's own error comes first, when the threads are joined.
        ticket.recv().unwrap_or_else(|_| {
            Err(hwtrace_capture::Error::Input("a decoding thread stopped".to_owned()))
        })
    }
}

/// The reading position in one queue.
struct Cursor<'u, Ticket> {
    waiting: VecDeque<&'u Unit>,
    ordered: VecDeque<Ticket>,
    batches: VecDeque<ProcessedBatch>,
    item: usize,
}

impl<'u, Ticket> Cursor<'u, Ticket> {
    fn order_ahead(&mut self, ahead: usize, supplier: &mut impl Supplier<'u, Ticket = Ticket>) {
        let wanted = ahead.saturating_sub(self.ordered.len()).min(self.waiting.len());
        self.ordered.extend(self.waiting.drain(..wanted).map(|unit| supplier.order(unit)));
    }

    /// The time of the next item, once it is decoded; `None` at the end.
    fn next_time(
        &mut self,
        ahead: usize,
        supplier: &mut impl Supplier<'u, Ticket = Ticket>,
    ) -> Result<Option<u64>> {
        while self.batches.is_empty() {
            let Some(ticket) = self.ordered.pop_front() else { return Ok(None) };
            self.order_ahead(ahead, supplier);
            let part = supplier.collect(&ticket)?;
            if !part.is_last {
                self.ordered.push_front(ticket);
            }
            self.batches = part.batches.into();
        }
        Ok(Some(self.batches[0].batch.time(self.item)))
    }

    /// Hands on the next item, and those after it in its batch while `is_due`.
    fn consume(
        &mut self,
        is_due: Option<impl Fn(u64) -> bool>,
        consumers: &mut [ConsumeFn<'_>],
    ) -> Result<()> {
        let batch = &self.batches[0].batch;
        let len = batch.len();
        let not_due =
            is_due.and_then(|is_due| (self.item + 1..len).find(|&item| !is_due(batch.time(item))));
        hand_over(&self.batches[0], self.item..not_due.unwrap_or(len), consumers)?;
        self.item = not_due.unwrap_or(0);
        if not_due.is_none() {
            self.batches.pop_front();
        }
        Ok(())
    }
}

/// Feeds the consumers every item, always from the queue whose next one is the earliest.
fn merge<'u>(
    queues: Vec<VecDeque<&'u Unit>>,
    ahead: usize,
    supplier: &mut impl Supplier<'u>,
    consumers: &mut [ConsumeFn<'_>],
) -> Result<()> {
    let mut cursors: Vec<_> = (queues.into_iter())
        .map(|waiting| Cursor {
            waiting,
            ordered: VecDeque::new(),
            batches: VecDeque::new(),
            item: 0,
        })
        .collect();
    cursors.iter_mut().for_each(|cursor| cursor.order_ahead(ahead, supplier));
    let mut others = BinaryHeap::new();
    for (queue, cursor) in cursors.iter_mut().enumerate() {
        others.extend(cursor.next_time(ahead, supplier)?.map(|time| Reverse((time, queue))));
    }
    let mut earliest = others.pop();
    while let Some(Reverse((_, queue))) = earliest {
        let rival = others.peek().copied();
        let is_due = rival.map(|Reverse(rival)| move |time| (time, queue) < rival);
        cursors[queue].consume(is_due, consumers)?;
        let own = cursors[queue].next_time(ahead, supplier)?.map(|time| Reverse((time, queue)));
        earliest = match (own, others.peek_mut()) {
            (Some(own), Some(mut rival)) if *rival > own => {
                Some(std::mem::replace(&mut *rival, own))
            }
            (None, rival) => rival.map(PeekMut::pop),
            (own, _) => own,
        };
    }
    Ok(())
}

//! Spreads a pass's units over threads.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, mpsc};
use std::thread::{self, ScopedJoinHandle};

use hwtrace_capture::{Error, Result};
use hwtrace_plugin_api::Unit;

use super::decoder_thread::{DecoderThread, ProcessedBatch};
use super::losses::LossCounter;
use super::merge::{Executor, UnitPart, merge};
use super::pass::Pass;
use super::progress::DecodeProgress;
use crate::analysis::{Callbacks, ConsumeFn, Order, ProcessFn};

/// How many units each thread may decode ahead of the consumer. This is what bounds memory.
const UNITS_AHEAD: usize = 3;
/// A tight loop packs many times the usual number of steps into a unit. So a unit goes to the
/// consumer in parts of this many steps and items, and its thread waits while a few are unread.
const PART_LEN: usize = 1 << 18;
const PARTS_AHEAD: usize = 3;

/// Decodes `units` for the analyses behind `callbacks`, and returns each thread's losses.
pub(super) fn decode<'a>(
    pass: &Pass<'a>,
    progress: &DecodeProgress<'_>,
    units: &[Unit],
    threads: usize,
    callbacks: Vec<Callbacks<'_>>,
) -> Result<Vec<LossCounter<'a>>> {
    let mut by_thread: Vec<Vec<ProcessFn<'_>>> = (0..threads).map(|_| Vec::new()).collect();
    let mut consumers = Vec::new();
    for Callbacks { workers, consume } in callbacks {
        by_thread.iter_mut().zip(workers).for_each(|(own, worker)| own.push(worker));
        consumers.push(consume);
    }
    if pass.needs.order == Order::Any {
        return in_any_order(pass, progress, units, by_thread);
    }
    let queues = queues(pass, units);
    if threads == 1 {
        let losses =
            DecoderThread::run(pass, progress, by_thread.remove(0), |thread| match &queues[..] {
                [only] => only.iter().try_for_each(|unit| feed(thread, unit, &mut consumers)),
                _ => merge(queues, 1, thread, &mut consumers),
            });
        return Ok(vec![losses?]);
    }
    // With several queues, units must come whole. Otherwise every thread could be blocked on an
    // unread part while the merge waits for a unit that no thread has started.
    let part_len = if queues.len() == 1 { PART_LEN } else { usize::MAX };
    let (jobs, pending) = mpsc::channel::<DecodeJob<'_>>();
    let pending = Mutex::new(pending);
    let serve = |thread: &mut DecoderThread<'_, '_, '_>| {
        while let Some((unit, reply)) = next_job(&pending) {
            // A send fails only after the consumer has failed, and the consumer reports that.
            let send = |part| _ = reply.send(part);
            let mut hand_on = |batches| send(Ok(UnitPart { batches, is_last: false }));
            send(thread.decode_in_parts(unit, part_len, &mut hand_on).map(UnitPart::last));
        }
        Ok(())
    };
    thread::scope(|scope| {
        let spawn = |workers| {
            scope.spawn(|| {
                // A thread that cannot start drops its jobs, so the consumer does not wait for
                // them.
                DecoderThread::run(pass, progress, workers, serve)
                    .inspect_err(|_| while next_job(&pending).is_some() {})
            })
        };
        let handles: Vec<_> = by_thread.into_iter().map(spawn).collect();
        let ahead = (UNITS_AHEAD * threads).div_ceil(queues.len());
        let merged = merge(queues, ahead, &mut JobQueue(jobs), &mut consumers);
        join(handles).and_then(|losses| merged.map(|()| losses))
    })
}

/// Decodes a unit straight into the consumers.
fn feed(
    thread: &mut DecoderThread<'_, '_, '_>,
    unit: &Unit,
    consumers: &mut [ConsumeFn<'_>],
) -> Result<()> {
    let mut status = Ok(());
    let mut take = |part: Vec<ProcessedBatch>| {
        if status.is_ok() {
            status = part.iter().try_for_each(|it| it.hand_over(0..it.batch.len(), consumers));
        }
    };
    let last = thread.decode_in_parts(unit, PART_LEN, &mut take)?;
    take(last);
    status
}

/// Every thread, the caller's included, takes the next unit whenever it is free.
fn in_any_order<'a>(
    pass: &Pass<'a>,
    progress: &DecodeProgress<'_>,
    units: &[Unit],
    mut by_thread: Vec<Vec<ProcessFn<'_>>>,
) -> Result<Vec<LossCounter<'a>>> {
    let next = AtomicUsize::new(0);
    let work = |workers| {
        let outcome = DecoderThread::run(pass, progress, workers, |thread| {
            while let Some(unit) = units.get(next.fetch_add(1, Ordering::Relaxed)) {
                thread.decode(unit)?;
            }
            Ok(())
        });
        // One thread's error stops the others.
        outcome.inspect_err(|_| next.store(units.len(), Ordering::Relaxed))
    };
    let own = by_thread.remove(0);
    thread::scope(|scope| {
        let handles: Vec<_> =
            by_thread.into_iter().map(|workers| scope.spawn(|| work(workers))).collect();
        let own = work(own);
        let mut losses = join(handles)?;
        losses.push(own?);
        Ok(losses)
    })
}

fn join<T>(handles: Vec<ScopedJoinHandle<'_, Result<T>>>) -> Result<Vec<T>> {
    let results = handles.into_iter().map(ScopedJoinHandle::join);
    results.map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
}

/// One queue of units for each source if they are to be merged by time, and otherwise one in all.
fn queues<'u>(pass: &Pass<'_>, units: &'u [Unit]) -> Vec<VecDeque<&'u Unit>> {
    if pass.needs.order != Order::ByTime {
        return vec![units.iter().collect()];
    }
    let mut queues = vec![VecDeque::new(); pass.trace.schema.sources.len()];
    units.iter().for_each(|unit| queues[unit.source as usize].push_back(unit));
    queues.retain(|queue| !queue.is_empty());
    queues
}

/// With a single thread, a unit is decoded only when the merge waits for it.
impl<'u> Executor<'u> for DecoderThread<'_, '_, '_> {
    type Handle = &'u Unit;

    fn submit(&mut self, unit: &'u Unit) -> &'u Unit {
        unit
    }

    fn wait(&mut self, unit: &&'u Unit) -> Result<UnitPart> {
        self.decode(unit).map(UnitPart::last)
    }
}

/// A unit to decode, and where to send its parts.
type DecodeJob<'u> = (&'u Unit, mpsc::SyncSender<Result<UnitPart>>);

fn next_job<'u>(pending: &Mutex<mpsc::Receiver<DecodeJob<'u>>>) -> Option<DecodeJob<'u>> {
    pending.lock().ok()?.recv().ok()
}

/// Has each unit decoded by the first thread that is free.
struct JobQueue<'u>(mpsc::Sender<DecodeJob<'u>>);

impl<'u> Executor<'u> for JobQueue<'u> {
    type Handle = mpsc::Receiver<Result<UnitPart>>;

    fn submit(&mut self, unit: &'u Unit) -> Self::Handle {
        let (reply, handle) = mpsc::sync_channel(PARTS_AHEAD);
        self.0.send((unit, reply)).expect("the receiver outlives the merge");
        handle
    }

    fn wait(&mut self, handle: &Self::Handle) -> Result<UnitPart> {
        // The thread's own error replaces this one when the threads are joined.
        handle.recv().unwrap_or_else(|_| Err(Error::Input("a decoding thread stopped".to_owned())))
    }
}

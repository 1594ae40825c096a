//! Passes the rows that one thread makes in order, such as those of calls, to another analysis.
//!
//! That analysis gets them as it would get a plugin's: its workers take batches on any thread, and
//! their results come to it in order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};

use hwtrace_capture::Result;
use hwtrace_engine::{Analysis, Batch, Input, Needs, Query, Rows, Worker};
use hwtrace_program::lock;

/// Rows go on once there are this many.
const BATCH_LEN: usize = 4096;
/// One thread makes all the rows, so it can keep only a few others busy, and more batches would
/// just take memory.
const MAX_UNFINISHED: usize = 32;

/// An analysis that makes rows in order.
pub trait RowMaker<'a>: Analysis<'a, Worker = ()> {
    /// How many rows it holds.
    fn len(&self) -> usize;
    /// Moves those into `rows`, whose buffers it may reuse.
    fn move_rows(&mut self, rows: &mut Rows);
    /// Makes the rows that the end of the trace gives.
    fn end(&mut self);
}

/// A query that gives all the rows of `maker` to `taker`, and then returns both.
pub fn relay<'a, M: RowMaker<'a> + 'a, A: Analysis<'a> + 'a>(
    input: &'a Input<'a>,
    maker: M,
    taker: A,
) -> Query<'a, (M, A)> {
    let own = RelayWorker { inner: taker.worker(), waiting: Arc::default() };
    let limit = (4 * input.tuning.threads.saturating_sub(1)).min(MAX_UNFINISHED);
    let (unfinished, spare, others) = Default::default();
    let relay = Relay { maker, taker, own, others, unfinished, limit, spare };
    Query::of(relay).then(|relay, _| relay.finish())
}

/// A batch, and what a worker made of it.
type Finished<W> = (Batch, <W as Worker>::Prepared);

struct Relay<'a, M, A: Analysis<'a>> {
    maker: M,
    taker: A,
    /// The worker for the batches that the other threads do not get to.
    own: RelayWorker<A::Worker>,
    others: Vec<A::Worker>,
    /// The batches that have not come back, the oldest first, and the most that there may be.
    unfinished: VecDeque<Receiver<Finished<A::Worker>>>,
    limit: usize,
    spare: Vec<Batch>,
}

impl<'a, M: RowMaker<'a>, A: Analysis<'a>> Relay<'a, M, A> {
    /// Sends the maker's rows on, and takes batches back until at most `limit` are out.
    fn pass_on(&mut self, limit: usize) -> Result<()> {
        let mut batch = self.spare.pop().unwrap_or_default();
        self.maker.move_rows(&mut batch.rows);
        let (sender, receiver) = sync_channel(1);
        lock(&self.own.waiting).push_back((batch, sender));
        self.unfinished.push_back(receiver);
        while let Some(oldest) = self.unfinished.front() {
            let (batch, prepared) = match oldest.try_recv() {
                Ok(finished) => finished,
                Err(_) if self.unfinished.len() <= limit => break,
                Err(_) if self.own.process_oldest() => continue,
                Err(_) => oldest.recv().expect("no worker has panicked"),
            };
            self.unfinished.pop_front();
            self.taker.in_order(&batch, 0..batch.len(), &prepared)?;
            self.spare.push(batch);
        }
        Ok(())
    }

    fn finish(mut self) -> Result<(M, A)> {
        self.maker.end();
        self.pass_on(0)?;
        self.others.push(self.own.inner);
        self.taker.merge_all(self.others);
        Ok((self.maker, self.taker))
    }
}

impl<'a, M: RowMaker<'a>, A: Analysis<'a>> Analysis<'a> for Relay<'a, M, A> {
    type Worker = RelayWorker<A::Worker>;

    fn needs(&self) -> Needs {
        self.maker.needs()
    }

    fn worker(&self) -> Self::Worker {
        RelayWorker { inner: self.taker.worker(), waiting: self.own.waiting.clone() }
    }

    fn in_order(&mut self, batch: &Batch, items: Range<usize>, (): &()) -> Result<()> {
        self.maker.in_order(batch, items, &())?;
        if self.maker.len() < BATCH_LEN { Ok(()) } else { self.pass_on(self.limit) }
    }

    fn waiting_jobs(&self) -> usize {
        lock(&self.own.waiting).len()
    }

    fn merge(&mut self, worker: Self::Worker) {
        self.others.push(worker.inner);
    }
}

/// The batches that no thread has taken, each with where to send it when it is finished.
type Waiting<W> = Mutex<VecDeque<(Batch, SyncSender<Finished<W>>)>>;

struct RelayWorker<W: Worker> {
    inner: W,
    waiting: Arc<Waiting<W>>,
}

impl<W: Worker> RelayWorker<W> {
    /// Returns whether a batch was waiting.
    fn process_oldest(&mut self) -> bool {
        let Some((batch, sender)) = lock(&self.waiting).pop_front() else { return false };
        let prepared = self.inner.process(&batch);
        // Nobody receives it if the decode has failed meanwhile.
        _ = sender.send((batch, prepared));
        true
    }
}

impl<W: Worker> Worker for RelayWorker<W> {
    type Prepared = ();

    fn process(&mut self, _: &Batch) {}

    fn do_job(&mut self) {
        self.process_oldest();
    }
}

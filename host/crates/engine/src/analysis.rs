//! The traits that a consumer of decoded trace implements.
//!
//! Each batch first goes to a [`Worker`] on the thread that decoded it. That is the place for
//! counting and formatting. If the analysis asked for an [`Order`], the batch then goes, with what
//! the worker made of it, to [`Analysis::in_order`] on one thread.
//!
//! An analysis whose result is a stream of bytes can ask to [render](Needs::renders) instead. The
//! workers then get the items a [`Portion`] at a time, already in order, and only
//! [`Analysis::join`] and [`Analysis::write`] run on one thread.
//!
//! Work in order can also leave [jobs](Analysis::waiting_jobs), which the other threads then do.

use std::marker::PhantomData;
use std::ops::Range;

use hwtrace_capture::Result;
use hwtrace_plugin_api::Unit;

use crate::batch::Batch;
use crate::portion::{AnyPortion, AnyPrepared, Decoded, Portion, RenderBuffer, Rendered};

/// What to decode a trace into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Flow,
    /// The rows of the schema's table with this index.
    Table(usize),
    Packets,
}

/// The order in which [`Analysis::in_order`] sees items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    /// No order is needed, and [`Analysis::in_order`] is never called.
    Any,
    /// Each source's batches in trace order, with the sources interleaved in no fixed way. A batch
    /// of flow may have lost everything between its first step and its last. That is enough to join
    /// the workers' results at the boundaries, and takes far less memory.
    Seams,
    /// All the items of the first source, then all those of the next.
    BySource,
    /// Each source's items in trace order, merged by time; the lower source goes first in a tie.
    ByTime,
}

/// Some units of a trace, picked from those that [`plan`](crate::plan) gives. Their size does not
/// come from [`Tuning`](crate::Tuning), so a result that rests on them alone does not depend on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnitList {
    pub unit_bytes: u64,
    pub units: Vec<Unit>,
}

impl UnitList {
    /// Keeps the first unit of every `stride`, which spreads a sample evenly over the trace.
    pub(crate) fn step_by(self, stride: usize) -> Self {
        Self { units: self.units.into_iter().step_by(stride.max(1)).collect(), ..self }
    }
}

/// What an analysis asks of a decode.
#[derive(Clone, Debug)]
pub struct Needs {
    /// An index into [`Input::traces`](crate::Input::traces).
    pub trace: usize,
    pub stream: Stream,
    pub order: Order,
    /// The columns that it reads.
    pub columns: Vec<usize>,
    /// Whether it reads times or cycle counts.
    pub time: bool,
    /// Whether it reads the contexts of rows. Flow always has them.
    pub contexts: bool,
    /// Whether it also reads the flow or the rows that the filters leave out, up to the end of `--time`,
    /// as call stacks must. It finds the rows that pass with a [`RowFilter`](crate::select::RowFilter).
    pub history: bool,
    /// Whether it makes rows of its own from the flow. It then applies `--where` itself, and also
    /// reads the flow after `--time`, in which a row may end.
    pub makes_rows: bool,
    /// Gives flow another context for each interval of this many nanoseconds.
    pub interval: Option<u64>,
    /// Whether processes that load one build may share its blocks, wherever they load it. A block
    /// then has the addresses and the mapping of one of them, which is right for its names and its
    /// code, and [`Slides`](crate::Slides) gives its run-time addresses.
    pub shares_blocks: bool,
    /// Whether its items go to [`Worker::render`], in place of [`Analysis::in_order`].
    pub renders: bool,
    /// Whether [`Analysis::in_order`] reads no flow but what its worker prepared, and the time of each
    /// batch's first item. A merge by time can then move in whole batches.
    pub reads_only_prepared: bool,
    /// The only units to decode; `None` for the whole trace.
    pub only: Option<UnitList>,
}

impl Needs {
    pub fn new(trace: usize, stream: Stream, order: Order) -> Self {
        Self {
            trace,
            stream,
            order,
            columns: Vec::new(),
            time: order == Order::ByTime,
            contexts: false,
            history: false,
            makes_rows: false,
            interval: None,
            shares_blocks: false,
            renders: false,
            reads_only_prepared: false,
            only: None,
        }
    }

    /// Widens these needs to cover `other`'s too. If one decode cannot serve both, it changes
    /// nothing and returns false.
    pub fn absorb(&mut self, other: &Self) -> bool {
        let orders_clash =
            self.order != other.order && self.order.min(other.order) >= Order::BySource;
        let kind = |it: &Self| (it.trace, it.stream, it.makes_rows, it.interval);
        if kind(self) != kind(other) || self.only != other.only || orders_clash {
            return false;
        }
        self.reads_only_prepared =
            [&*self, other].iter().all(|it| it.reads_only_prepared || it.order == Order::Any);
        self.order = self.order.max(other.order);
        self.columns.extend(&other.columns);
        self.time |= other.time;
        self.contexts |= other.contexts;
        self.history |= other.history;
        self.renders |= other.renders;
        self.shares_blocks &= other.shares_blocks;
        true
    }
}

/// A consumer of one decode. Its result must not depend on how the items fall into batches.
pub trait Analysis<'a> {
    type Worker: Worker + 'a;

    fn needs(&self) -> Needs;

    /// Makes the state for one thread.
    fn worker(&self) -> Self::Worker;

    /// Takes each batch once, before any of its items are put in order. A source's batches come in
    /// trace order, so this is the place to give `prepared` what it needs from those before.
    fn join(&mut self, _batch: &Batch, _prepared: &mut <Self::Worker as Worker>::Prepared) {}

    /// Takes the next `items` in the order that it asked for. A batch may come in several parts.
    fn in_order(
        &mut self,
        _batch: &Batch,
        _items: Range<usize>,
        _prepared: &<Self::Worker as Worker>::Prepared,
    ) -> Result<()> {
        Ok(())
    }

    /// How many jobs its work in order has left for [`Worker::do_job`]. The other threads may never
    /// get to them, so it must do them itself when they pile up, and after the decode.
    fn waiting_jobs(&self) -> usize {
        0
    }

    /// Takes the next part of what the workers [rendered](Worker::render).
    fn write(&mut self, _part: &Rendered) -> Result<()> {
        Ok(())
    }

    /// Takes a thread's state back, after the last batch.
    fn merge(&mut self, _worker: Self::Worker) {}

    /// Takes all the threads' states back. An analysis that can merge them in parallel overrides
    /// this instead.
    fn merge_all(&mut self, workers: Vec<Self::Worker>) {
        workers.into_iter().for_each(|worker| self.merge(worker));
    }
}

/// The part of an analysis that runs on each decoding thread.
pub trait Worker: Send {
    /// What it hands to [`Analysis::in_order`] with each batch.
    type Prepared: Send + Sync + 'static;

    fn process(&mut self, batch: &Batch) -> Self::Prepared;

    /// The memory that `prepared` holds, which counts against the decode's look-ahead.
    fn bytes_of(_prepared: &Self::Prepared) -> usize {
        0
    }

    /// Turns items into bytes for [`Analysis::write`]. A worker gets only some of the portions.
    fn render(&mut self, _portion: &Portion<'_, Self::Prepared>, _out: &mut RenderBuffer<'_>) {}

    /// Does one of the analysis's [waiting jobs](Analysis::waiting_jobs), if any is left.
    fn do_job(&mut self) {}
}

/// For an analysis that does all of its work in order.
impl Worker for () {
    type Prepared = ();

    fn process(&mut self, _: &Batch) {}
}

/// The object-safe form of [`Worker`].
pub(crate) trait AnyWorker: Send {
    /// Also returns the memory that the result holds.
    fn process(&mut self, batch: &Batch) -> (AnyPrepared, usize);
    fn render(&mut self, portion: &AnyPortion, out: &mut RenderBuffer<'_>);
    fn do_job(&mut self);
}

/// The object-safe form of an analysis's work in order.
pub(crate) trait AnyConsumer {
    fn join(&mut self, decoded: &mut Decoded);
    fn in_order(&mut self, portion: &AnyPortion) -> Result<()>;
    fn waiting_jobs(&self) -> usize;
    fn write(&mut self, part: &Rendered) -> Result<()>;
}

/// An analysis or one of its workers, lent to a pass.
struct Attached<'w, 'a, T> {
    inner: &'w mut T,
    /// The analysis's place among those of the pass, and its own needs.
    index: usize,
    needs: &'w Needs,
    input: PhantomData<&'a ()>,
}

impl<W: Worker> AnyWorker for Attached<'_, '_, W> {
    fn process(&mut self, batch: &Batch) -> (AnyPrepared, usize) {
        let prepared = self.inner.process(batch);
        let bytes = W::bytes_of(&prepared);
        (Box::new(prepared), bytes)
    }

    fn render(&mut self, portion: &AnyPortion, out: &mut RenderBuffer<'_>) {
        if self.needs.renders {
            self.inner.render(&portion.of(self.index), out);
        }
    }

    fn do_job(&mut self) {
        self.inner.do_job();
    }
}

impl<'a, A: Analysis<'a>> AnyConsumer for Attached<'_, 'a, A> {
    fn join(&mut self, Decoded { batch, prepared, .. }: &mut Decoded) {
        let prepared = prepared[self.index].downcast_mut().expect("its own worker made this");
        self.inner.join(batch, prepared);
    }

    fn in_order(&mut self, portion: &AnyPortion) -> Result<()> {
        if self.needs.renders || self.needs.order == Order::Any {
            return Ok(());
        }
        let portion = portion.of(self.index);
        portion.in_order().try_for_each(|(piece, items)| {
            let (batch, _, prepared) = portion.pieces[piece];
            self.inner.in_order(batch, items, prepared)
        })
    }

    fn waiting_jobs(&self) -> usize {
        self.inner.waiting_jobs()
    }

    fn write(&mut self, part: &Rendered) -> Result<()> {
        self.inner.write(part)
    }
}

/// An analysis with its types erased: a worker for each thread, and its work in order.
pub struct Callbacks<'w> {
    pub(crate) workers: Vec<Box<dyn AnyWorker + 'w>>,
    pub(crate) consumer: Box<dyn AnyConsumer + 'w>,
}

/// Runs a decode that calls an analysis's callbacks.
pub type DecodeFn<'d> = Box<dyn FnOnce(Callbacks<'_>) -> Result<()> + 'd>;

/// The object-safe form of [`Analysis`], which lets analyses of different types share a decode.
pub trait AnyAnalysis<'a> {
    fn any_needs(&self) -> Needs;

    /// Makes workers for `threads`, lends them to `decode`, and merges them. `index` is its place
    /// among the analyses of that decode.
    fn attach(&mut self, index: usize, threads: usize, decode: DecodeFn<'_>) -> Result<()>;
}

impl<'a, A: Analysis<'a>> AnyAnalysis<'a> for A {
    fn any_needs(&self) -> Needs {
        self.needs()
    }

    fn attach(&mut self, index: usize, threads: usize, decode: DecodeFn<'_>) -> Result<()> {
        let mut states: Vec<_> = (0..threads).map(|_| self.worker()).collect();
        let (needs, input) = (&self.needs(), PhantomData);
        let attach =
            |inner| Box::new(Attached { inner, index, needs, input }) as Box<dyn AnyWorker>;
        let workers = states.iter_mut().map(attach).collect();
        let consumer = Box::new(Attached { inner: self, index, needs, input });
        decode(Callbacks { workers, consumer })?;
        self.merge_all(states);
        Ok(())
    }
}

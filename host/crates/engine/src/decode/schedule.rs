//! Spreads a pass's work over threads. The calling thread is one of them.

use std::mem::swap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use hwtrace_capture::Result;
use hwtrace_plugin_api::Unit;

use super::backlog::Backlog;
use super::decoder_thread::DecoderThread;
use super::look_ahead::{LookAhead, Ticket};
use super::losses::LossCounter;
use super::merge::set_merge_times;
use super::pass::Pass;
use super::pipeline::{Pipeline, PipelineLink, PipelineState, Sequencer, Wait};
use super::progress::DecodeProgress;
use crate::analysis::{AnyWorker, Callbacks, Order, Stream};
use crate::batch::Batch;
use crate::flow::Flow;
use crate::portion::{AnyPortion, Decoded, RenderBuffer, Rendered};

/// A thread hands on its batches whenever they take this much memory, and when its unit ends.
const HAND_ON_BYTES: usize = 128 << 10;

/// One thread's worker for each analysis.
type Workers<'w> = Vec<Box<dyn AnyWorker + 'w>>;

/// Decodes `units` for the analyses behind `callbacks`, and returns each thread's losses.
pub(super) fn decode<'a>(
    pass: &Pass<'a>,
    progress: &DecodeProgress<'_>,
    units: &[Unit],
    threads: usize,
    callbacks: Vec<Callbacks<'_>>,
) -> Result<Vec<LossCounter<'a>>> {
    let mut by_thread: Vec<Workers<'_>> = (0..threads).map(|_| Vec::new()).collect();
    let mut consumers = Vec::new();
    for Callbacks { workers, consumer } in callbacks {
        by_thread.iter_mut().zip(workers).for_each(|(own, worker)| own.push(worker));
        consumers.push(consumer);
    }
    if pass.needs.order == Order::Any {
        let next = AtomicUsize::new(0);
        let work = |workers| in_any_order(pass, progress, units, &next, workers);
        return spread(by_thread, work, work);
    }
    let look_ahead = LookAhead::new(pass, units, threads);
    let (queues, renders) = (look_ahead.queues(), pass.needs.renders);
    let pipeline = &Pipeline::new(look_ahead, Backlog::new(threads, renders));
    let mut sequencer = Sequencer::new(consumers, pass.input.monitor, renders, queues);
    let work = |link: PipelineLink<'_, '_, '_>, workers| {
        OrderedThread::run(pass, progress, link, workers, queues > 1)
    };
    let losses = spread(
        by_thread,
        |workers| work(PipelineLink { pipeline, sequencer: Some(&mut sequencer) }, workers),
        |workers| work(PipelineLink { pipeline, sequencer: None }, workers),
    )?;
    sequencer.failure.map_or(Ok(losses), Err)
}

/// Gives the first workers to `caller` on this thread, and the others to `helper` on new ones.
fn spread<'w, T: Send>(
    mut by_thread: Vec<Workers<'w>>,
    caller: impl FnOnce(Workers<'w>) -> Result<T>,
    helper: impl Fn(Workers<'w>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let own = by_thread.remove(0);
    thread::scope(|scope| {
        let handles = Vec::from_iter(by_thread.into_iter().map(|it| scope.spawn(|| helper(it))));
        let joined = (handles.into_iter())
            .map(|handle| handle.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        std::iter::once(caller(own)).chain(joined).collect()
    })
}

/// Takes the `next` unit whenever the thread is free.
fn in_any_order<'a>(
    pass: &Pass<'a>,
    progress: &DecodeProgress<'_>,
    units: &[Unit],
    next: &AtomicUsize,
    mut workers: Workers<'_>,
) -> Result<LossCounter<'a>> {
    let mut process = |batch: &mut Batch| workers.iter_mut().for_each(|it| _ = it.process(batch));
    let outcome = DecoderThread::run(pass, progress, |decoder| {
        while let Some(unit) = units.get(next.fetch_add(1, Ordering::Relaxed)) {
            decoder.decode(unit, &mut process)?;
        }
        Ok(())
    });
    // One thread's error stops the others.
    outcome.inspect_err(|_| next.store(units.len(), Ordering::Relaxed))
}

/// What a thread can do besides decoding, even in the middle of a unit.
enum SideWork {
    /// A portion to put in order and to render, and its number.
    Portion(usize, AnyPortion),
    /// A job of each analysis that has one waiting.
    Jobs,
}

impl SideWork {
    fn start(state: &mut PipelineState<'_>) -> Option<Self> {
        if let Some((number, portion)) = state.backlog.start() {
            return Some(Self::Portion(number, portion));
        }
        state.jobs = state.jobs.checked_sub(1)?;
        Some(Self::Jobs)
    }
}

enum Work<'u> {
    Side(SideWork),
    Unit(Ticket, &'u Unit),
}

impl<'u> Work<'u> {
    /// Side work goes first, because it frees memory and its input is still in the cache.
    fn start(state: &mut PipelineState<'u>) -> Option<Self> {
        let side = SideWork::start(state).map(Self::Side);
        side.or_else(|| state.look_ahead.start().map(|(ticket, it)| Self::Unit(ticket, it)))
    }
}

/// One thread's share of a pass that has an order.
struct OrderedThread<'p, 'u, 'c, 'w> {
    link: PipelineLink<'p, 'u, 'c>,
    workers: Workers<'w>,
    /// What it keeps of a batch of flow, if not all of it.
    abridge: Option<fn(&Flow) -> Flow>,
    merges: bool,
    /// The batches that it has not yet handed on, and their size.
    decoded: Vec<Decoded>,
    bytes: usize,
    has_ended: bool,
}

impl<'p, 'u, 'c, 'w> OrderedThread<'p, 'u, 'c, 'w> {
    fn run<'a>(
        pass: &Pass<'a>,
        progress: &DecodeProgress<'_>,
        link: PipelineLink<'p, 'u, 'c>,
        workers: Workers<'w>,
        merges: bool,
    ) -> Result<LossCounter<'a>> {
        let abridge: Option<fn(&Flow) -> Flow> = match (pass.needs.order, pass.needs.stream) {
            (Order::Seams, Stream::Flow) => Some(Flow::seams),
            (_, Stream::Flow) if pass.needs.reads_only_prepared => Some(Flow::time_span),
            _ => None,
        };
        let (decoded, bytes, has_ended) = Default::default();
        let mut this = Self { link, workers, abridge, merges, decoded, bytes, has_ended };
        DecoderThread::run(pass, progress, |decoder| {
            while let Some(work) = this.link.exchange(|_| {}, Wait::Work, Work::start).flatten() {
                match work {
                    Work::Side(work) => this.work_on(work),
                    Work::Unit(ticket, unit) => {
                        let outcome = decoder.decode(unit, &mut |batch| this.keep(ticket, batch));
                        this.hand_on(ticket, Some(outcome));
                    }
                }
            }
            Ok(())
        })
    }

    /// Runs the workers on a batch, and takes it.
    fn keep(&mut self, ticket: Ticket, batch: &mut Batch) {
        if self.has_ended {
            return;
        }
        let mut decoded = self.link.pipeline.spare_batch();
        decoded.prepared.clear();
        decoded.bytes = size_of::<Decoded>();
        for (prepared, bytes) in self.workers.iter_mut().map(|worker| worker.process(batch)) {
            decoded.prepared.push(prepared);
            decoded.bytes += bytes;
        }
        if let Some(abridge) = self.abridge {
            let (source, unit, flow) = (batch.source, batch.unit, abridge(&batch.flow));
            decoded.batch = Batch { source, unit, flow, ..Batch::default() };
        } else {
            swap(&mut decoded.batch, batch);
        }
        if self.merges {
            set_merge_times(&mut decoded);
        }
        decoded.bytes += decoded.batch_bytes();
        self.bytes += decoded.bytes;
        self.decoded.push(decoded);
        if self.bytes >= HAND_ON_BYTES {
            self.hand_on(ticket, None);
        }
    }

    /// Hands on the batches so far. Unless the unit has an outcome, it then waits for room for more.
    fn hand_on(&mut self, ticket: Ticket, mut outcome: Option<Result<()>>) {
        let wait = if outcome.is_some() { Wait::Nothing } else { Wait::RoomForBatches(ticket) };
        let (is_over, is_caller) = (outcome.is_some(), self.link.sequencer.is_some());
        self.bytes = 0;
        loop {
            let add = |state: &mut PipelineState<'u>| {
                state.look_ahead.add(ticket, &mut self.decoded);
                outcome.take().into_iter().for_each(|it| state.look_ahead.finish(ticket, it));
            };
            let other_work = |state: &mut PipelineState<'u>| {
                let goes_on = is_over || state.has_room_for(ticket, is_caller);
                if goes_on { None } else { SideWork::start(state) }
            };
            match self.link.exchange(add, wait, other_work) {
                Some(Some(work)) => self.work_on(work),
                Some(None) => return,
                None => return self.has_ended = true,
            }
        }
    }

    fn work_on(&mut self, work: SideWork) {
        match work {
            SideWork::Portion(number, portion) => self.prepare(number, portion),
            SideWork::Jobs => self.workers.iter_mut().for_each(|worker| worker.do_job()),
        }
    }

    fn prepare(&mut self, number: usize, mut portion: AnyPortion) {
        portion.put_in_order();
        let pipeline = self.link.pipeline;
        for (analysis, worker) in self.workers.iter_mut().enumerate() {
            let mut pass_on = |part: &mut Rendered, wait| {
                part.analysis = analysis;
                let full = std::mem::take(part);
                self.link.exchange(|state| state.backlog.add(number, full), wait, |_| {});
                *part = pipeline.spare_part();
            };
            let mut out = RenderBuffer {
                rendered: pipeline.spare_part(),
                pass_on: &mut |part| pass_on(part, Wait::RoomForText(number)),
            };
            worker.render(&portion, &mut out);
            let mut last = out.rendered;
            if !(last.bytes.is_empty() && last.marks.is_empty()) {
                pass_on(&mut last, Wait::Nothing);
            }
            pipeline.reuse_part(last);
        }
        self.link.exchange(|state| state.backlog.finish(number, portion), Wait::Nothing, |_| {});
    }
}

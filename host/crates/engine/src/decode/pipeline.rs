//! What the threads of an ordered pass share, and when each of them may go on.
//!
//! Every thread decodes units and works on portions. The calling thread also does all that must be
//! in order, whenever it comes here, so nothing that the others wait for is held up for long.

use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, Thread};

use hwtrace_capture::{Error, Result};
use hwtrace_program::lock;

use super::backlog::{Backlog, Due};
use super::look_ahead::{LookAhead, Ticket};
use super::merge::{Fetched, Merge};
use crate::analysis::AnyConsumer;
use crate::monitor::Monitor;
use crate::portion::{AnyPortion, Decoded, Rendered};

/// What a thread needs before it can go on.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    Nothing,
    /// A portion, a job or a unit to start.
    Work,
    /// Room for more batches of its unit, or else a portion or a job to start in the meantime.
    RoomForBatches(Ticket),
    /// Room for more text of the portion with this number.
    RoomForText(usize),
}

pub(super) struct PipelineState<'u> {
    pub look_ahead: LookAhead<'u>,
    pub backlog: Backlog,
    /// About how many jobs the analyses have waiting.
    pub jobs: usize,
    /// The last to have stopped is woken first, because its cache is the warmest.
    sleeping_helpers: Vec<(Wait, Thread)>,
    sleeping_caller: Option<(Wait, Thread)>,
    is_all_cut: bool,
    has_ended: bool,
}

impl PipelineState<'_> {
    fn can_cut(&self) -> bool {
        !self.is_all_cut && self.backlog.has_room() && self.look_ahead.can_fetch()
    }

    /// Whether a thread may go on with its unit. If all the threads waited here, none could start a
    /// unit that the merge needs, so in that case the caller finishes its own.
    pub fn has_room_for(&self, ticket: Ticket, is_caller: bool) -> bool {
        self.look_ahead.has_room_for(ticket) || is_caller && self.look_ahead.lacks_a_thread()
    }

    fn allows(&self, wait: Wait, is_caller: bool) -> bool {
        // The caller leaves units and jobs to idle helpers, since its work in order may be the bottleneck.
        let is_idle = |(wait, _): &(Wait, Thread)| matches!(wait, Wait::Work);
        let helps = || !(is_caller && self.sleeping_helpers.iter().any(is_idle));
        match wait {
            Wait::Nothing => true,
            Wait::Work => {
                self.backlog.can_start()
                    || (self.jobs > 0 || self.look_ahead.can_start()) && helps()
            }
            Wait::RoomForBatches(ticket) => {
                self.backlog.can_start() || self.jobs > 0 || self.has_room_for(ticket, is_caller)
            }
            Wait::RoomForText(number) => self.backlog.has_room_for(number),
        }
    }

    /// The sleepers to wake now. One helper is enough, because it wakes the next.
    fn take_sleepers(&mut self) -> [Option<(Wait, Thread)>; 2] {
        let has_work = self.allows(Wait::Work, false);
        let helper = self.sleeping_helpers.iter().rposition(|&(wait, _)| match wait {
            Wait::Work => self.has_ended || has_work,
            _ => self.has_ended || self.allows(wait, false),
        });
        let wakes_caller = self.sleeping_caller.as_ref().is_some_and(|&(wait, _)| {
            self.has_ended || self.can_cut() || self.backlog.has_due() || self.allows(wait, true)
        });
        let helper = helper.map(|index| self.sleeping_helpers.remove(index));
        [self.sleeping_caller.take_if(|_| wakes_caller), helper]
    }
}

type Locked<'p, 'u> = MutexGuard<'p, PipelineState<'u>>;

pub(super) struct Pipeline<'u> {
    state: Mutex<PipelineState<'u>>,
    /// Consumed batches and written parts. Their buffers are reused, since faulting in new pages
    /// costs more than filling them. A new one is made only when none is spare, so their number
    /// stays within the most that were ever in use at once.
    spare_batches: Mutex<Vec<Decoded>>,
    spare_parts: Mutex<Vec<Rendered>>,
}

impl<'u> Pipeline<'u> {
    pub fn new(look_ahead: LookAhead<'u>, backlog: Backlog) -> Self {
        let state = Mutex::new(PipelineState {
            look_ahead,
            backlog,
            jobs: 0,
            sleeping_helpers: Vec::new(),
            sleeping_caller: None,
            is_all_cut: false,
            has_ended: false,
        });
        Self { state, spare_batches: Mutex::default(), spare_parts: Mutex::default() }
    }

    pub fn spare_batch(&self) -> Decoded {
        lock(&self.spare_batches).pop().unwrap_or_default()
    }

    pub fn spare_part(&self) -> Rendered {
        lock(&self.spare_parts).pop().unwrap_or_default()
    }

    pub fn reuse_part(&self, mut part: Rendered) {
        part.bytes.clear();
        part.marks.clear();
        lock(&self.spare_parts).push(part);
    }

    fn lock(&self) -> Locked<'_, 'u> {
        lock(&self.state)
    }
}

/// Unlocks the state, and wakes the threads that its changes allow to go on.
fn release(mut state: Locked<'_, '_>) {
    let sleepers = state.take_sleepers();
    drop(state);
    sleepers.into_iter().flatten().for_each(|(_, thread)| thread.unpark());
}

/// One thread's access to the pipeline. Dropping it ends the pass, so that no thread waits for one
/// that has failed.
pub(super) struct PipelineLink<'p, 'u, 'w> {
    pub pipeline: &'p Pipeline<'u>,
    /// Only the calling thread has this.
    pub sequencer: Option<&'p mut Sequencer<'w>>,
}

impl<'p, 'u> PipelineLink<'p, 'u, '_> {
    /// Makes a change, waits, and then reads the state or changes it again. It returns `None` if the
    /// pass has ended.
    pub fn exchange<T>(
        &mut self,
        before: impl FnOnce(&mut PipelineState<'u>),
        wait: Wait,
        after: impl FnOnce(&mut PipelineState<'u>) -> T,
    ) -> Option<T> {
        let (pipeline, is_caller) = (self.pipeline, self.sequencer.is_some());
        let mut state = pipeline.lock();
        if !state.has_ended {
            before(&mut state);
        }
        while !state.has_ended {
            state = match &mut self.sequencer {
                Some(sequencer) if state.can_cut() => sequencer.cut(pipeline, state),
                Some(sequencer) if state.backlog.has_due() => sequencer.hand_over(pipeline, state),
                _ if state.allows(wait, is_caller) => {
                    let result = after(&mut state);
                    release(state);
                    return Some(result);
                }
                _ => self.sleep(state, wait),
            };
        }
        release(state);
        None
    }

    fn sleep(&self, mut state: Locked<'_, 'u>, wait: Wait) -> Locked<'p, 'u> {
        let own = thread::current();
        match self.sequencer {
            Some(_) => state.sleeping_caller = Some((wait, own.clone())),
            None => state.sleeping_helpers.push((wait, own.clone())),
        }
        release(state);
        thread::park();
        // A thread can also wake by itself.
        let mut state = self.pipeline.lock();
        state.sleeping_caller.take_if(|(_, thread)| thread.id() == own.id());
        state.sleeping_helpers.retain(|(_, thread)| thread.id() != own.id());
        state
    }
}

impl Drop for PipelineLink<'_, '_, '_> {
    fn drop(&mut self) {
        let mut state = self.pipeline.lock();
        state.has_ended = true;
        release(state);
    }
}

/// Does the work that must be in order. Each step of it unlocks the state, and locks it again.
pub(super) struct Sequencer<'w> {
    consumers: Vec<Box<dyn AnyConsumer + 'w>>,
    monitor: &'w dyn Monitor,
    renders: bool,
    merge: Merge,
    pub failure: Option<Error>,
}

impl<'w> Sequencer<'w> {
    pub fn new(
        consumers: Vec<Box<dyn AnyConsumer + 'w>>,
        monitor: &'w dyn Monitor,
        renders: bool,
        queues: usize,
    ) -> Self {
        Self { consumers, monitor, renders, merge: Merge::new(queues), failure: None }
    }

    fn cut<'p, 'u>(&mut self, pipeline: &'p Pipeline<'u>, state: Locked<'_, 'u>) -> Locked<'p, 'u> {
        let (weight, is_next) = (state.backlog.weight, state.backlog.is_empty());
        release(state);
        let mut portion = self.merge.cut(weight, |queue| {
            let mut fetched = pipeline.lock().look_ahead.fetch(queue).unwrap_or_else(|error| {
                self.failure = Some(error);
                Fetched::NotYet
            });
            if let Fetched::Batches(batches) = &mut fetched {
                for decoded in batches {
                    self.consumers.iter_mut().for_each(|consumer| consumer.join(decoded));
                }
            }
            fetched
        });
        let needs_work = self.renders || portion.has_several_queues();
        let mut state = if portion.pieces.is_empty() {
            pipeline.lock()
        } else if needs_work || !is_next {
            let mut state = pipeline.lock();
            state.backlog.push(portion);
            state
        } else {
            // The fetches may have made room for more units.
            release(pipeline.lock());
            portion.put_in_order();
            self.consume(pipeline, portion)
        };
        // What came before a unit that failed is still handed over.
        state.is_all_cut = self.merge.has_ended() || self.failure.is_some();
        state.has_ended |= state.is_all_cut && state.backlog.is_empty();
        state
    }

    fn hand_over<'p, 'u>(
        &mut self,
        pipeline: &'p Pipeline<'u>,
        mut state: Locked<'_, 'u>,
    ) -> Locked<'p, 'u> {
        let due = state.backlog.take_due().expect("something is due");
        release(state);
        let mut state = match due {
            Due::Write(part) => self.write(pipeline, part),
            Due::Consume(portion) => self.consume(pipeline, portion),
        };
        state.has_ended |= state.is_all_cut && state.backlog.is_empty();
        state
    }

    fn write<'p, 'u>(&mut self, pipeline: &'p Pipeline<'u>, part: Rendered) -> Locked<'p, 'u> {
        let outcome = self.consumers[part.analysis].write(&part);
        pipeline.reuse_part(part);
        self.lock_after(pipeline, outcome)
    }

    fn consume<'p, 'u>(
        &mut self,
        pipeline: &'p Pipeline<'u>,
        portion: AnyPortion,
    ) -> Locked<'p, 'u> {
        let outcome = self.consumers.iter_mut().try_for_each(|it| it.in_order(&portion));
        let unused = portion.pieces.into_iter().filter_map(|piece| Arc::into_inner(piece.decoded));
        lock(&pipeline.spare_batches).extend(unused);
        let jobs = self.consumers.iter().map(|it| it.waiting_jobs()).max().unwrap_or(0);
        let mut state = self.lock_after(pipeline, outcome);
        state.jobs = jobs;
        state
    }

    /// Locks the state, and ends the pass if an analysis has failed or the caller has cancelled. The
    /// output of one unit can take seconds, which is too long for a cancellation to wait.
    fn lock_after<'p, 'u>(
        &mut self,
        pipeline: &'p Pipeline<'u>,
        outcome: Result<()>,
    ) -> Locked<'p, 'u> {
        let outcome = outcome.and_then(|()| self.monitor.may_go_on());
        let mut state = pipeline.lock();
        if let Err(error) = outcome {
            (self.failure, state.has_ended) = (Some(error), true);
        }
        state
    }
}

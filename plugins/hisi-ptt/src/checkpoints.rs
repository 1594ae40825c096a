//! Lets work units decode in parallel, although times and transactions depend on all earlier TLPs.
//!
//! A work unit takes the nearest saved state, and catches up to its own start without making rows.
//! Units start in order, so that costs at most one extra pass over the trace, and none on one
//! thread.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use hwtrace_plugin_api::{Position, Unit};

use crate::stream::{EntryStream, StreamItem};
use crate::tlp::Tlp;

/// How many states to keep. A unit that finds none replays its stream from the start.
const KEPT: usize = 32;
const CATCH_UP_BATCH: usize = 512;

/// State that depends on every earlier TLP of a stream.
pub trait StreamState: Clone {
    /// Updates the state for `tlps`, without producing rows.
    fn skip(&mut self, tlps: &[Tlp]);
    /// Updates the state for a gap, where TLPs were lost.
    fn skip_gap(&mut self);
}

struct Checkpoint<F> {
    source: u32,
    position: Position,
    state: F,
}

pub struct Checkpoints<F> {
    /// The state at the start of each source.
    initial: Vec<F>,
    /// Oldest first.
    saved: Mutex<VecDeque<Checkpoint<F>>>,
}

impl<F: StreamState> Checkpoints<F> {
    pub fn new(initial: Vec<F>) -> Self {
        Self { initial, saved: Mutex::default() }
    }

    /// Calls `follow` with the state at the start of `unit`, which it must advance to the unit's
    /// end.
    ///
    /// Other work units wait for the result, so `follow` should leave all other work until later.
    pub fn advance(&self, stream: &EntryStream<'_>, unit: &Unit, follow: impl FnOnce(&mut F)) {
        let mut saved = self.lock();
        // No other unit starts here, so a state that was left here need not be copied.
        let is_here = |it: &Checkpoint<F>| (it.source, it.position) == (unit.source, unit.start);
        let mut state = match saved.iter().position(is_here).and_then(|at| saved.remove(at)) {
            Some(here) => here.state,
            None => self.catch_up(&saved, stream, unit),
        };
        follow(&mut state);
        keep(&mut saved, unit.source, unit.end, state);
    }

    /// A copy of the state at the start of `unit`. Use this in place of [`Self::advance`] if it is
    /// cheaper for other work units to catch up than to wait.
    pub fn resume(&self, stream: &EntryStream<'_>, unit: &Unit) -> F {
        // Holding the lock makes other threads build on this work instead of repeating it.
        let mut saved = self.lock();
        let state = self.catch_up(&saved, stream, unit);
        keep(&mut saved, unit.source, unit.start, state.clone());
        state
    }

    /// Saves a state from [`Self::resume`] that has been advanced to the end of `unit`.
    pub fn finish(&self, unit: &Unit, state: F) {
        keep(&mut self.lock(), unit.source, unit.end, state);
    }

    fn catch_up(
        &self,
        saved: &VecDeque<Checkpoint<F>>,
        stream: &EntryStream<'_>,
        unit: &Unit,
    ) -> F {
        let nearest = (saved.iter())
            .filter(|saved| saved.source == unit.source && saved.position <= unit.start)
            .max_by_key(|saved| saved.position);
        let (start, mut state) = match nearest {
            Some(nearest) => (nearest.position, nearest.state.clone()),
            None => {
                let queue = stream.chunks[unit.start.chunk as usize].queue;
                let first = stream.chunks.partition_point(|chunk| chunk.queue < queue);
                (
                    Position { chunk: first as u64, offset: 0 },
                    self.initial[unit.source as usize].clone(),
                )
            }
        };
        let mut tlps = Vec::new();
        stream.walk(&Unit { start, end: unit.start, ..*unit }, CATCH_UP_BATCH, |item, span| {
            if let StreamItem::Entries = item {
                stream.format.read(span.bytes, &mut tlps);
                state.skip(&tlps);
            } else {
                state.skip_gap();
            }
        });
        state
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<Checkpoint<F>>> {
        self.saved.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn keep<F>(saved: &mut VecDeque<Checkpoint<F>>, source: u32, position: Position, state: F) {
    if saved.len() == KEPT {
        saved.pop_front();
    }
    saved.push_back(Checkpoint { source, position, state });
}

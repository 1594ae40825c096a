//! Lets units decode in parallel, though time and matching depend on all that came before.
//!
//! Units take turns to follow the stream, and then make their rows side by side. One that comes out
//! of turn catches up from the nearest saved state.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use hwtrace_plugin_api::{Position, Unit};

use crate::Tlp;
use crate::stream::{Item, Stream};

/// How many states to keep. A unit that finds none replays its stream from the start.
const KEPT: usize = 32;
const CATCH_UP_BATCH: usize = 512;

/// State that follows a stream.
pub trait Follower: Clone {
    fn skip(&mut self, tlps: &[Tlp]);
    /// TLPs are missing.
    fn skip_gap(&mut self);
}

struct Checkpoint<F> {
    source: u32,
    position: Position,
    state: F,
}

pub struct Checkpoints<F> {
    initial: F,
    /// Oldest first.
    saved: Mutex<VecDeque<Checkpoint<F>>>,
}

impl<F: Follower> Checkpoints<F> {
    pub fn new(initial: F) -> Self {
        Self { initial, saved: Mutex::default() }
    }

    /// Lets `follow` take the state from the start of `unit` to its end.
    ///
    /// Other units wait for that state, so `follow` should leave all other work for later.
    pub fn advance<T>(
        &self,
        stream: &Stream<'_>,
        unit: &Unit,
        follow: impl FnOnce(&mut F) -> T,
    ) -> T {
        let mut saved = self.saved.lock().unwrap_or_else(PoisonError::into_inner);
        let mut state = self.catch_up(&saved, stream, unit);
        let found = follow(&mut state);
        if saved.len() == KEPT {
            saved.pop_front();
        }
        saved.push_back(Checkpoint { source: unit.source, position: unit.end, state });
        found
    }

    /// The state at the start of `unit`, for one that is cheaper to follow again than to record.
    pub fn resume(&self, stream: &Stream<'_>, unit: &Unit) -> F {
        self.advance(stream, unit, |state| {
            let at_start = state.clone();
            skip(state, stream, unit);
            at_start
        })
    }

    fn catch_up(&self, saved: &VecDeque<Checkpoint<F>>, stream: &Stream<'_>, unit: &Unit) -> F {
        let nearest = (saved.iter())
            .filter(|saved| saved.source == unit.source && saved.position <= unit.start)
            .max_by_key(|saved| saved.position);
        let (start, mut state) = match nearest {
            Some(nearest) => (nearest.position, nearest.state.clone()),
            None => {
                let queue = stream.chunks[unit.start.chunk as usize].queue;
                let first = stream.chunks.partition_point(|chunk| chunk.queue < queue);
                (Position { chunk: first as u64, offset: 0 }, self.initial.clone())
            }
        };
        skip(&mut state, stream, &Unit { start, end: unit.start, ..*unit });
        state
    }
}

fn skip(state: &mut impl Follower, stream: &Stream<'_>, unit: &Unit) {
    let mut tlps = Vec::new();
    stream.walk(unit, CATCH_UP_BATCH, |item, span| {
        if let Item::Entries = item {
            stream.format.read(span.bytes, &mut tlps);
            state.skip(&tlps);
        } else {
            state.skip_gap();
        }
    });
}

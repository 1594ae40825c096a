//! Lets units decode in parallel, although times and transactions depend on all earlier TLPs.
//!
//! Each unit first works out what it can from its own entries, which is nearly everything. That
//! part is then joined to the state that the earlier units left, which takes very little time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Mutex, MutexGuard, PoisonError};

use hwtrace_plugin_api::{Position, Unit};

use crate::stream::EntryStream;

/// How many states to keep. A unit that finds none replays its stream from the start.
const KEPT: usize = 32;
/// The most trace that one part covers. A part may hold a row for each of its entries.
pub const PART_BYTES: u64 = 128 << 10;

/// State that depends on every earlier TLP of a stream.
pub trait StreamState: Clone {
    /// What a unit can work out without the state.
    type Part: Send;

    /// Makes the part for the unit that comes next.
    fn next_part(&self, stream: &EntryStream<'_>, unit: &Unit) -> Self::Part;
    /// Moves the state from the start of `unit` to its end, and gives `part` what it lacked.
    fn join(&mut self, stream: &EntryStream<'_>, unit: &Unit, part: &mut Self::Part);
}

/// Passes a state from each unit to the next.
pub struct Relay<'a, S: StreamState> {
    stream: EntryStream<'a>,
    /// The state at the start of each source.
    initial: Vec<S>,
    progress: Mutex<Progress<S>>,
}

/// A running unit's source, its start, and a ticket that tells apart two decodes of one unit.
type Turn = (u32, Position, u64);

struct Progress<S: StreamState> {
    /// Oldest first.
    saved: VecDeque<Checkpoint<S>>,
    /// The units that have started and are not yet joined, each with its part once that is made.
    running: BTreeMap<Turn, Option<Waiting<S::Part>>>,
    tickets: u64,
}

struct Checkpoint<S> {
    source: u32,
    position: Position,
    state: S,
}

struct Waiting<P> {
    unit: Unit,
    part: P,
    reply: SyncSender<P>,
}

impl<'a, S: StreamState> Relay<'a, S> {
    pub fn new(stream: EntryStream<'a>, initial: Vec<S>) -> Self {
        let progress = Progress { saved: VecDeque::new(), running: BTreeMap::new(), tickets: 0 };
        Self { stream, initial, progress: Mutex::new(progress) }
    }

    /// The state at the start of a unit's source.
    pub fn initial(&self, unit: &Unit) -> &S {
        &self.initial[unit.source as usize]
    }

    /// Makes a unit's part, and returns it once it is joined.
    ///
    /// It waits only for earlier units that are inside this call, so units may come in any order.
    /// `make` must not call the host's sink, which can wait for later units.
    pub fn join(&self, unit: &Unit, make: impl FnOnce() -> S::Part) -> S::Part {
        let _guard = PanicGuard(self);
        let turn = {
            let mut progress = self.lock();
            progress.tickets += 1;
            let turn = (unit.source, unit.start, progress.tickets);
            progress.running.insert(turn, None);
            turn
        };
        let (reply, joined) = mpsc::sync_channel(1);
        let waiting = Waiting { unit: *unit, part: make(), reply };
        let mut progress = self.lock();
        progress.running.insert(turn, Some(waiting));
        // This thread also joins the parts that were waiting for its own. Otherwise each join would
        // have to wait for a thread to wake up.
        while let Some(Waiting { unit, mut part, reply }) = progress.next_ready(unit.source) {
            let mut state = self.state_before(&mut progress.saved, &unit);
            state.join(&self.stream, &unit, &mut part);
            if progress.saved.len() == KEPT {
                progress.saved.pop_front();
            }
            progress.saved.push_back(Checkpoint { source: unit.source, position: unit.end, state });
            let _ = reply.send(part);
        }
        drop(progress);
        joined.recv().expect("the decode of an earlier unit panicked")
    }

    /// Takes the nearest saved state, and catches up over any trace that no unit has joined.
    fn state_before(&self, saved: &mut VecDeque<Checkpoint<S>>, unit: &Unit) -> S {
        let chunks = self.stream.chunks;
        let nearest = (saved.iter().enumerate())
            .filter(|(_, it)| it.source == unit.source && it.position <= unit.start)
            .max_by_key(|(_, it)| it.position)
            .map(|(index, _)| index);
        let start = nearest.map_or_else(
            || {
                let queue = chunks[unit.start.chunk as usize].queue;
                let first = chunks.partition_point(|chunk| chunk.queue < queue);
                Position { chunk: first as u64, offset: 0 }
            },
            |index| saved[index].position,
        );
        let mut missed = Vec::new();
        for (chunk, bytes) in (Unit { start, end: unit.start, ..*unit }).pieces(chunks) {
            let at = |offset| Position { chunk: chunk as u64, offset: offset as u64 };
            missed.extend(bytes.clone().step_by(PART_BYTES as usize).map(|from| Unit {
                start: at(from),
                end: at(bytes.end.min(from + PART_BYTES as usize)),
                ..*unit
            }));
        }
        let mut state = match nearest {
            // No other unit starts here, so the state need not be copied.
            Some(index) if missed.is_empty() => saved.remove(index).expect("it was found").state,
            Some(index) => saved[index].state.clone(),
            None => self.initial(unit).clone(),
        };
        for unit in &missed {
            let mut part = state.next_part(&self.stream, unit);
            state.join(&self.stream, unit, &mut part);
        }
        state
    }

    fn lock(&self) -> MutexGuard<'_, Progress<S>> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S: StreamState> Progress<S> {
    /// Removes the earliest running unit of a source, if its part is made.
    fn next_ready(&mut self, source: u32) -> Option<Waiting<S::Part>> {
        let (&turn, waiting) = self.running.range((source, Position::default(), 0)..).next()?;
        waiting.as_ref().filter(|_| turn.0 == source)?;
        self.running.remove(&turn)?
    }
}

/// Fails the waiting units when a thread panics, so that they do not wait for it for ever.
struct PanicGuard<'r, 'a, S: StreamState>(&'r Relay<'a, S>);

impl<S: StreamState> Drop for PanicGuard<'_, '_, S> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.lock().running.clear();
        }
    }
}

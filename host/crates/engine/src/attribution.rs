//! Answers a decoder's question of who is running, also where the trace has no time or no thread.

use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};

use hwtrace_plugin_api::{
    ContextId, Mode, NO_ID, NO_TIME, POSITION_AS_TIME, Position, Residence, Whereabouts,
};
use hwtrace_program::machine::{Epoch, EpochChoice, Stretch};
use rustc_hash::FxHashMap;

use crate::input::Input;
use crate::trace::OpenTrace;

/// What trial decodes have shown about who ran a trace. [`crate::fit`] fills it in.
#[derive(Default)]
pub struct Attribution {
    /// Whether the trace's thread IDs are not the sideband's, so that context switches must tell.
    pub has_foreign_ids: bool,
    /// Whether the trace has no times to compare with the sideband's.
    pub lacks_times: bool,
    /// By chunk, CPU and thread: the parts of a chunk that spans several epochs, in order.
    pub placed: FxHashMap<(usize, u32, u32), Vec<ChunkPart>>,
    /// In a trial, each question about such a chunk starts a stretch with this candidate's code.
    pub trial: Option<usize>,
    /// Collects the decoders' questions, if it is there.
    pub questions: Option<Mutex<Vec<Whereabouts>>>,
}

/// The epochs that a chunk's trace can be from, up to the next such offset.
pub struct ChunkPart {
    pub offset: u64,
    pub epochs: Vec<Epoch>,
    pub choice: EpochChoice,
}

impl OpenTrace<'_> {
    /// When a chunk was written, on the sideband's clock.
    pub fn period(&self, chunk: usize) -> RangeInclusive<u64> {
        self.periods.get(chunk).cloned().unwrap_or(NO_TIME..=u64::MAX)
    }

    /// As [`period`](Self::period), for the part of a chunk that `cpu` wrote. A CPU that shares a
    /// sink with the chunk's own may have started before that one did.
    fn period_on(&self, index: usize, cpu: u32) -> RangeInclusive<u64> {
        let (chunk, period) = (&self.chunks[index], self.period(index));
        if chunk.cpu == NO_ID || chunk.cpu == cpu {
            return period;
        }
        let previous = index.checked_sub(1).filter(|&it| self.chunks[it].queue == chunk.queue);
        let start = previous.map_or(NO_TIME, |previous| *self.period(previous).end());
        start.min(*period.start())..=*period.end()
    }

    /// The last chunk of a queue, from `first` on, that was written before `until`.
    fn last_chunk_before(&self, first: usize, until: u64) -> usize {
        let queue = self.chunks[first].queue;
        let in_queue = self.chunks[first..].partition_point(|chunk| chunk.queue == queue);
        let periods = self.periods.get(first..first + in_queue).unwrap_or_default();
        first + periods.partition_point(|period| *period.end() < until).saturating_sub(1)
    }
}

impl Input<'_> {
    pub(super) fn locate(&self, trace: usize, asked: &Whereabouts) -> Residence {
        let open = &self.traces[trace];
        if let Some(questions) = &open.attribution.questions {
            questions.lock().unwrap_or_else(PoisonError::into_inner).push(*asked);
        }
        let position = Position::from_time(asked.time);
        let position = position.filter(|it| (it.chunk as usize) < open.chunks.len());
        // The idle task runs no user code: a kernel that does not write the ID leaves it 0.
        let is_credible =
            !open.attribution.has_foreign_ids && (asked.tid, asked.mode) != (0, Mode::USER);
        let bound = position.map_or(NO_ID, |it| open.chunks[it.chunk as usize].tid);
        let tid = if is_credible { asked.tid } else { bound };
        if let Some(Position { chunk, offset }) = position {
            let chunk = chunk as usize;
            let end = open.chunks[chunk].data.len() as u64;
            let whole = Stretch { trace, chunk, cpu: asked.cpu, tid, start: 0, end };
            return self.locate_position(whole, offset, asked.mode);
        }
        match self.machine.locate(&Whereabouts { tid, ..*asked }) {
            // An answer for the rest of time must not pass for one about a position.
            found if found.from != NO_TIME && asked.time < POSITION_AS_TIME => {
                Residence { until: found.until.min(POSITION_AS_TIME), ..found }
            }
            found => found,
        }
    }

    /// The question about the end of a stretch's chunk, and the epochs that the chunk spans.
    pub fn epochs_of(&self, stretch: Stretch, mode: Mode) -> (Whereabouts, Vec<Epoch>) {
        let Stretch { trace, chunk, cpu, tid, .. } = stretch;
        let period = self.traces[trace].period_on(chunk, cpu);
        let who = Whereabouts { time: *period.end(), cpu, tid, mode };
        (who, self.machine.epochs(&who, period))
    }

    fn locate_position(&self, whole: Stretch, offset: u64, mode: Mode) -> Residence {
        let (open, chunk) = (&self.traces[whole.trace], whole.chunk);
        let at = |chunk: usize, offset| Position { chunk: chunk as u64, offset }.as_time();
        let among = |who, epochs, choice, start, end: Option<u64>| {
            let stretch = Stretch { start, end: end.unwrap_or(whole.end), ..whole };
            let context = self.machine.locate_among(who, epochs, choice, stretch);
            let space = self.machine.context(context).map_or(0, |context| context.space);
            let until = end.map_or(at(chunk + 1, 0), |end| at(chunk, end));
            Residence { context, space, from: at(chunk, start), until }
        };
        if let Some(parts) = open.attribution.placed.get(&(chunk, whole.cpu, whole.tid)) {
            let time = *open.period(chunk).end();
            let who = Whereabouts { time, cpu: whole.cpu, tid: whole.tid, mode };
            let next = parts.partition_point(|part| part.offset <= offset);
            let (ChunkPart { offset, epochs, choice }, next) = (&parts[next - 1], parts.get(next));
            return among(&who, epochs, *choice, *offset, next.map(|next| next.offset));
        }
        let (who, epochs) = self.epochs_of(whole, mode);
        match open.attribution.trial {
            Some(rank) if !Epoch::agree(&epochs) => {
                among(&who, &epochs, EpochChoice::Trial(rank), offset, Some(offset + 1))
            }
            _ => match self.machine.locate_at(&who) {
                // Captures can have millions of chunks, and one answer serves for most of them.
                found if found.from <= *open.period_on(chunk, whole.cpu).start() => {
                    let until = at(open.last_chunk_before(chunk, found.until) + 1, 0);
                    Residence { from: at(chunk, 0), until, ..found }
                }
                _ => among(&who, &epochs, EpochChoice::Undecided, 0, None),
            },
        }
    }

    /// The context of a record in `stretch`, given that it ran code at `address`.
    pub(super) fn locate_code(&self, stretch: Stretch, mode: Mode, address: u64) -> ContextId {
        let (who, mut epochs) = self.epochs_of(stretch, mode);
        let has_code = |epoch: &Epoch| self.machine.code_in(epoch, address).is_some();
        if epochs.iter().any(has_code) {
            epochs.retain(has_code);
        }
        self.machine.locate_among(&who, &epochs, EpochChoice::Undecided, stretch)
    }
}

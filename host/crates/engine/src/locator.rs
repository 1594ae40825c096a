//! Tells a decoder which thread was running, and with which address space.
//!
//! With a timestamp, that is a lookup in the sideband. A decoder that has none gives its position
//! in the trace instead. All that is known then is the period in which that chunk was written, and
//! the period may span several epochs: a context switch, an exec or a remap starts a new one.

use hwtrace_plugin_api::{
    ContextId, Mode, NO_ID, NO_TIME, POSITION_AS_TIME, Position, Residence, Whereabouts,
};
use hwtrace_program::lock;
use hwtrace_program::machine::{Epoch, EpochChoice, Machine, Stretch};

use crate::attribution::ChunkPart;
use crate::trace::OpenTrace;

#[derive(Clone, Copy)]
pub(crate) struct Locator<'a> {
    pub machine: &'a Machine,
    pub trace: &'a OpenTrace<'a>,
    /// The trace's index in [`Input::traces`](crate::Input::traces).
    pub index: usize,
}

impl Locator<'_> {
    /// The context for `asked`, and the times or positions for which the answer holds.
    pub fn locate(&self, asked: &Whereabouts) -> Residence {
        let OpenTrace { attribution, chunks, .. } = self.trace;
        if let Some(lookups) = &attribution.lookups {
            lock(lookups).push(*asked);
        }
        let position = Position::from_time(asked.time);
        let position = position.filter(|it| (it.chunk as usize) < chunks.len());
        // The idle task runs no user code, so ID 0 there means that the kernel does not write IDs.
        let is_credible =
            !attribution.has_foreign_ids && (asked.tid, asked.mode) != (0, Mode::USER);
        let chunk_tid = position.map_or(NO_ID, |it| chunks[it.chunk as usize].tid);
        let tid = if is_credible { asked.tid } else { chunk_tid };
        if let Some(Position { chunk, offset }) = position {
            let chunk = chunk as usize;
            let end = chunks[chunk].data.len() as u64;
            let whole = Stretch { trace: self.index, chunk, cpu: asked.cpu, tid, start: 0, end };
            return self.locate_position(whole, offset, asked.mode);
        }
        match self.machine.locate(&Whereabouts { tid, ..*asked }) {
            // Positions are encoded as very late times, so an answer about a real time must expire
            // before those begin.
            found if found.from != NO_TIME && asked.time < POSITION_AS_TIME => {
                Residence { until: found.until.min(POSITION_AS_TIME), ..found }
            }
            found => found,
        }
    }

    /// The lookup for the time at which a stretch's chunk ended, and the epochs that the chunk
    /// spans.
    pub fn epochs_of(&self, stretch: Stretch, mode: Mode) -> (Whereabouts, Vec<Epoch>) {
        let Stretch { chunk, cpu, tid, .. } = stretch;
        let period = self.trace.period_on(chunk, cpu);
        let who = Whereabouts { time: *period.end(), cpu, tid, mode };
        (who, self.machine.epochs(&who, period))
    }

    /// The answer for `offset` in the chunk that `whole` covers.
    fn locate_position(&self, whole: Stretch, offset: u64, mode: Mode) -> Residence {
        let (trace, chunk) = (self.trace, whole.chunk);
        let at = |chunk: usize, offset| Position { chunk: chunk as u64, offset }.as_time();
        let among = |who, epochs, choice, start, end: Option<u64>| {
            let stretch = Stretch { start, end: end.unwrap_or(whole.end), ..whole };
            let context = self.machine.locate_among(who, epochs, choice, stretch);
            let space = self.machine.context(context).map_or(0, |context| context.space);
            let until = end.map_or(at(chunk + 1, 0), |end| at(chunk, end));
            Residence { context, space, from: at(chunk, start), until }
        };
        if let Some(parts) = trace.attribution.parts.get(&(chunk, whole.cpu, whole.tid)) {
            let time = *trace.period(chunk).end();
            let who = Whereabouts { time, cpu: whole.cpu, tid: whole.tid, mode };
            let next = parts.partition_point(|part| part.offset <= offset);
            let (ChunkPart { offset, epochs, choice }, next) = (&parts[next - 1], parts.get(next));
            return among(&who, epochs, *choice, *offset, next.map(|next| next.offset));
        }
        let (who, epochs) = self.epochs_of(whole, mode);
        match trace.attribution.trial {
            // The answer holds for one byte, so that each lookup starts a stretch of its own.
            Some(rank) if !Epoch::agree(&epochs) => {
                among(&who, &epochs, EpochChoice::Trial(rank), offset, Some(offset + 1))
            }
            _ => match self.machine.locate_at(&who) {
                // A capture can have millions of chunks, so the answer covers as many as it can.
                found if found.from <= *trace.period_on(chunk, whole.cpu).start() => {
                    let until = at(trace.last_chunk_before(chunk, found.until) + 1, 0);
                    Residence { from: at(chunk, 0), until, ..found }
                }
                _ => among(&who, &epochs, EpochChoice::Undecided, 0, None),
            },
        }
    }

    /// The context of a sampled record in `stretch`, among the epochs that had code at its
    /// `address`.
    pub fn locate_code(&self, stretch: Stretch, mode: Mode, address: u64) -> ContextId {
        let (who, mut epochs) = self.epochs_of(stretch, mode);
        let has_code = |epoch: &Epoch| self.machine.code_in(epoch, address).is_some();
        if epochs.iter().any(has_code) {
            epochs.retain(has_code);
        }
        self.machine.locate_among(&who, &epochs, EpochChoice::Undecided, stretch)
    }
}

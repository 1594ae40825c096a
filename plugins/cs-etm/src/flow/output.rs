//! Steps, events and problems on their way to the host.

use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

use hwtrace_plugin_api::{Event, NO_ADDRESS, Problem, ProblemKind, Sink, Slice, Step};

use super::pc::Pc;
use crate::stream::OffsetMap;

pub const SLOTS: usize = 4096;
/// The fast path checks for a full batch once per packet, so one packet's atoms must fit after it.
pub const SLACK: usize = 32;
pub const MAX_TARGETS: usize = SLOTS / 4;
const MIN_READ_AHEAD: usize = 32;

/// Steps that have not yet been passed to the host.
pub struct StepBuffer {
    /// After the first `len`, these are the fast path's.
    pub slots: Box<[Step; SLOTS]>,
    pub len: usize,
    /// The events that the fast path has read, each with the index of the slot that it comes before.
    pub events: Vec<(usize, Event)>,
    /// The addresses that it has read ahead, likewise.
    pub targets: Box<[(usize, Pc); MAX_TARGETS]>,
    pub batch_len: usize,
    /// How many atoms the fast path reads before it follows them. What it reads past a fault is
    /// wasted, so this starts small after a fault and then doubles.
    read_ahead: usize,
}

impl StepBuffer {
    pub fn new(batch_len: u64) -> Self {
        let batch_len = batch_len.clamp(1, (SLOTS - SLACK) as u64) as usize;
        let slots = Box::new([Step(0); SLOTS]);
        let targets = Box::new([(0, Pc::default()); MAX_TARGETS]);
        Self { slots, targets, len: 0, events: Vec::new(), batch_len, read_ahead: MIN_READ_AHEAD }
    }

    /// The slot at which the fast path should stop reading.
    pub fn limit(&self) -> usize {
        self.batch_len.min(self.len + self.read_ahead)
    }
}

/// Why trace is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LossCause {
    pub kind: ProblemKind,
    pub detail: &'static str,
    /// The code at fault, or [`NO_ADDRESS`].
    pub address: u64,
}

impl LossCause {
    pub const OVERFLOW: Self = Self::new(ProblemKind::OVERFLOW, "the trace unit overflowed");

    pub const fn new(kind: ProblemKind, detail: &'static str) -> Self {
        Self { kind, detail, address: NO_ADDRESS }
    }

    pub const fn bad_packet(detail: &'static str) -> Self {
        Self::new(ProblemKind::BAD_PACKET, detail)
    }

    pub const fn wrong_code(detail: &'static str, address: u64) -> Self {
        Self { kind: ProblemKind::WRONG_CODE, detail, address }
    }

    pub const fn no_code(address: u64) -> Self {
        Self { kind: ProblemKind::NO_CODE, detail: "no code", address }
    }
}

/// A stretch of lost trace whose end is not yet known.
struct OpenLoss {
    cause: LossCause,
    /// The [`Problem::count`] to report. It is 0 if this continues a loss that was already counted.
    count: u32,
    position: u64,
    file_offset: u64,
}

pub struct FlowOutput<'w, 's> {
    sink: &'w mut Sink<'s>,
    pub steps: &'w mut StepBuffer,
    pub offsets: OffsetMap<'w>,
    /// The stream position of the current packet.
    pub position: u64,
    /// Output is dropped during the warm-up, since another work unit reports that trace.
    pub muted: bool,
    /// Whether any step has run since the trace last gave an address.
    pub has_run_since_address: bool,
    loss: Option<OpenLoss>,
    /// The stream position at which the last loss ended, if no step has been decoded since.
    idle_since: Option<u64>,
}

impl<'w, 's> FlowOutput<'w, 's> {
    pub fn new(sink: &'w mut Sink<'s>, steps: &'w mut StepBuffer) -> Self {
        Self {
            sink,
            steps,
            offsets: OffsetMap::default(),
            position: 0,
            muted: true,
            has_run_since_address: false,
            loss: None,
            idle_since: None,
        }
    }

    pub fn flush(&mut self) {
        let len = std::mem::take(&mut self.steps.len);
        self.send(0..len);
    }

    fn send(&mut self, steps: Range<usize>) {
        self.idle_since = self.idle_since.filter(|_| steps.is_empty());
        if !steps.is_empty() && !self.muted {
            // The host must see the blocks that other threads defined, and that edges led to.
            fence(Ordering::Acquire);
            self.sink.steps(Slice::new(&self.steps.slots[steps]));
        }
    }

    /// Passes the batch on if it is full.
    pub fn make_room(&mut self) {
        if self.steps.len >= self.steps.batch_len {
            self.flush();
        }
    }

    #[inline]
    pub fn step(&mut self, step: Step) {
        self.make_room();
        self.steps.slots[self.steps.len] = step;
        self.steps.len += 1;
        self.has_run_since_address = true;
    }

    /// Takes the slots before `end`, which the fast path has turned into steps, and the events among
    /// them. `is_whole` says that it followed all that it read.
    pub fn commit(&mut self, end: usize, is_whole: bool) {
        self.has_run_since_address |= end > self.steps.len;
        let (mut events, mut sent) = (std::mem::take(&mut self.steps.events), 0);
        for (index, event) in events.drain(..).take_while(|&(index, _)| is_whole || index < end) {
            self.send(std::mem::replace(&mut sent, index)..index);
            if !self.muted {
                self.sink.event(&event);
            }
        }
        let steps = &mut *self.steps;
        if sent > 0 {
            steps.slots.copy_within(sent..end, 0);
        }
        (steps.len, steps.events) = (end - sent, events);
        steps.read_ahead = if is_whole { SLOTS.min(2 * steps.read_ahead) } else { MIN_READ_AHEAD };
    }

    pub fn event(&mut self, event: Event) {
        self.flush();
        if !self.muted {
            self.sink.event(&event);
        }
    }

    pub fn is_losing(&self) -> bool {
        self.loss.is_some()
    }

    /// Starts a loss at the current packet. `count` becomes its [`Problem::count`].
    pub fn start_loss(&mut self, cause: LossCause, count: u32) {
        self.end_loss();
        // If the address that ended the last loss has no code either, its packet is lost too.
        let idle_since = self.idle_since.take().filter(|_| cause.kind == ProblemKind::NO_CODE);
        let (position, file_offset) =
            (idle_since.unwrap_or(self.position), self.offsets.file_offset(self.position));
        self.loss = Some(OpenLoss { cause, count, position, file_offset });
    }

    /// Stops a later loss from reaching back before this packet, into another work unit's trace.
    pub fn forget_idle_trace(&mut self) {
        self.idle_since = None;
    }

    /// Reports the loss so far, and continues it from the current packet.
    pub fn split_loss(&mut self) {
        if let Some(cause) = self.loss.as_ref().map(|loss| loss.cause) {
            self.start_loss(cause, 0);
        }
    }

    /// Updates the address of a continued loss to the latest one without code. A work unit that
    /// started here would know only that address, and the result must not depend on work units.
    pub fn move_loss(&mut self, address: u64) {
        if let Some(loss) = self.loss.as_mut().filter(|loss| loss.count == 0) {
            loss.cause.address = address;
        }
    }

    pub fn end_loss(&mut self) {
        let Some(OpenLoss { cause, count, position, file_offset }) = self.loss.take() else {
            return;
        };
        let bytes = self.position - position;
        if !self.muted && (count != 0 || bytes != 0) {
            self.flush();
            let problem = Problem::new(cause.kind, cause.detail, file_offset, bytes);
            self.sink.problem(&Problem { count, address: cause.address, ..problem });
        }
        self.idle_since = Some(self.position);
    }
}

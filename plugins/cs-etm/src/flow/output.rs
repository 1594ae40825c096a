//! Steps, events and problems on their way to the host.

use hwtrace_plugin_api::{Event, NO_ADDRESS, Problem, ProblemKind, Sink, Slice, Step};

use crate::stream::OffsetMap;

const SLOTS: usize = 4096;
/// The fast path checks for a full batch once per packet, so one packet's atoms must fit after it.
const SLACK: usize = 32;
/// The value of [`StepCount::mark`] once steps that ran after the mark have been flushed.
const FLUSHED: usize = usize::MAX;

/// The number of buffered steps, and what it was when the trace last gave an address.
#[derive(Clone, Copy, Default)]
pub struct StepCount {
    len: usize,
    mark: usize,
}

impl StepCount {
    #[inline(always)]
    pub fn mark(&mut self) {
        self.mark = self.len;
    }

    /// Whether any step has run since the trace last gave an address.
    pub fn is_past_mark(self) -> bool {
        self.mark != self.len
    }
}

/// Steps that have not yet been passed to the host.
pub struct StepBuffer {
    slots: Box<[Step; SLOTS]>,
    pub count: StepCount,
    batch_len: usize,
}

impl StepBuffer {
    pub fn new(batch_len: u64) -> Self {
        let batch_len = batch_len.clamp(1, (SLOTS - SLACK) as u64) as usize;
        Self { slots: Box::new([Step(0); SLOTS]), count: StepCount::default(), batch_len }
    }

    /// The writer has its own copy of `count`, which the caller must store back afterwards.
    #[inline(always)]
    pub fn writer(&mut self) -> StepWriter<'_> {
        StepWriter { slots: &mut self.slots, count: self.count, batch_len: self.batch_len }
    }

    fn take(&mut self) -> &[Step] {
        let count = self.count;
        self.count = StepCount { len: 0, mark: if count.is_past_mark() { FLUSHED } else { 0 } };
        &self.slots[..count.len]
    }
}

/// Appends to a [`StepBuffer`]. It holds the count by value, so that the count can stay in
/// registers.
pub struct StepWriter<'s> {
    slots: &'s mut [Step; SLOTS],
    pub count: StepCount,
    batch_len: usize,
}

impl StepWriter<'_> {
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.count.len >= self.batch_len
    }

    #[inline(always)]
    pub fn push(&mut self, step: Step) {
        self.slots[self.count.len % SLOTS] = step;
        self.count.len += 1;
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
            loss: None,
            idle_since: None,
        }
    }

    pub fn flush(&mut self) {
        let steps = self.steps.take();
        self.idle_since = self.idle_since.filter(|_| steps.is_empty());
        if !steps.is_empty() && !self.muted {
            self.sink.steps(Slice::new(steps));
        }
    }

    /// Passes the batch on if it is full.
    pub fn make_room(&mut self) {
        if self.steps.writer().is_full() {
            self.flush();
        }
    }

    pub fn step(&mut self, step: Step) {
        self.make_room();
        let mut slots = self.steps.writer();
        slots.push(step);
        self.steps.count = slots.count;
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

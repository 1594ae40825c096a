//! Steps, events and problems on their way to the host.

use hwtrace_plugin_api::{Event, NO_ADDRESS, Problem, ProblemKind, Sink, Slice, Step};

use crate::stream::Trail;

const SLOTS: usize = 4096;
/// Room for the atoms of one packet, after the batch has been found not to be full.
const SLACK: usize = 32;
const PASSED_ON: usize = usize::MAX;

/// How many steps wait, and how many did when the trace last gave an address.
#[derive(Clone, Copy, Default)]
pub struct Fill {
    len: usize,
    /// [`PASSED_ON`] once those steps are gone.
    mark: usize,
}

impl Fill {
    #[inline(always)]
    pub fn mark(&mut self) {
        self.mark = self.len;
    }

    pub fn is_past_mark(self) -> bool {
        self.mark != self.len
    }
}

/// The steps that wait to be passed on.
pub struct Steps {
    slots: Box<[Step; SLOTS]>,
    pub fill: Fill,
    batch_len: usize,
}

impl Steps {
    pub fn new(batch_len: u64) -> Self {
        let batch_len = batch_len.clamp(1, (SLOTS - SLACK) as u64) as usize;
        Self { slots: Box::new([Step(0); SLOTS]), fill: Fill::default(), batch_len }
    }

    /// The borrower copies its `fill` back.
    #[inline(always)]
    pub fn lend(&mut self) -> StepSlots<'_> {
        StepSlots { slots: &mut self.slots, fill: self.fill, batch_len: self.batch_len }
    }

    fn take(&mut self) -> &[Step] {
        let fill = self.fill;
        self.fill = Fill { len: 0, mark: if fill.is_past_mark() { PASSED_ON } else { 0 } };
        &self.slots[..fill.len]
    }
}

/// [`Steps`], with a fill of its own that can stay in registers.
pub struct StepSlots<'s> {
    slots: &'s mut [Step; SLOTS],
    pub fill: Fill,
    batch_len: usize,
}

impl StepSlots<'_> {
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.fill.len >= self.batch_len
    }

    #[inline(always)]
    pub fn push(&mut self, step: Step) {
        self.slots[self.fill.len % SLOTS] = step;
        self.fill.len += 1;
    }
}

/// Why trace is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cause {
    pub kind: ProblemKind,
    pub detail: &'static str,
    /// The code at fault, or [`NO_ADDRESS`].
    pub address: u64,
}

impl Cause {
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
struct Loss {
    cause: Cause,
    /// 0 once a part of it has been reported.
    count: u32,
    position: u64,
    file_offset: u64,
}

pub struct Output<'w, 's> {
    sink: &'w mut Sink<'s>,
    pub steps: &'w mut Steps,
    pub trail: Trail<'w>,
    /// Of the current packet, in the stream.
    pub position: u64,
    /// During warm-up, another unit owns the output.
    pub muted: bool,
    loss: Option<Loss>,
    /// Where the last loss ended, if nothing has been decoded since.
    idle_since: Option<u64>,
}

impl<'w, 's> Output<'w, 's> {
    pub fn new(sink: &'w mut Sink<'s>, steps: &'w mut Steps) -> Self {
        Self {
            sink,
            steps,
            trail: Trail::default(),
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
        if self.steps.lend().is_full() {
            self.flush();
        }
    }

    pub fn step(&mut self, step: Step) {
        self.make_room();
        let mut slots = self.steps.lend();
        slots.push(step);
        self.steps.fill = slots.fill;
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

    /// Charges the trace from the current packet on to `cause`. `count` is [`Problem::count`].
    pub fn start_loss(&mut self, cause: Cause, count: u32) {
        self.end_loss();
        // The address that led straight into missing code was of no use either.
        let idle_since = self.idle_since.take().filter(|_| cause.kind == ProblemKind::NO_CODE);
        let (position, file_offset) =
            (idle_since.unwrap_or(self.position), self.trail.file_offset(self.position));
        self.loss = Some(Loss { cause, count, position, file_offset });
    }

    /// Charges no later loss with the trace before this packet, which may be another unit's.
    pub fn forget_idle_trace(&mut self) {
        self.idle_since = None;
    }

    /// Reports the loss so far, and lets it go on.
    pub fn split_loss(&mut self) {
        if let Some(cause) = self.loss.as_ref().map(|loss| loss.cause) {
            self.start_loss(cause, 0);
        }
    }

    /// The missing code has moved on. A unit that started later would know only this address.
    pub fn move_loss(&mut self, address: u64) {
        if let Some(loss) = self.loss.as_mut().filter(|loss| loss.count == 0) {
            loss.cause.address = address;
        }
    }

    pub fn end_loss(&mut self) {
        let Some(Loss { cause, count, position, file_offset }) = self.loss.take() else { return };
        let bytes = self.position - position;
        if !self.muted && (count != 0 || bytes != 0) {
            self.flush();
            let problem = Problem::new(cause.kind, cause.detail, file_offset, bytes);
            self.sink.problem(&Problem { count, address: cause.address, ..problem });
        }
        self.idle_since = Some(self.position);
    }
}

//! What the reader of a stream tells a walk: where it starts, changes hands and ends.

use hwtrace_plugin_api::{Event, EventKind};

use super::{Cause, Walker};
use crate::stream::Trail;

impl<'w> Walker<'w, '_, '_> {
    pub fn trail(&mut self) -> &mut Trail<'w> {
        &mut self.out.trail
    }

    /// The bytes that the protocol gets next start at this stream position.
    pub fn rebase(&mut self, position: u64) {
        (self.base, self.out.position) = (position, position);
    }

    /// Brings the output up to a sync point, where another unit may take over.
    pub fn checkpoint(&mut self, ends_loss: bool) {
        self.out.flush();
        if ends_loss {
            self.out.end_loss()
        } else {
            self.out.split_loss()
        }
        self.out.forget_idle_trace();
    }

    /// Bounds the memory that blocks take.
    pub fn trim(&mut self) {
        if self.blocks.is_overgrown() && !self.at.awaits_target() {
            self.step_aside();
            self.blocks.clear();
        }
    }

    /// Charges the trace from the current packet on to `cause`, before [`Self::begin`].
    pub fn lose_before_start(&mut self, cause: Cause) {
        self.out.start_loss(cause, 1);
    }

    /// Starts the output. `ticks` is the time until the trace gives one.
    pub fn begin(&mut self, ticks: Option<u64>) {
        let time = ticks.and_then(|ticks| self.unit.timebase.time(ticks));
        self.time = time.unwrap_or(self.time);
        self.announce_time();
        self.date_at(time);
        if self.out.is_losing() {
            self.event(Event::new(EventKind::GAP, 0));
        }
    }

    /// Whether the trace's own time has passed all that the host asked for.
    pub fn is_past_the_request(&self) -> bool {
        self.time > self.until && self.time != self.chunk.time
    }

    /// Ends the warm-up.
    pub fn unmute(&mut self) {
        self.out.muted = false;
    }

    /// Says what a unit must say first.
    pub fn announce(&mut self) {
        self.announce_time();
        if self.context.is_some() {
            self.announce_context();
        }
    }

    /// The stream ends.
    pub fn finish(&mut self) {
        self.gap();
        self.out.end_loss();
        self.out.flush();
    }
}

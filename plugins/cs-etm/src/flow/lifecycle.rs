//! The walker's operations for the start of a work unit, its A-syncs and its end.

use hwtrace_plugin_api::{Event, EventKind};

use super::output::LossCause;
use super::walker::Walker;
use crate::stream::OffsetMap;

impl<'w> Walker<'w, '_, '_> {
    pub fn offsets(&mut self) -> &mut OffsetMap<'w> {
        &mut self.out.offsets
    }

    /// Sets the stream position of the bytes that the protocol's decoder gets next.
    pub fn set_base(&mut self, position: u64) {
        (self.base, self.out.position) = (position, position);
    }

    /// Flushes the output at an A-sync, where another work unit may take over.
    pub fn checkpoint(&mut self, ends_loss: bool) {
        self.out.flush();
        if ends_loss {
            self.out.end_loss()
        } else {
            self.out.split_loss()
        }
        self.out.forget_idle_trace();
    }

    /// Starts a loss before [`Self::begin`], when no event may be reported yet.
    pub fn lose_before_begin(&mut self, cause: LossCause) {
        self.out.start_loss(cause, 1);
    }

    /// Starts the output. `ticks` is the first timestamp ahead, which also dates the code before
    /// it.
    pub fn begin(&mut self, ticks: Option<u64>) {
        let time = ticks.and_then(|ticks| self.unit.timebase.time(ticks));
        self.time = time.unwrap_or(self.time);
        self.announce_time();
        self.set_lookup_time(time);
        if self.out.is_losing() {
            self.event(Event::new(EventKind::GAP, 0));
        }
    }

    /// Whether a timestamp has passed the end of the time range that the host asked for.
    pub fn is_past_time_range(&self) -> bool {
        self.time > self.until && self.time != self.chunk.time
    }

    /// Ends the warm-up.
    pub fn unmute(&mut self) {
        self.out.muted = false;
    }

    /// Reports the current time and context, as each work unit must before its first step.
    pub fn announce(&mut self) {
        self.announce_time();
        if self.context.is_some() {
            self.announce_context();
        }
    }

    /// Ends the flow at the end of a segment.
    pub fn finish(&mut self) {
        self.gap();
        self.out.end_loss();
        self.out.flush();
    }
}

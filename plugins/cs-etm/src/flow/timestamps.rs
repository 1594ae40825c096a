//! Decides when the traced code ran, and so which thread and which maps it belongs to.
//!
//! Between two stretches of user code, the kernel can switch threads or replace a library. The last
//! timestamp is then from before the change, so the decoder looks ahead for the next one. If there
//! is none, the walker asks the host by its position in the chunk instead.

use hwtrace_plugin_api::{NO_TIME, Position};

use super::context::{Context, LookupTime, holds_at};
use super::walker::Walker;

impl Walker<'_, '_, '_> {
    /// Handles a timestamp packet.
    pub fn timestamp(&mut self, ticks: u64) {
        let Some(time) = self.unit.timebase.time(ticks) else { return };
        self.time = time;
        self.announce_time();
        self.set_lookup_time(Some(time));
    }

    /// Takes the last timestamp that the fast path passed. That changes neither the thread nor its
    /// maps, and the fast path has reported it.
    pub fn passed_timestamp(&mut self, ticks: u64) {
        if let Some(time) = self.unit.timebase.time(ticks) {
            self.time = time;
            self.lookup_time.time = self.lookup_time.time.and(Some(time));
        }
    }

    /// Whether the decoder must call [`next_timestamp`](Self::next_timestamp) before it goes on,
    /// because the thread or its maps may have changed since the last timestamp.
    #[inline]
    pub fn needs_next_timestamp(&self) -> bool {
        self.lookup_time.is_stale
            && self.context.is_some_and(|context| context.exception_level == 0)
            && (self.lookup_time.time.is_none() || self.residence.until <= self.chunk.time)
    }

    /// Takes the result of the look-ahead: the next timestamp, unless user code is re-entered
    /// before it.
    pub fn next_timestamp(&mut self, ticks: Option<u64>) {
        self.set_lookup_time(ticks.and_then(|ticks| self.unit.timebase.time(ticks)));
        // A thread cannot have run before the kernel switched to it.
        if self.lookup_time.time.is_some() && self.time < self.residence.from {
            self.time = self.residence.from;
            self.announce_time();
        }
    }

    /// Notes that the kernel may have run since the last timestamp.
    pub(super) fn mark_time_stale(&mut self) {
        self.lookup_time.is_stale = self.unit.config.features().timestamps
            && !self.unit.timebase.is_foreign()
            && self.chunk.time != NO_TIME;
    }

    pub(super) fn set_lookup_time(&mut self, time: Option<u64>) {
        // If the AUX records have no times, neither do the records of threads and maps, so there is
        // nothing to look up by time.
        if self.chunk.time == NO_TIME {
            return;
        }
        let was_timed = self.lookup_time.time.is_some();
        self.lookup_time = LookupTime { time, is_stale: false };
        let still_holds = time.is_some_and(|time| was_timed && holds_at(&self.residence, time));
        if let Some(context) = self.context.filter(|_| !still_holds) {
            self.update_residence(context, false);
        }
    }

    /// Asks the host which thread and address space `context` stands for now.
    pub(super) fn locate(&mut self, context: Context) {
        let time = self.lookup_time.time.unwrap_or_else(|| {
            let offset = self.out.offsets.chunk_offset(self.out.position) as u64;
            Position { chunk: self.chunk_index as u64, offset }.as_time()
        });
        let query = context.whereabouts(self.unit, self.chunk.tid, time);
        self.residence = self.residences.locate(self.host, &query, self.time);
    }
}

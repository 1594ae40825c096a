//! When the code that is being walked ran, which decides whose code it is.
//!
//! While user code is not traced, the kernel can switch threads or replace a library. The last
//! timestamp is then from before the change, so the walk looks ahead for the next one. Where there
//! is none, it asks the host about its position in the chunk instead.

use hwtrace_plugin_api::{NO_TIME, Position};

use super::context::holds_at;
use super::{Context, Walker};
use crate::topology::Timebase;

/// How far the walk knows when its code ran.
#[derive(Clone, Copy, Default)]
pub(super) struct Dating {
    /// The time to ask the host about. Without one, the position stands in.
    time: Option<u64>,
    /// Whether the kernel may have run, unseen, since `time`.
    is_stale: bool,
}

impl Walker<'_, '_, '_> {
    /// The trace unit's counter read `ticks`.
    pub fn timestamp(&mut self, ticks: u64) {
        let Some(time) = self.unit.timebase.time(ticks) else { return };
        self.time = time;
        self.announce_time();
        self.date_at(Some(time));
    }

    /// Whether it takes the [`next_timestamp`](Self::next_timestamp) to tell who is running.
    #[inline]
    pub fn needs_next_timestamp(&self) -> bool {
        self.dating.is_stale
            && self.context.is_some_and(|context| context.exception_level == 0)
            && (self.dating.time.is_none() || self.home.until <= self.chunk.time)
    }

    /// The timestamp that comes before user code is next entered, if there is one.
    pub fn next_timestamp(&mut self, ticks: Option<u64>) {
        self.date_at(ticks.and_then(|ticks| self.unit.timebase.time(ticks)));
        // A thread cannot have run before the kernel switched to it.
        if self.dating.time.is_some() && self.time < self.home.from {
            self.time = self.home.from;
            self.announce_time();
        }
    }

    /// The kernel may have run since the last timestamp.
    pub(super) fn outdate(&mut self) {
        self.dating.is_stale = self.unit.config.features().timestamps
            && self.unit.timebase != Timebase::Foreign
            && self.chunk.time != NO_TIME;
    }

    pub(super) fn date_at(&mut self, time: Option<u64>) {
        // A capture whose AUX records have no times has none on its threads and maps either.
        if self.chunk.time == NO_TIME {
            return;
        }
        let was_timed = self.dating.time.is_some();
        self.dating = Dating { time, is_stale: false };
        let still_holds = time.is_some_and(|time| was_timed && holds_at(&self.home, time));
        if let Some(context) = self.context.filter(|_| !still_holds) {
            self.relocate(context, false);
        }
    }

    /// Asks the host who runs in `context`.
    pub(super) fn locate(&mut self, context: Context) {
        let moment = self.dating.time.unwrap_or_else(|| {
            let offset = self.out.trail.chunk_offset(self.out.position) as u64;
            Position { chunk: self.chunk_index as u64, offset }.as_time()
        });
        let question = context.whereabouts(self.unit, self.chunk.tid, moment);
        self.home = self.residences.locate(self.host, &question, self.time);
    }
}

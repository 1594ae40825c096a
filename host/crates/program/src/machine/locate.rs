//! Finds who was running at a given time, on a CPU or in a thread.

use std::ops::Range;

use hwtrace_plugin_api::{ContextId, Mode, NO_TIME, Residence, Whereabouts};

use super::Machine;
use super::context::{ContextKey, SpaceVersion, Stretch, VisibleSpaces, is_guest};
use super::tasks::{Comm, ThreadVersion};
use super::timeline::ALWAYS;

impl Machine {
    /// The context that is running, and the period for which that answer holds. If the trace or the
    /// sideband has no times, it is the last context of the recording.
    pub fn locate(&self, who: &Whereabouts) -> Residence {
        let time = if who.time == NO_TIME || self.is_untimed { u64::MAX } else { who.time };
        let found = self.locate_at(&Whereabouts { time, ..*who });
        let span = match found.from..found.until {
            span if span == ALWAYS || self.is_untimed => ALWAYS,
            _ if who.time == NO_TIME => 0..1,
            span => span.start.max(1)..span.end,
        };
        Residence { from: span.start, until: span.end, ..found }
    }

    /// As [`locate`](Self::locate), with all times on the sideband's clock.
    pub fn locate_at(&self, who: &Whereabouts) -> Residence {
        let mut span = ALWAYS;
        let thread = self.tasks.thread(who.tid, who.cpu, who.time, &mut span);
        let version = |id| (id, *self.tasks.address_space(id).versions.at(who.time, &mut span));
        let version = thread.process.map(version);
        let (context, space) = self.intern(who, thread, (version, None), None, &mut span);
        Residence { context, space, from: span.start, until: span.end }
    }

    /// The context of `thread` and its space. Narrows `span` to when the kernel's code holds.
    pub(super) fn intern(
        &self,
        &Whereabouts { time: at, cpu, mode, .. }: &Whereabouts,
        mut thread: ThreadVersion,
        (process, candidates): (Option<SpaceVersion>, Option<u32>),
        open_stretch: Option<Stretch>,
        span: &mut Range<u64>,
    ) -> (ContextId, u32) {
        let access_mode = if self.is_imported { Mode::UNKNOWN } else { mode };
        let mut memory = VisibleSpaces::default();
        if is_guest(access_mode) {
            thread.comm = Comm::Guest;
        } else {
            (memory.process, memory.candidates) = (process, candidates);
        }
        if !is_guest(access_mode) && access_mode != Mode::USER {
            memory.kernel = Some(*self.kernel.versions.at(at, span));
            memory.pokes = *self.pokes.made.at(at, span);
        }
        // The kernel runs in one space for all processes, so that decoders share its blocks.
        let privileged = access_mode == Mode::KERNEL || access_mode == Mode::HYPERVISOR;
        let code = if privileged {
            VisibleSpaces { process: None, candidates: None, ..memory }
        } else {
            memory
        };
        let key = ContextKey { thread, cpu, mode, memory, open_stretch, interval: None };
        let (id, context) = self.contexts.intern(key, code, &self.tasks);
        (id, context.space)
    }
}

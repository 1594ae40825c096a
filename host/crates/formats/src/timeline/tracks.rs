//! One thread's tracks: its calls, and beside them its gaps and decode errors.

use super::perfetto::{InternedName, PerfettoWriter, TimelineEvent, Track, TrackKind};

/// Something that a thread did, to be drawn once it has a time.
#[derive(Clone, Copy)]
pub enum Mark {
    Enter(InternedName),
    Leave,
    /// The trace breaks off.
    Gap(InternedName),
    Resume,
    Error(InternedName),
}

pub struct ThreadTracks {
    pub calls: Track,
    gaps: Option<Track>,
    /// The calls that have not ended. A call's beginning is written only once it proves long
    /// enough.
    open: Vec<(u64, InternedName)>,
    /// How many of the open calls have had their beginning written.
    written: usize,
    gap: Option<(u64, InternedName)>,
    min_duration: u64,
}

impl ThreadTracks {
    pub fn new(calls: Track, min_duration: u64) -> Self {
        Self { calls, gaps: None, open: Vec::new(), written: 0, gap: None, min_duration }
    }

    /// Times must not decrease.
    #[inline]
    pub fn draw(&mut self, time: u64, mark: Mark, out: &mut PerfettoWriter) {
        match mark {
            Mark::Enter(name) => self.open.push((time, name)),
            Mark::Leave => self.leave(time, out),
            Mark::Gap(name) => self.gap = Some((time, name)),
            Mark::Resume => {
                if let Some((start, name)) = self.gap.take() {
                    let track = self.gaps(out);
                    out.event(track, start, TimelineEvent::Begin(name));
                    out.event(track, time, TimelineEvent::End);
                }
            }
            Mark::Error(name) => {
                let track = self.gaps(out);
                out.event(track, time, TimelineEvent::Instant(name));
            }
        }
    }

    /// Ends the calls that the trace did not.
    pub fn close(&mut self, time: u64, out: &mut PerfettoWriter) {
        while !self.open.is_empty() {
            self.leave(time, out);
        }
    }

    #[inline]
    fn leave(&mut self, time: u64, out: &mut PerfettoWriter) {
        let Some(&(start, _)) = self.open.last() else { return };
        if time - start >= self.min_duration {
            for &(start, name) in &self.open[self.written..] {
                out.event(self.calls, start, TimelineEvent::Begin(name));
            }
            out.event(self.calls, time, TimelineEvent::End);
            self.written = self.open.len() - 1;
            out.drawn += 1;
        }
        self.open.pop();
    }

    fn gaps(&mut self, out: &mut PerfettoWriter) -> Track {
        *self.gaps.get_or_insert_with(|| out.track("gaps and errors", TrackKind::Child(self.calls)))
    }
}

//! One thread's tracks: its calls, and beside them its gaps and decode errors.

use super::perfetto::{Event, Name, Track, TrackKind, Writer};

#[derive(Clone, Copy)]
pub enum Mark {
    Enter(Name),
    Leave,
    /// The trace breaks off.
    Gap(Name),
    Resume,
    Error(Name),
}

pub struct Canvas {
    pub calls: Track,
    gaps: Option<Track>,
    /// The calls that have not ended. A beginning is written once the call proves long enough.
    open: Vec<(u64, Name)>,
    written: usize,
    gap: Option<(u64, Name)>,
    min_duration: u64,
}

impl Canvas {
    pub fn new(calls: Track, min_duration: u64) -> Self {
        Self { calls, gaps: None, open: Vec::new(), written: 0, gap: None, min_duration }
    }

    /// Times must not decrease.
    #[inline]
    pub fn draw(&mut self, time: u64, mark: Mark, out: &mut Writer) {
        match mark {
            Mark::Enter(name) => self.open.push((time, name)),
            Mark::Leave => self.leave(time, out),
            Mark::Gap(name) => self.gap = Some((time, name)),
            Mark::Resume => {
                if let Some((start, name)) = self.gap.take() {
                    let track = self.gaps(out);
                    out.event(track, start, Event::Begin(name));
                    out.event(track, time, Event::End);
                }
            }
            Mark::Error(name) => {
                let track = self.gaps(out);
                out.event(track, time, Event::Instant(name));
            }
        }
    }

    /// Ends the calls that the trace did not.
    pub fn close(&mut self, time: u64, out: &mut Writer) {
        while !self.open.is_empty() {
            self.leave(time, out);
        }
    }

    #[inline]
    fn leave(&mut self, time: u64, out: &mut Writer) {
        let Some(&(start, _)) = self.open.last() else { return };
        if time - start >= self.min_duration {
            for &(start, name) in &self.open[self.written..] {
                out.event(self.calls, start, Event::Begin(name));
            }
            out.event(self.calls, time, Event::End);
            self.written = self.open.len() - 1;
        }
        self.open.pop();
    }

    fn gaps(&mut self, out: &mut Writer) -> Track {
        *self.gaps.get_or_insert_with(|| out.track("gaps and errors", TrackKind::Child(self.calls)))
    }
}

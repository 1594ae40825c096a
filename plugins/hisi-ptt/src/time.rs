//! Unwraps the entries' time field into ticks. The kernel does not say how long a tick is.

use crate::checkpoints::StreamState;
use crate::tlp::Tlp;

labelled! {
    /// Why the time since the last TLP may be wrong.
    pub enum Ambiguity {
        /// A counter moved by half its range or more, so it may have gone back or wrapped unseen.
        /// Or a delta has the field's largest value, so it may have saturated.
        LongStep = "long_step",
        LostTrace = "lost_trace",
    }
}

#[derive(Clone, Copy)]
pub struct TlpTime {
    pub ticks: u64,
    pub ambiguity: Option<Ambiguity>,
}

/// What the time field holds. The kernel does not document it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeEncoding {
    /// A free-running counter. It is assumed to have wrapped as few times as possible.
    Counter,
    /// The ticks since the last TLP.
    Delta,
}

#[derive(Clone, Copy)]
pub struct TimeUnwrapper {
    time_encoding: TimeEncoding,
    /// The time of the last TLP. For a counter, the low bits equal that TLP's time field.
    ticks: u64,
    started: bool,
    after_gap: bool,
}

impl TimeUnwrapper {
    pub fn new(time_encoding: TimeEncoding) -> Self {
        Self { time_encoding, ticks: 0, started: false, after_gap: false }
    }

    /// The time of the next TLP.
    #[inline]
    pub fn advance(&mut self, tlp: &Tlp) -> TlpTime {
        let mask = tlp.format.time_mask();
        let (step, longest_unambiguous) = match self.time_encoding {
            TimeEncoding::Counter => (tlp.stamp.wrapping_sub(self.ticks as u32) & mask, mask / 2),
            TimeEncoding::Delta => (tlp.stamp, mask - 1),
        };
        let ambiguity = match *self {
            TimeUnwrapper { started: false, .. } => None,
            TimeUnwrapper { after_gap: true, .. } => Some(Ambiguity::LostTrace),
            _ => (step > longest_unambiguous).then_some(Ambiguity::LongStep),
        };
        let ticks = self.ticks.wrapping_add(step.into());
        *self = TimeUnwrapper { ticks, started: true, after_gap: false, ..*self };
        TlpTime { ticks, ambiguity }
    }

    pub fn now(&self) -> u64 {
        self.ticks
    }
}

impl StreamState for TimeUnwrapper {
    fn skip(&mut self, tlps: &[Tlp]) {
        for tlp in tlps {
            self.advance(tlp);
        }
    }

    fn skip_gap(&mut self) {
        self.after_gap = true;
    }
}

//! Unwraps the entries' time field into ticks. The kernel does not say how long a tick is.

use crate::Tlp;
use crate::checkpoints::Follower;

labelled! {
    /// Why the time since the last TLP may be wrong.
    pub enum Doubt {
        /// A counter moved by half its range or more, so it may have gone back or wrapped unseen.
        /// Or a delta is the largest that the field can hold.
        LongStep = "long_step",
        LostTrace = "lost_trace",
    }
}

#[derive(Clone, Copy)]
pub struct Time {
    pub ticks: u64,
    pub doubt: Option<Doubt>,
}

/// What the time field is taken to be. The kernel does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// A counter that wrapped as seldom as it could have.
    Counter,
    /// The ticks since the last TLP.
    Delta,
}

#[derive(Clone, Copy)]
pub struct Clock {
    reading: Reading,
    /// For a counter, its low bits are the last TLP's time field.
    ticks: u64,
    started: bool,
    after_gap: bool,
}

impl Clock {
    pub fn new(reading: Reading) -> Self {
        Self { reading, ticks: 0, started: false, after_gap: false }
    }

    /// The time of the next TLP.
    #[inline]
    pub fn advance(&mut self, tlp: &Tlp) -> Time {
        let mask = tlp.format.time_mask();
        let (step, longest_sure) = match self.reading {
            Reading::Counter => (tlp.stamp.wrapping_sub(self.ticks as u32) & mask, mask / 2),
            Reading::Delta => (tlp.stamp, mask - 1),
        };
        let doubt = match *self {
            Clock { started: false, .. } => None,
            Clock { after_gap: true, .. } => Some(Doubt::LostTrace),
            _ => (step > longest_sure).then_some(Doubt::LongStep),
        };
        let ticks = self.ticks.wrapping_add(step.into());
        *self = Clock { ticks, started: true, after_gap: false, ..*self };
        Time { ticks, doubt }
    }

    pub fn now(&self) -> u64 {
        self.ticks
    }
}

impl Follower for Clock {
    fn skip(&mut self, tlps: &[Tlp]) {
        for tlp in tlps {
            self.advance(tlp);
        }
    }

    fn skip_gap(&mut self) {
        self.after_gap = true;
    }
}

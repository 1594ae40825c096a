//! Unwraps the entries' time field into ticks. The kernel does not say how long a tick is.

use crate::Tlp;
use crate::checkpoints::Follower;

labelled! {
    /// Why the time since the last TLP may be wrong.
    pub enum Doubt {
        /// The field moved by half its range or more: it may have gone back, or wrapped unseen.
        LongStep = "long_step",
        LostTrace = "lost_trace",
    }
}

#[derive(Clone, Copy)]
pub struct Time {
    pub ticks: u64,
    pub doubt: Option<Doubt>,
}

#[derive(Clone, Copy, Default)]
pub struct Clock {
    /// Its low bits are the last TLP's time field.
    ticks: u64,
    started: bool,
    after_gap: bool,
}

impl Clock {
    /// The time of the next TLP, taking it that the field wrapped as seldom as it could have.
    #[inline]
    pub fn advance(&mut self, tlp: &Tlp) -> Time {
        let mask = tlp.format.time_mask();
        let step = tlp.stamp.wrapping_sub(self.ticks as u32) & mask;
        let doubt = match *self {
            Clock { started: false, .. } => None,
            Clock { after_gap: true, .. } => Some(Doubt::LostTrace),
            _ => (step > mask / 2).then_some(Doubt::LongStep),
        };
        let ticks = self.ticks.wrapping_add(step.into());
        *self = Clock { ticks, started: true, after_gap: false };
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

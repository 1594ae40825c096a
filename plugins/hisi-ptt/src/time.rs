//! Unwraps the entries' time field into ticks. The kernel does not say how long a tick is.

use hwtrace_plugin_api::Unit;

use crate::relay::{Relay, StreamState};
use crate::stream::{EntryStream, StreamItem};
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

/// When a TLP or a gap came.
#[derive(Clone, Copy)]
pub struct Moment {
    pub ticks: u64,
    /// Counts the TLPs and gaps of the stream, from 1.
    pub sequence: u64,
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
    sequence: u64,
    started: bool,
    after_gap: bool,
}

impl TimeUnwrapper {
    pub fn new(time_encoding: TimeEncoding) -> Self {
        Self { time_encoding, ticks: 0, sequence: 0, started: false, after_gap: false }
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
        let sequence = self.sequence + 1;
        *self = TimeUnwrapper { ticks, sequence, started: true, after_gap: false, ..*self };
        TlpTime { ticks, ambiguity }
    }

    pub fn skip_gap(&mut self) {
        self.sequence += 1;
        self.after_gap = true;
    }

    #[inline]
    pub fn now(&self) -> Moment {
        Moment { ticks: self.ticks, sequence: self.sequence }
    }

    /// As [`advance`](Self::advance) for each of some entries, but much faster.
    fn skip(&mut self, stamps: impl ExactSizeIterator<Item = u32>, mask: u32) {
        self.sequence += stamps.len() as u64;
        let mut last = self.ticks as u32;
        let elapsed: u64 = match self.time_encoding {
            TimeEncoding::Counter => stamps
                .map(|stamp| {
                    u64::from(stamp.wrapping_sub(std::mem::replace(&mut last, stamp)) & mask)
                })
                .sum(),
            TimeEncoding::Delta => stamps.map(u64::from).sum(),
        };
        (self.ticks, self.started, self.after_gap) =
            (self.ticks.wrapping_add(elapsed), true, false);
    }

    /// The clock at the start of `unit`.
    pub fn before(clocks: &Relay<'_, Self>, stream: &EntryStream<'_>, unit: &Unit) -> Self {
        clocks.join(unit, || clocks.initial(unit).next_part(stream, unit)).start
    }
}

/// The time that passes in one unit.
pub struct UnitClock {
    /// The clock at the start of the unit, once it is joined.
    start: TimeUnwrapper,
    first_stamp: Option<u32>,
    /// A clock that has seen this unit alone.
    alone: TimeUnwrapper,
}

impl StreamState for TimeUnwrapper {
    type Part = UnitClock;

    fn next_part(&self, stream: &EntryStream<'_>, unit: &Unit) -> UnitClock {
        let (mut first_stamp, mut alone) = (None, Self::new(self.time_encoding));
        stream.walk(unit, usize::MAX, |item, span| match item {
            StreamItem::Entries => {
                first_stamp = first_stamp.or(stream.format.stamps(span.bytes).next());
                alone.skip(stream.format.stamps(span.bytes), stream.format.time_mask());
            }
            StreamItem::Gap(_) | StreamItem::End => alone.skip_gap(),
        });
        UnitClock { start: *self, first_stamp, alone }
    }

    fn join(&mut self, stream: &EntryStream<'_>, _: &Unit, part: &mut UnitClock) {
        part.start = *self;
        // Only the step to the unit's first TLP depends on the earlier ones.
        if let Some(first) = part.first_stamp {
            self.skip([first].into_iter(), stream.format.time_mask());
            self.ticks = self.ticks.wrapping_add(part.alone.ticks.wrapping_sub(first.into()));
        }
        self.sequence = part.start.sequence + part.alone.sequence;
        self.after_gap |= part.alone.after_gap;
    }
}

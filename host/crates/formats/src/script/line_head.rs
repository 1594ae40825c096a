//! The start of a line, for one that is not printed as it comes.

use hwtrace_analysis::itrace::{ContextAddress, TraceSample};
use hwtrace_plugin_api::ContextId;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What the start of a line is made from. It is written last, since it may hold the time since the
/// line before.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub(super) struct LineHead {
    pub time: u64,
    pub period: u64,
    pub context: u32,
    pub event: u32,
    pub source: u32,
    /// One of the constants below.
    pub kind: u32,
}

impl LineHead {
    pub const SAMPLE: u32 = 0;
    pub const SIDEBAND: u32 = 1;
    /// An error, whose line has no common start.
    pub const ERROR: u32 = 2;

    pub fn new(kind: u32, event: usize, context: ContextId, time: u64) -> Self {
        Self { time, context: context.0, event: event as u32, kind, ..Self::default() }
    }

    pub fn of(sample: &TraceSample<'_>) -> Self {
        let head = Self::new(Self::SAMPLE, sample.event, sample.ip.context, sample.time);
        Self { period: sample.period, source: sample.source as u32, ..head }
    }

    /// A sample with this head, and nothing else.
    pub fn sample(self) -> TraceSample<'static> {
        let Self { time, period, context, event, source, .. } = self;
        let ip = ContextAddress { context: ContextId(context), address: 0 };
        let (event, source) = (event as usize, source as usize);
        TraceSample { event, source, time, period, ip, ..TraceSample::default() }
    }
}

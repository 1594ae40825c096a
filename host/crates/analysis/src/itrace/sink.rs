//! What receives synthesised samples.

use hwtrace_capture::Result;
use hwtrace_engine::{Moment, Problem};
use hwtrace_plugin_api::Step;

use super::{BranchRecord, CaptureRecord, ContextAddress, TraceSample};

/// Turns samples into bytes, on any thread.
pub trait Render: Send {
    /// Announces the `ip`s of the next samples. Sampled code is scattered, so looking up many at
    /// once lets their cache misses overlap.
    fn prefetch(&mut self, _ips: impl Iterator<Item = ContextAddress>) {}

    fn render(&mut self, out: &mut Vec<u8>, sample: &TraceSample<'_>);

    /// Renders branches that are `like` this sample but for their [site](TraceSample::site), their
    /// addresses and their flags. It stops at a site that it does not know, and returns that.
    fn repeat_branches(
        &mut self,
        _out: &mut Vec<u8>,
        _like: &TraceSample<'_>,
        sites: &mut impl Iterator<Item = (Step, Step)>,
    ) -> Option<(Step, Step)> {
        sites.next()
    }

    /// Trace that did not decode, if `e` asks for it.
    fn error(&mut self, _out: &mut Vec<u8>, _problem: &Problem, _moment: Moment) {}

    /// Announces that the next sample may be long in coming.
    fn pause(&mut self) {}
}

/// Takes the samples of a [`Synthesis`](super::Synthesis), in order and on one thread.
pub trait SampleSink {
    type Renderer: Render;

    fn sample(&mut self, sample: &TraceSample<'_>);

    /// A renderer for one more thread, or `None` if a sample's bytes depend on earlier samples.
    fn renderer(&self) -> Option<Self::Renderer>;

    /// How many samples it keeps of each thread, if only the last ones have any effect on it. It
    /// then need not get the others.
    fn keeps_last(&self) -> Option<usize> {
        None
    }

    /// Receives the bytes that a renderer made of the next samples.
    fn rendered(&mut self, _bytes: &[u8]) {}

    /// Trace that did not decode, if `e` asks for it.
    fn error(&mut self, _problem: &Problem, _moment: Moment) {}

    /// Whether to pass it the capture's own records of this kind.
    fn wants(&self, _kind: u32) -> bool {
        false
    }

    /// Is told the time of the last of those records, before any sample. All of them go before a
    /// sample that has no time.
    fn expect_records(&mut self, _last_time: u64) {}

    /// Receives one of those records. A sample comes with the branch stack and callers that `L` and
    /// `G` add.
    fn recorded(
        &mut self,
        _record: &CaptureRecord<'_>,
        _stack: &[BranchRecord],
        _callers: &[ContextAddress],
    ) {
    }

    /// Whether it can take more. An error ends the decode.
    fn status(&mut self) -> Result<()> {
        Ok(())
    }
}

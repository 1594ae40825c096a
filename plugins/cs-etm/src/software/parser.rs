//! What the parsers of both protocols offer, and what they report.

use std::fmt::Display;

use super::record::Record;
use crate::flow::LossCause;

/// A parser leaves this many bytes unread until more arrive, so that what it decides about a packet
/// never depends on where a piece of the stream ends.
pub const LOOKAHEAD_BYTES: usize = 256;

/// Parses one segment, a piece at a time.
pub trait SoftwareParser: Default {
    /// Parses the packets that start in the first `len` of `bytes`, which are at the stream position
    /// `base`. Returns the number of bytes that it is done with, which may be more.
    fn parse(&mut self, base: u64, bytes: &[u8], len: usize, sink: &mut impl SoftwareSink)
    -> usize;
}

/// Receives what a parser finds, in order.
pub trait SoftwareSink {
    fn packet(&mut self, _position: u64, _bytes: &[u8], _meaning: &impl Display) {}

    fn record(&mut self, _: Record) {}

    /// Gives a time to the records since the last call.
    fn date(&mut self, _ticks: u64) {}

    /// Starts a loss, to which the bytes that are skipped next belong.
    fn lose(&mut self, _position: u64, _: LossCause) {}

    fn skip(&mut self, _position: u64, _byte: u8) {}

    /// Called when a segment ends.
    fn finish(&mut self) {}
}

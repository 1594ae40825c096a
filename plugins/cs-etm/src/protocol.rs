//! What the rest of the plugin needs from a trace protocol.

use crate::evidence::Evidence;
use crate::flow::{LossCause, Walker};
use crate::listing::Listing;

/// How a protocol marks the points where decoding can start.
#[derive(Clone, Copy)]
pub struct SyncFormat {
    /// An A-sync is this many zeros, then 0x80.
    pub zeros: usize,
    /// The byte values that may pad the stream before an A-sync, or at the end of a buffer.
    pub padding: &'static [u8],
    /// The listing's text for an A-sync, for bytes before the first A-sync, and for a truncated
    /// packet.
    pub sync_text: &'static str,
    pub unsynced_text: &'static str,
    pub incomplete_text: &'static str,
}

/// A bad packet, after which nothing can be decoded until the next A-sync.
pub struct SyncLoss {
    /// Where the packet starts in the bytes given.
    pub index: usize,
    pub cause: LossCause,
}

/// Decodes the bytes between A-sync packets. The caller finds and removes the A-syncs themselves.
///
/// `follow` and `list` consume whole packets only, and return the number of bytes consumed. The
/// caller passes the remainder again once it has more bytes to append.
pub trait Protocol {
    fn sync_format(&self) -> SyncFormat;

    /// The first timestamp in `bytes`, which follow the A-sync that decoding starts at.
    fn first_timestamp(&self, bytes: &[u8]) -> Option<u64>;

    /// Forgets all state from earlier packets, because trace was lost.
    fn reset(&mut self);

    /// Decodes packets and tells `walker` what they say. `after_sync` has the same meaning as in
    /// [`PacketSink::consume`](crate::stream::PacketSink::consume).
    fn follow(
        &mut self,
        bytes: &[u8],
        after_sync: Option<&[u8]>,
        walker: &mut Walker,
    ) -> Result<usize, SyncLoss>;

    /// Gives the walker whatever was held back in case a later packet changed it.
    fn flush(&mut self, _: &mut Walker) {}

    fn list(&mut self, bytes: &[u8], listing: &mut Listing) -> usize;

    /// Parses all the `bytes` after an A-sync on trial. Returns whether they have no bad packet.
    fn examine(&mut self, bytes: &[u8], evidence: &mut Evidence) -> bool;
}

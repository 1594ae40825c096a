//! The lines of a packet listing, which each protocol's decoder writes.

use hwtrace_plugin_api::{PacketWriter, Sink};

use crate::stream::OffsetMap;

/// How many bytes that are not packets go on one line.
pub const UNSYNCED_LINE: usize = 8;

/// Collects the lines for one chunk, and passes them to the host in batches.
pub struct Listing<'w, 's> {
    writer: &'w mut PacketWriter,
    sink: &'w mut Sink<'s>,
    pub offsets: OffsetMap<'w>,
    chunk: usize,
    batch_len: usize,
    /// The stream position of the bytes being listed.
    pub base: u64,
    /// Lines are dropped during the warm-up, since another work unit lists those packets.
    pub muted: bool,
}

impl<'w, 's> Listing<'w, 's> {
    pub fn new(
        writer: &'w mut PacketWriter,
        sink: &'w mut Sink<'s>,
        chunk: usize,
        batch_len: usize,
    ) -> Self {
        Self { writer, sink, offsets: OffsetMap::default(), chunk, batch_len, base: 0, muted: true }
    }

    /// Adds `packet`, which is at `index` in the bytes being listed.
    #[inline]
    pub fn push(&mut self, index: usize, packet: &[u8], describe: impl FnOnce(&mut String)) {
        if self.muted {
            return;
        }
        self.writer.push(self.offsets.chunk_offset(self.base + index as u64), packet, describe);
        if self.writer.pending() >= self.batch_len {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        self.writer.flush(self.sink, self.chunk);
    }
}

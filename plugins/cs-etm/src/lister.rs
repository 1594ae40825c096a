//! Decodes a segment of trace to a listing of its packets.

use crate::listing::{Listing, UNSYNCED_LINE};
use crate::protocol::Protocol;
use crate::stream::{OffsetMap, PacketSink};

pub struct PacketLister<'w, 's> {
    protocol: Box<dyn Protocol>,
    listing: Listing<'w, 's>,
    is_synced: bool,
}

impl<'w, 's> PacketLister<'w, 's> {
    pub fn new(protocol: Box<dyn Protocol>, listing: Listing<'w, 's>) -> Self {
        Self { protocol, listing, is_synced: false }
    }
}

impl<'w> PacketSink<'w> for PacketLister<'w, '_> {
    fn offsets(&mut self) -> &mut OffsetMap<'w> {
        &mut self.listing.offsets
    }

    fn consume(&mut self, position: u64, bytes: &[u8], after_sync: Option<&[u8]>) -> usize {
        let end = after_sync.is_some();
        let (names, listing) = (self.protocol.sync_format(), &mut self.listing);
        listing.base = position;
        if !self.is_synced {
            let len = if end { bytes.len() } else { bytes.len() - bytes.len() % UNSYNCED_LINE };
            for (line, bytes) in bytes[..len].chunks(UNSYNCED_LINE).enumerate() {
                listing.push(line * UNSYNCED_LINE, bytes, |text| *text += names.unsynced_text);
            }
            return len;
        }
        let len = self.protocol.list(bytes, listing);
        if !end || len == bytes.len() {
            return len;
        }
        listing.push(len, &bytes[len..], |text| *text += names.incomplete_text);
        bytes.len()
    }

    fn start(&mut self, _: &[u8]) {}

    fn checkpoint(&mut self, _: u64) -> bool {
        self.listing.flush();
        true
    }

    fn sync(&mut self, position: u64, packet: &[u8]) {
        self.listing.base = position;
        self.listing.push(0, packet, |text| *text += self.protocol.sync_format().sync_text);
        self.is_synced = true;
    }

    fn unmute(&mut self) {
        self.listing.muted = false;
    }

    fn finish(&mut self, _: u64) {
        self.listing.flush();
    }
}

//! Plays a run as a listing of its packets.

use hwtrace_plugin_api::{PacketWriter, Sink};

use crate::protocol::Protocol;
use crate::stream::{Player, Trail};

/// How many bytes before the first A-sync go on one line.
const UNSYNCED_LINE: usize = 8;

/// Takes the lines of one chunk's listing.
pub struct Listing<'w, 's> {
    writer: &'w mut PacketWriter,
    sink: &'w mut Sink<'s>,
    trail: Trail<'w>,
    chunk: usize,
    batch_len: usize,
    /// The stream position of the bytes being listed.
    base: u64,
    muted: bool,
}

impl<'w, 's> Listing<'w, 's> {
    pub fn new(
        writer: &'w mut PacketWriter,
        sink: &'w mut Sink<'s>,
        chunk: usize,
        batch_len: usize,
    ) -> Self {
        Self { writer, sink, trail: Trail::default(), chunk, batch_len, base: 0, muted: true }
    }

    /// Adds `packet`, which is at `index` in the bytes being listed.
    #[inline]
    pub fn push(&mut self, index: usize, packet: &[u8], describe: impl FnOnce(&mut String)) {
        if self.muted {
            return;
        }
        self.writer.push(self.trail.chunk_offset(self.base + index as u64), packet, describe);
        if self.writer.pending() >= self.batch_len {
            self.flush();
        }
    }

    fn flush(&mut self) {
        self.writer.flush(self.sink, self.chunk);
    }
}

pub struct Lister<'w, 's> {
    protocol: Box<dyn Protocol>,
    listing: Listing<'w, 's>,
    is_synced: bool,
}

impl<'w, 's> Lister<'w, 's> {
    pub fn new(protocol: Box<dyn Protocol>, listing: Listing<'w, 's>) -> Self {
        Self { protocol, listing, is_synced: false }
    }
}

impl<'w> Player<'w> for Lister<'w, '_> {
    fn trail(&mut self) -> &mut Trail<'w> {
        &mut self.listing.trail
    }

    fn play(&mut self, position: u64, bytes: &[u8], after_sync: Option<&[u8]>) -> usize {
        let end = after_sync.is_some();
        let (names, listing) = (self.protocol.alignment(), &mut self.listing);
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
        self.listing.push(0, packet, |text| *text += self.protocol.alignment().sync_text);
        self.is_synced = true;
        self.protocol.sync();
    }

    fn unmute(&mut self) {
        self.listing.muted = false;
    }

    fn finish(&mut self, _: u64) {
        self.listing.flush();
    }
}

/// Appends `0x` and at least `digits` hexadecimal digits, many times sooner than `write!`.
#[inline]
pub fn push_hex(text: &mut String, value: u64, digits: u32) {
    let digits = digits.max((value | 1).ilog2() / 4 + 1);
    text.push_str("0x");
    let digit = |place: u32| b"0123456789abcdef"[(value >> (4 * place) & 0xf) as usize] & 0x7f;
    text.extend((0..digits).rev().map(|place| char::from(digit(place))));
}

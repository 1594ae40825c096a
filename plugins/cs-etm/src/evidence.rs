//! What a trial parse shows of whether some bytes are in a protocol, and with which options.

use std::hash::Hash;

use rustc_hash::FxHasher;

#[derive(Clone, Default)]
pub struct Evidence {
    /// How many packets there were of the kind that must soon follow an A-sync: Trace Info or I-sync.
    pub starts: usize,
    pub has_timestamps: bool,
    pub has_cycle_counts: bool,
    pub has_speculation: bool,
    /// The code addresses that the packets give.
    pub addresses: Vec<u64>,
    /// Two parses with the same digest read the same packets.
    pub digest: FxHasher,
}

impl Evidence {
    pub fn add_packet(&mut self, packet: &impl Hash) {
        packet.hash(&mut self.digest);
    }
}

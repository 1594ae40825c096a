//! Reads ahead for the timestamp that dates a stretch of user code.

use super::packet::Etm4Packet;
use super::parser::Etm4Parser;

/// A trace unit sends a timestamp with each A-sync, and Linux asks for one of those every 4 KiB.
const MAX_BYTES: usize = 64 << 10;

pub enum Lookahead {
    Timestamp(u64),
    /// User code is entered again, or the trace ends, before the next timestamp.
    NoTimestamp,
    NeedsMoreBytes,
}

/// Searches `bytes` for a timestamp. If an A-sync follows them, the search goes on in `after_sync`.
pub fn next_timestamp(
    mut parser: Etm4Parser,
    bytes: &[u8],
    after_sync: Option<&[u8]>,
) -> Lookahead {
    let near = &bytes[..bytes.len().min(MAX_BYTES)];
    let beyond = if near.len() == MAX_BYTES { Some(&[][..]) } else { after_sync };
    let mut has_left_user_code = false;
    for mut bytes in [near, beyond.unwrap_or_default()] {
        while let Some((packet, len)) = parser.parse(bytes) {
            match packet {
                Etm4Packet::Timestamp { ticks, .. } => return Lookahead::Timestamp(ticks),
                Etm4Packet::Exception { .. } if !has_left_user_code => has_left_user_code = true,
                Etm4Packet::Exception { .. }
                | Etm4Packet::ExceptionReturn
                | Etm4Packet::TraceOn
                | Etm4Packet::Overflow
                | Etm4Packet::Reserved
                | Etm4Packet::Malformed => return Lookahead::NoTimestamp,
                _ => {}
            }
            bytes = &bytes[len..];
        }
    }
    if beyond.is_some() { Lookahead::NoTimestamp } else { Lookahead::NeedsMoreBytes }
}

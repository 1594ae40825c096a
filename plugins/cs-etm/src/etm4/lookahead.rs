//! Reads ahead for the timestamp that dates a stretch of user code.

use super::packet::Packet;
use super::parser::Parser;

/// A trace unit sends a timestamp with each A-sync, and Linux asks for one of those every 4 KiB.
const MAX_BYTES: usize = 64 << 10;

pub enum Lookahead {
    Timestamp(u64),
    /// User code is entered again, or the trace ends, before the next timestamp.
    NoTimestamp,
    NeedsMoreBytes,
}

/// Looks through `bytes`, and then through those `after_sync`, if an A-sync or the end follows them.
pub fn next_timestamp(mut parser: Parser, bytes: &[u8], after_sync: Option<&[u8]>) -> Lookahead {
    let near = &bytes[..bytes.len().min(MAX_BYTES)];
    let beyond = if near.len() == MAX_BYTES { Some(&[][..]) } else { after_sync };
    let mut has_left_user_code = false;
    for mut bytes in [near, beyond.unwrap_or_default()] {
        while let Some((packet, len)) = parser.parse(bytes) {
            match packet {
                Packet::Timestamp { ticks, .. } => return Lookahead::Timestamp(ticks),
                Packet::Exception { .. } if !has_left_user_code => has_left_user_code = true,
                Packet::Exception { .. }
                | Packet::ExceptionReturn
                | Packet::TraceOn
                | Packet::Overflow
                | Packet::Reserved
                | Packet::Malformed => return Lookahead::NoTimestamp,
                _ => {}
            }
            bytes = &bytes[len..];
        }
    }
    if beyond.is_some() { Lookahead::NoTimestamp } else { Lookahead::NeedsMoreBytes }
}

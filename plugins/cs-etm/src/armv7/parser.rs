//! Parses one ETMv3 or PTM packet.

use super::fields::{FieldReader, ParseResult, ParserState};
use super::packet::Armv7Packet;
use super::{etm3, ptm};
use crate::config::Armv7Config;

/// Parses the packet at the start of `bytes`. An error leaves `state` unchanged.
pub fn parse(
    state: &mut ParserState,
    config: &Armv7Config,
    bytes: &[u8],
) -> ParseResult<Armv7Packet> {
    let mut fields = FieldReader::new(config, *state, bytes);
    let header = fields.byte()?;
    let body = match config.is_ptm() {
        true => ptm::body(&mut fields, header),
        false => etm3::body(&mut fields, header),
    }?;
    *state = fields.state;
    Ok(Armv7Packet { body, cycles: fields.cycles, len: fields.len })
}

//! Chooses the decoder for a trace unit's instruction trace.

use crate::armv7::Armv7Decoder;
use crate::config::UnitConfig;
use crate::etm4::Etm4Decoder;
use crate::protocol::Protocol;

/// `None` if the unit does not trace instructions, or is not decoded.
pub fn flow_protocol(config: &UnitConfig) -> Option<Box<dyn Protocol>> {
    match *config {
        UnitConfig::Etm4(config) => Some(Box::new(Etm4Decoder::new(config))),
        UnitConfig::Armv7(config) => Some(Box::new(Armv7Decoder::new(config))),
        UnitConfig::Software(_) | UnitConfig::Undecoded { .. } => None,
    }
}

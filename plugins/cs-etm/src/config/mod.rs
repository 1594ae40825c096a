//! How a trace unit was configured, read from its registers.

mod armv7;
mod etm4;
mod features;

use crate::isa::Waypoints;
pub use armv7::Armv7Config;
pub use etm4::Etm4Config;
pub use features::Features;

/// The protocol of a source that programs write to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SoftwareProtocol {
    Itm,
    Stm,
}

/// A trace unit's protocol, with the registers that decide how it encodes its trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnitConfig {
    Etm4(Etm4Config),
    Armv7(Armv7Config),
    Software(SoftwareProtocol),
    /// A source whose bytes are reported as not decoded.
    Undecoded {
        name: String,
        reason: String,
    },
}

impl UnitConfig {
    /// The protocol and its version, such as `ETMv4.2`.
    pub fn name(&self) -> String {
        match self {
            Self::Etm4(config) => config.name(),
            Self::Armv7(config) => config.name(),
            Self::Software(SoftwareProtocol::Itm) => "ITM".to_owned(),
            Self::Software(SoftwareProtocol::Stm) => "STM".to_owned(),
            Self::Undecoded { name, .. } => name.clone(),
        }
    }

    pub fn is_software(&self) -> bool {
        matches!(self, Self::Software(_))
    }

    pub fn features(&self) -> Features {
        match self {
            Self::Etm4(config) => config.features(),
            Self::Armv7(config) => config.features(),
            Self::Software(_) | Self::Undecoded { .. } => Features::default(),
        }
    }

    pub fn waypoints(&self) -> Waypoints {
        match self {
            Self::Etm4(config) => config.waypoints(),
            Self::Armv7(config) => config.waypoints(),
            Self::Software(_) | Self::Undecoded { .. } => Waypoints::default(),
        }
    }
}

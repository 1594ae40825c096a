//! How a trace unit was configured, read from its registers.

mod armv7;
mod etm4;
mod features;

use crate::isa::Waypoints;
pub use armv7::Armv7Config;
pub use etm4::Etm4Config;
pub use features::Features;

/// A trace unit's protocol, with the registers that decide how it encodes its trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnitConfig {
    Etm4(Etm4Config),
    Armv7(Armv7Config),
    /// A source such as an STM, whose bytes are reported as not decoded.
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
            Self::Undecoded { name, .. } => name.clone(),
        }
    }

    pub fn features(&self) -> Features {
        match self {
            Self::Etm4(config) => config.features(),
            Self::Armv7(config) => config.features(),
            Self::Undecoded { .. } => Features::default(),
        }
    }

    pub fn waypoints(&self) -> Waypoints {
        match self {
            Self::Etm4(config) => config.waypoints(),
            Self::Armv7(config) => config.waypoints(),
            Self::Undecoded { .. } => Waypoints::default(),
        }
    }
}

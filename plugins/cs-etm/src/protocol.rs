//! What the rest of the plugin needs from a trace protocol.

use crate::flow::{Cause, Walker};
use crate::isa::Waypoints;
use crate::listing::Listing;
use crate::{armv7, etm4};

/// A trace unit's protocol, and the registers that shape it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Config {
    Etm4(etm4::Config),
    Armv7(armv7::Config),
    /// A source whose bytes are only counted.
    Undecoded {
        name: String,
        reason: String,
    },
}

/// What a trace holds besides branches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    pub timestamps: bool,
    pub cycle_counts: bool,
    pub return_stack: bool,
    pub branch_broadcast: bool,
    pub speculation: bool,
}

impl Config {
    /// Such as `ETMv4.2`.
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

    /// A decoder that has seen no trace, or the reason why there is none.
    pub fn decoder(&self) -> Result<Box<dyn Protocol>, &str> {
        match self {
            Self::Etm4(config) => Ok(Box::new(etm4::Decoder::new(*config))),
            Self::Armv7(config) => Ok(Box::new(armv7::Decoder::new(*config))),
            Self::Undecoded { reason, .. } => Err(reason),
        }
    }
}

/// How a protocol marks the points where decoding can start.
#[derive(Clone, Copy)]
pub struct Alignment {
    /// An A-sync is this many zeros, then 0x80.
    pub zeros: usize,
    /// The bytes that may fill the room before an A-sync, or at the end of a buffer.
    pub padding: &'static [u8],
    /// How a listing names an A-sync, the bytes before the first, and a packet that is cut short.
    pub sync_text: &'static str,
    pub unsynced_text: &'static str,
    pub incomplete_text: &'static str,
}

/// A packet after which nothing can be trusted until the next A-sync.
pub struct Derailed {
    /// Where the packet starts in the bytes given.
    pub index: usize,
    pub cause: Cause,
}

/// Decodes the bytes between one A-sync and the next, which it never sees.
///
/// `follow` and `list` take whole packets and say how many bytes those were. The rest comes again,
/// with more behind it.
pub trait Protocol {
    fn alignment(&self) -> Alignment;

    /// The first timestamp in `bytes`, which follow the A-sync that decoding starts at.
    fn first_timestamp(&self, bytes: &[u8]) -> Option<u64>;

    /// An A-sync has passed.
    fn sync(&mut self) {}

    /// Trace was lost: forgets all that earlier packets said.
    fn reset(&mut self);

    /// `after_sync` is as for [`Player::play`](crate::stream::Player::play).
    fn follow(
        &mut self,
        bytes: &[u8],
        after_sync: Option<&[u8]>,
        walker: &mut Walker,
    ) -> Result<usize, Derailed>;

    /// No more packets follow on: gives the walker whatever was held back for them.
    fn settle(&mut self, _: &mut Walker) {}

    fn list(&mut self, bytes: &[u8], listing: &mut Listing) -> usize;
}

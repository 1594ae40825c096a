//! The registers that say how an ETMv3 or PTM encodes its trace.

use super::features::Features;
use crate::bits::bit;
use crate::isa::Waypoints;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Armv7Config {
    pub etmcr: u32,
    pub etmccer: u32,
    pub etmidr: u32,
    pub m_profile: bool,
}

impl Armv7Config {
    /// Options in ETMCR.
    pub const CYCLE_ACCURATE: u32 = 1 << 12;
    pub const TIMESTAMPS: u32 = 1 << 28;
    pub const RETURN_STACK: u32 = 1 << 29;

    /// perf records both in the same way, so only the architecture number tells them apart.
    pub fn is_ptm(&self) -> bool {
        const PFT_ARCHITECTURE: u32 = 3;
        self.etmidr >> 8 & 0xf == PFT_ARCHITECTURE
    }

    fn minor_version(&self) -> u32 {
        self.etmidr >> 4 & 0xf
    }

    /// The protocol and its version, such as `ETMv3.5`.
    pub fn name(&self) -> String {
        let major = if self.is_ptm() { "PTMv1" } else { "ETMv3" };
        format!("{major}.{}", self.minor_version())
    }

    pub fn features(&self) -> Features {
        Features {
            timestamps: self.etmcr & Self::TIMESTAMPS != 0,
            cycle_counts: self.cycle_accurate(),
            return_stack: self.is_ptm() && self.etmcr & Self::RETURN_STACK != 0,
            branch_broadcast: bit(self.etmcr, 8),
            speculation: false,
        }
    }

    pub fn waypoints(&self) -> Waypoints {
        Waypoints { data_barriers: self.is_ptm() && bit(self.etmccer, 24), ..Waypoints::default() }
    }

    pub fn cycle_accurate(&self) -> bool {
        self.etmcr & Self::CYCLE_ACCURATE != 0
    }

    /// Whether a 32-bit Thumb instruction gets an atom for each half, as before Armv7.
    pub fn splits_wide_thumb(&self) -> bool {
        !bit(self.etmidr, 18)
    }

    pub fn context_id_bytes(&self) -> usize {
        [0, 1, 2, 4][(self.etmcr >> 14 & 3) as usize]
    }

    pub fn traces_instructions(&self) -> bool {
        self.is_ptm() || !bit(self.etmcr, 20)
    }

    /// Whether the data of loads and stores, or of coprocessor transfers, is traced.
    pub fn traces_data(&self) -> bool {
        self.etmcr & 0b1110 != 0
    }

    pub fn traces_data_addresses(&self) -> bool {
        bit(self.etmcr, 3)
    }

    /// Whether a short branch address can carry an exception.
    pub fn alternative_branches(&self) -> bool {
        self.is_ptm() || (bit(self.etmidr, 20) && self.minor_version() >= 4)
    }

    pub fn has_hyp(&self) -> bool {
        bit(self.etmccer, 26)
    }

    pub fn gray_timestamps(&self) -> bool {
        !bit(self.etmccer, 28)
    }

    pub fn timestamp_bits(&self) -> u32 {
        if bit(self.etmccer, 29) { 64 } else { 48 }
    }
}

//! The registers that say how an ETMv4 or ETE encodes its trace.

use super::features::Features;
use crate::bits::{bit, bits};
use crate::isa::Waypoints;

/// Each field is the register of that name with the prefix `TRC`, such as TRCCONFIGR.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Etm4Config {
    pub configr: u32,
    pub idr0: u32,
    pub idr1: u32,
    pub idr2: u32,
    pub idr8: u32,
    /// 0 if it was not recorded.
    pub devarch: u32,
    pub m_profile: bool,
}

/// ETE is architecture 5.
const ETE: (u32, u32) = (5, 0);

impl Etm4Config {
    /// Options in TRCCONFIGR.
    pub const CYCLE_COUNTS: u32 = 1 << 4;
    pub const TIMESTAMPS: u32 = 1 << 11;
    pub const RETURN_STACK: u32 = 1 << 12;

    /// The major and minor version. If TRCIDR1's version field is all ones, TRCDEVARCH has it
    /// instead.
    pub fn version(&self) -> (u32, u32) {
        match (bits(self.idr1, 11, 8), bits(self.idr1, 7, 4)) {
            (0xf, _) if self.devarch == 0 => ETE,
            (0xf, _) => (bits(self.devarch, 15, 12), bits(self.devarch, 19, 16)),
            version => version,
        }
    }

    pub fn is_ete(&self) -> bool {
        self.version() >= ETE
    }

    pub fn name(&self) -> String {
        let major = if self.is_ete() { "ETEv1" } else { "ETMv4" };
        format!("{major}.{}", self.version().1)
    }

    pub fn features(&self) -> Features {
        Features {
            branch_broadcast: bit(self.configr, 3),
            cycle_counts: self.configr & Self::CYCLE_COUNTS != 0,
            timestamps: self.configr & Self::TIMESTAMPS != 0,
            return_stack: self.configr & Self::RETURN_STACK != 0,
            speculation: self.max_speculation() != 0,
        }
    }

    pub fn waypoints(&self) -> Waypoints {
        let waits = bit(self.idr2, 31) && self.version() >= (4, 3);
        Waypoints { waits, transactions: self.is_ete(), ..Waypoints::default() }
    }

    pub fn traces_context_id(&self) -> bool {
        bit(self.configr, 6)
    }

    /// Whether the VMID field holds CONTEXTIDR_EL2. TRCCONFIGR can select that, and some trace
    /// units support nothing else.
    pub fn traces_contextidr_el2(&self) -> bool {
        bit(self.configr, 15) || (bit(self.configr, 7) && bits(self.idr2, 30, 29) == 0b10)
    }

    /// Whether loads and stores have atoms too, so that atoms cannot be matched to branches.
    pub fn traces_loads_or_stores(&self) -> bool {
        bits(self.configr, 2, 1) != 0 && bits(self.idr0, 2, 1) != 0
    }

    pub fn traces_conditionals(&self) -> bool {
        bits(self.configr, 10, 8) != 0 && bit(self.idr0, 6)
    }

    pub fn has_q_elements(&self) -> bool {
        bits(self.idr0, 16, 15) != 0
    }

    pub fn max_speculation(&self) -> u32 {
        self.idr8
    }

    pub fn cycle_counts_commit(&self) -> bool {
        !(bit(self.idr0, 29) && bit(self.idr0, 7))
    }

    pub fn transaction_start_is_p0(&self) -> bool {
        !bit(self.idr0, 30)
    }

    pub fn context_id_bytes(&self) -> usize {
        if bits(self.idr2, 9, 5) == 4 { 4 } else { 0 }
    }

    pub fn vmid_bytes(&self) -> usize {
        match bits(self.idr2, 14, 10) {
            bytes @ (1 | 2 | 4) => bytes as usize,
            _ => 0,
        }
    }
}

//! The registers that say how an ETMv4 or ETE encodes its trace.

use crate::isa::Waypoints;
use crate::protocol::Features;

/// Each is the register of that name, less its `TRC`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Config {
    pub configr: u32,
    pub idr0: u32,
    pub idr1: u32,
    pub idr2: u32,
    pub idr8: u32,
    /// 0 if it was not recorded.
    pub devarch: u32,
    pub m_profile: bool,
}

const fn field(register: u32, low: u32, width: u32) -> u32 {
    register >> low & ((1 << width) - 1)
}

const fn bit(register: u32, bit: u32) -> bool {
    field(register, bit, 1) == 1
}

/// ETE is architecture 5.
const ETE: (u32, u32) = (5, 0);

impl Config {
    /// Major and minor. TRCIDR1 has all ones there if TRCDEVARCH is to tell.
    pub(super) fn version(&self) -> (u32, u32) {
        match (field(self.idr1, 8, 4), field(self.idr1, 4, 4)) {
            (0xf, _) if self.devarch == 0 => ETE,
            (0xf, _) => (field(self.devarch, 12, 4), field(self.devarch, 16, 4)),
            version => version,
        }
    }

    pub(super) fn is_ete(&self) -> bool {
        self.version() >= ETE
    }

    pub fn name(&self) -> String {
        let major = if self.is_ete() { "ETEv1" } else { "ETMv4" };
        format!("{major}.{}", self.version().1)
    }

    pub fn features(&self) -> Features {
        Features {
            branch_broadcast: bit(self.configr, 3),
            cycle_counts: bit(self.configr, 4),
            timestamps: bit(self.configr, 11),
            return_stack: bit(self.configr, 12),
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

    /// Whether the VMID field holds CONTEXTIDR_EL2: by choice, or because it can hold nothing else.
    pub fn traces_contextidr_el2(&self) -> bool {
        bit(self.configr, 15) || (bit(self.configr, 7) && field(self.idr2, 29, 2) == 0b10)
    }

    /// Whether loads and stores have atoms too, so that atoms cannot be matched to branches.
    pub(super) fn traces_loads_or_stores(&self) -> bool {
        field(self.configr, 1, 2) != 0 && field(self.idr0, 1, 2) != 0
    }

    pub(super) fn traces_conditionals(&self) -> bool {
        field(self.configr, 8, 3) != 0 && bit(self.idr0, 6)
    }

    pub(super) fn has_q_elements(&self) -> bool {
        field(self.idr0, 15, 2) != 0
    }

    pub(super) fn max_speculation(&self) -> u32 {
        self.idr8
    }

    pub(super) fn cycle_counts_commit(&self) -> bool {
        !(bit(self.idr0, 29) && bit(self.idr0, 7))
    }

    pub(super) fn transaction_start_is_p0(&self) -> bool {
        !bit(self.idr0, 30)
    }

    pub(super) fn context_id_bytes(&self) -> usize {
        if field(self.idr2, 5, 5) == 4 { 4 } else { 0 }
    }

    pub(super) fn vmid_bytes(&self) -> usize {
        match field(self.idr2, 10, 5) {
            bytes @ (1 | 2 | 4) => bytes as usize,
            _ => 0,
        }
    }
}

//! The ID registers of the trace units of well-known cores.

use crate::config::{Armv7Config, Etm4Config, UnitConfig};

/// A group of cores that run the same programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Armv7M = 1,
    Armv8M = 2,
    Armv7A = 4,
    Armv8A = 8,
}

pub struct KnownCore {
    pub name: &'static str,
    pub family: Family,
    /// Its trace unit, with every option off.
    pub config: UnitConfig,
}

const fn is_m_profile(family: Family) -> bool {
    matches!(family, Family::Armv7M | Family::Armv8M)
}

const fn armv7(name: &'static str, family: Family, etmidr: u32, etmccer: u32) -> KnownCore {
    let config = Armv7Config { etmcr: 0, etmccer, etmidr, m_profile: is_m_profile(family) };
    KnownCore { name, family, config: UnitConfig::Armv7(config) }
}

const fn etm4(name: &'static str, family: Family, registers: [u32; 5]) -> KnownCore {
    let ([idr0, idr1, idr2, idr8, devarch], m_profile) = (registers, is_m_profile(family));
    let config = Etm4Config { configr: 0, idr0, idr1, idr2, idr8, devarch, m_profile };
    KnownCore { name, family, config: UnitConfig::Etm4(config) }
}

/// Of cores that read a sample alike, the first is taken. So the Cortex-M7 comes before the cores
/// that never cancel an instruction, since the rest of the trace may do so.
pub static CORES: [KnownCore; 13] = {
    use Family::*;
    [
        armv7("cortex-m3", Armv7M, 0x4114_f242, 0x1854_1800),
        armv7("cortex-m4", Armv7M, 0x4114_f250, 0x1854_1800),
        etm4("cortex-m7", Armv7M, [0x0800_06e1, 0x4100_f401, 0x4, 1, 0]),
        etm4("cortex-m33", Armv8M, [0x2800_06e1, 0x4100_f421, 0x4, 0, 0]),
        etm4("cortex-m55", Armv8M, [0x2800_06e1, 0x4100_f454, 0x4, 0, 0]),
        armv7("cortex-a7", Armv7A, 0x410c_f250, 0x3440_08f2),
        armv7("cortex-a9", Armv7A, 0x411c_f301, 0x0000_08ea),
        armv7("cortex-a15", Armv7A, 0x411c_f312, 0x34c0_1ac2),
        etm4("cortex-a53", Armv8A, [0x2800_0ea1, 0x4100_f403, 0x488, 0, 0]),
        etm4("cortex-a57", Armv8A, [0x2800_0ea1, 0x4100_f402, 0x488, 0, 0]),
        etm4("cortex-a72", Armv8A, [0x2800_0ea1, 0x4100_f400, 0x488, 0, 0]),
        etm4("cortex-a55", Armv8A, [0x2800_0ea1, 0x4100_f422, 0x2000_1088, 0, 0]),
        etm4("armv9", Armv8A, [0x28c1_cea1, 0x4100_fff0, 0xd000_1088, 0, 0x4773_5a13]),
    ]
};

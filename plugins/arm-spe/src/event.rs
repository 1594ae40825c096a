//! The architected bits of the events packet.

pub const L1D_ACCESS: u64 = 1 << 2;
pub const L1D_REFILL: u64 = 1 << 3;
pub const TLB_ACCESS: u64 = 1 << 4;
pub const TLB_REFILL: u64 = 1 << 5;
pub const NOT_TAKEN: u64 = 1 << 6;
pub const MISPREDICTED: u64 = 1 << 7;
pub const LLC_ACCESS: u64 = 1 << 8;
pub const LLC_MISS: u64 = 1 << 9;
pub const REMOTE_ACCESS: u64 = 1 << 10;
pub const TRANSACTIONAL: u64 = 1 << 16;
pub const L2D_ACCESS: u64 = 1 << 19;
pub const L2D_MISS: u64 = 1 << 20;
pub const MODIFIED: u64 = 1 << 21;
pub const RECENTLY_FETCHED: u64 = 1 << 22;
pub const SNOOPED: u64 = 1 << 23;

/// Each bit's number and name. The other bits mean what the CPU's manual says.
pub const NAMES: [(u8, &str); 22] = [
    (0, "EXCEPTION-GEN"),
    (1, "RETIRED"),
    (2, "L1D-ACCESS"),
    (3, "L1D-REFILL"),
    (4, "TLB-ACCESS"),
    (5, "TLB-REFILL"),
    (6, "NOT-TAKEN"),
    (7, "MISPRED"),
    (8, "LLC-ACCESS"),
    (9, "LLC-REFILL"),
    (10, "REMOTE-ACCESS"),
    (11, "ALIGNMENT"),
    (16, "TXN"),
    (17, "SVE-PARTIAL-PRED"),
    (18, "SVE-EMPTY-PRED"),
    (19, "L2D-ACCESS"),
    (20, "L2D-MISS"),
    (21, "HITM"),
    (22, "LFB"),
    (23, "SNOOPED"),
    (24, "STREAMING-SVE"),
    (25, "SMCU"),
];

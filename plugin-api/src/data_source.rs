//! `perf_mem_data_src`, the value of a [`DATA_SOURCE`](crate::Role::DATA_SOURCE) column.

use std::ops::BitOr;

/// What a memory access did, and what served it. Parts combine with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DataSource(pub u64);

impl DataSource {
    pub const LOAD: Self = Self(1 << 1);
    pub const STORE: Self = Self(1 << 2);

    pub const HIT: Self = Self(1 << 6);
    pub const MISS: Self = Self(1 << 7);

    // perf gives a level twice: as a bit, and as a number.
    pub const NO_LEVEL: Self = Self::level(5, 0xf);
    pub const L1: Self = Self::level(8, 1);
    pub const FILL_BUFFER: Self = Self::level(9, 0xc);
    pub const L2: Self = Self::level(10, 2);
    pub const L3: Self = Self::level(11, 3);
    /// The last level of cache, whichever that is.
    pub const LAST_LEVEL: Self = Self::level(11, 0xb);
    pub const RAM: Self = Self::level(12, 0xd);
    pub const REMOTE_RAM: Self = Self::level(13, 0xd);
    /// An L3 that is one hop away.
    pub const FAR_L3: Self = Self::level(15, 3);
    /// Any cache that is two hops away.
    pub const REMOTE_CACHE: Self = Self::level(16, 0xb);
    pub const IO: Self = Self::level(17, 0xa);
    /// Served by another socket, at any level.
    pub const REMOTE: Self = Self(1 << 37);

    pub const SNOOP_UNKNOWN: Self = Self(1 << 19);
    pub const SNOOP_NONE: Self = Self(1 << 20);
    pub const SNOOP_HIT: Self = Self(1 << 21);
    /// Another cache held the line, and had modified it.
    pub const SNOOP_MODIFIED: Self = Self(1 << 23);
    /// Another core's cache supplied the line.
    pub const PEER: Self = Self(1 << 39);

    pub const TLB_HIT: Self = Self(1 << 27);
    pub const TLB_MISS: Self = Self(1 << 28);
    pub const TLB_WALKER: Self = Self(1 << 31);

    const fn level(bit: u32, number: u64) -> Self {
        Self(1 << bit | number << 33)
    }

    /// Whether every bit of `part` is set.
    pub const fn has(self, part: Self) -> bool {
        self.0 & part.0 == part.0
    }

    /// The level as a `PERF_MEM_LVLNUM_*`.
    pub const fn level_number(self) -> u64 {
        self.0 >> 33 & 0xf
    }
}

impl BitOr for DataSource {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

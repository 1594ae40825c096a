//! The outcomes of a run of waypoints.

/// Up to 32 branch outcomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Atoms {
    /// The oldest is in bit 0.
    pub(super) bits: u32,
    len: u32,
}

impl Atoms {
    pub const NONE: Atoms = Atoms::new(0, 0);

    /// A set bit of `taken` is an E atom, and a clear one an N.
    pub const fn new(taken: u32, count: u32) -> Self {
        Self { bits: taken, len: count }
    }

    pub const fn one(taken: bool) -> Self {
        Self::new(taken as u32, 1)
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub(super) fn len(self) -> usize {
        self.len as usize
    }

    #[inline(always)]
    pub(super) fn first(self) -> bool {
        self.bits & 1 == 1
    }

    /// All but the oldest `count`, which is at most their number.
    #[inline(always)]
    pub(super) fn skip(self, count: usize) -> Self {
        Self::new(self.bits.unbounded_shr(count as u32), self.len - count as u32)
    }

    /// Whether each branch was taken, oldest first.
    pub fn iter(self) -> impl Iterator<Item = bool> {
        (0..self.len()).map(move |index| self.skip(index).first())
    }
}

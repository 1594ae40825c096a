//! The outcomes of a run of waypoints.

/// Up to 31 branch outcomes, oldest in bit 0, under a 1 that marks their end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atoms(pub(super) u32);

impl Atoms {
    pub const NONE: Atoms = Atoms(1);

    /// A set bit of `taken` is an E atom, and a clear one an N.
    pub const fn new(taken: u32, count: u32) -> Self {
        Self(taken | 1 << count)
    }

    pub const fn one(taken: bool) -> Self {
        Self::new(taken as u32, 1)
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 <= 1
    }

    #[inline(always)]
    pub(super) fn len(self) -> usize {
        (self.0 | 1).ilog2() as usize
    }

    #[inline(always)]
    pub(super) fn first(self) -> bool {
        self.0 & 1 == 1
    }

    /// All but the oldest `count`, which is at most their number.
    #[inline(always)]
    pub(super) fn skip(self, count: usize) -> Self {
        Self(self.0 >> count)
    }

    /// Whether each branch was taken, oldest first.
    pub fn iter(self) -> impl Iterator<Item = bool> {
        (0..self.len()).map(move |index| self.skip(index).first())
    }
}

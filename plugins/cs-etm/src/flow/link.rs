//! Positions in the block graph.

/// A position in the block graph. At the start of a block, it is the index of the block's first
/// edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link(pub(super) u32);

const AFTER_INDIRECT: u32 = 1 << 30;

impl Link {
    /// No position in the graph. An edge that leads here has not been linked, so the fast path
    /// stops at it.
    pub const NONE: Link = Link(1 << 31);

    /// The position after this block's indirect branch, while the trace has yet to give the target.
    pub fn after_indirect(self) -> Link {
        Link(self.0 | AFTER_INDIRECT)
    }

    #[inline(always)]
    pub fn awaits_target(self) -> bool {
        self.0 & AFTER_INDIRECT != 0
    }

    pub fn is_block(self) -> bool {
        self.0 < AFTER_INDIRECT
    }

    #[inline(always)]
    pub fn edge(self, taken: bool) -> usize {
        self.0 as usize + usize::from(taken)
    }

    pub fn node(self) -> usize {
        (self.0 & !AFTER_INDIRECT) as usize / 2
    }
}

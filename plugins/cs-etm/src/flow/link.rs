//! Positions in the block graph.

use hwtrace_plugin_api::Step;

/// A position in the block graph. At the start of a block it is twice the host's id for that block,
/// so that adding an atom gives the [`Step`], which is also the index of the edge to follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link(pub(super) u32);

impl Link {
    /// No position in the graph. An edge that leads here has not been linked.
    pub const NONE: Link = Link(1 << 30);
    /// The position after an indirect branch, while the trace has yet to give the target.
    pub const INDIRECT: Link = Link(1 << 31);

    /// The start of the block that `step` ran.
    #[inline(always)]
    pub fn of(step: Step) -> Self {
        Self(step.0 & !1)
    }

    #[inline(always)]
    pub fn awaits_target(self) -> bool {
        self == Self::INDIRECT
    }

    pub fn is_block(self) -> bool {
        self.0 < Self::NONE.0
    }

    #[inline(always)]
    pub fn step(self, taken: bool) -> Step {
        Step(self.0 + u32::from(taken))
    }
}

/// Where a step leads. Bit 0, which no [`Link`] uses, is set if it pushes on the return stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge(pub(super) u32);

impl Edge {
    pub const UNLINKED: Edge = Edge(Link::NONE.0);

    pub fn new(next: Link, pushes: bool) -> Self {
        Self(next.0 | u32::from(pushes))
    }

    #[inline(always)]
    pub fn next(self) -> Link {
        Link(self.0 & !1)
    }

    #[inline(always)]
    pub fn pushes(self) -> bool {
        self.0 & 1 == 1
    }
}

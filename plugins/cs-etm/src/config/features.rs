//! What a trace holds besides branches, whatever its protocol.

/// The optional features that a trace was recorded with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    pub timestamps: bool,
    pub cycle_counts: bool,
    pub return_stack: bool,
    pub branch_broadcast: bool,
    pub speculation: bool,
}

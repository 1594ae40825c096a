//! The fast path, for atoms and addresses that lead to blocks which are already linked.

use std::ops::RangeInclusive;

use super::blocks::Edge;
use super::link::Link;
use super::output::StepWriter;
use super::pc::Pc;
use super::returns::ReturnStack;
use super::targets::TargetCacheView;

/// Up to 31 branch outcomes, oldest in bit 0, under a 1 that marks their end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atoms(u32);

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
    pub(super) fn first(self) -> bool {
        self.0 & 1 == 1
    }

    #[inline(always)]
    pub(super) fn rest(self) -> Self {
        Self(self.0 >> 1)
    }

    /// Whether each branch was taken, oldest first.
    pub fn iter(self) -> impl Iterator<Item = bool> {
        (0..self.0.ilog2()).map(move |index| self.0 >> index & 1 == 1)
    }
}

/// The part of the walker's state that the packet loop keeps in registers.
///
/// It handles only the cases that need no function call, and leaves the rest to the walker.
pub trait FastPath {
    /// Follows as many of `atoms` as it can, and returns the rest.
    fn atoms(&mut self, atoms: Atoms) -> Atoms;

    /// Moves to `pc` if it can, and returns whether it did.
    fn jump(&mut self, pc: Pc) -> bool;
}

/// The fast path during a loss. It discards atoms until an address that may have code.
pub struct SkipState {
    /// Addresses that are known to have no code.
    pub(super) missing: Option<RangeInclusive<u64>>,
    /// The last address in `missing` that the trace gave.
    pub(super) latest: Option<u64>,
}

impl FastPath for SkipState {
    #[inline(always)]
    fn atoms(&mut self, _: Atoms) -> Atoms {
        Atoms::NONE
    }

    #[inline(always)]
    fn jump(&mut self, pc: Pc) -> bool {
        let is_missing = self.missing.as_ref().is_some_and(|range| range.contains(&pc.address()));
        if is_missing {
            self.latest = Some(pc.address());
        }
        is_missing
    }
}

/// The fast path during normal decoding. It follows the graph's linked edges.
pub struct Cursor<'c, const RETURN_STACK: bool> {
    pub(super) edges: &'c [Edge],
    pub(super) returns: &'c [Pc],
    pub(super) targets: TargetCacheView<'c>,
    pub(super) stack: &'c mut ReturnStack,
    pub(super) steps: StepWriter<'c>,
    pub(super) space: u32,
    pub(super) at: Link,
}

impl<const RETURN_STACK: bool> FastPath for Cursor<'_, RETURN_STACK> {
    #[inline(always)]
    fn atoms(&mut self, mut atoms: Atoms) -> Atoms {
        if self.steps.is_full() {
            return atoms;
        }
        while !atoms.is_empty() {
            let index = self.at.edge(atoms.first());
            let Some(edge) = self.edges.get(index) else {
                if RETURN_STACK && self.at.awaits_target() && self.take_return() {
                    continue;
                }
                break;
            };
            if edge.next == Link::NONE {
                break;
            }
            if RETURN_STACK {
                self.stack.push(self.returns[index]);
            }
            self.steps.push(edge.step);
            (self.at, atoms) = (edge.next, atoms.rest());
        }
        atoms
    }

    #[inline(always)]
    fn jump(&mut self, pc: Pc) -> bool {
        match self.targets.get(pc, self.space) {
            Some(link) if self.at.awaits_target() || self.at == link => {
                self.at = link;
                self.steps.count.mark();
                true
            }
            _ => false,
        }
    }
}

impl<const RETURN_STACK: bool> Cursor<'_, RETURN_STACK> {
    #[inline(always)]
    fn take_return(&mut self) -> bool {
        let landed = self.stack.top().is_some_and(|pc| self.jump(pc));
        if landed {
            self.stack.pop();
        }
        landed
    }
}

//! The inner loop: atoms and addresses that stay on links already made.

use std::ops::RangeInclusive;

use super::Pc;
use super::blocks::{Edge, Link};
use super::output::StepSlots;
use super::returns::ReturnStack;
use super::targets::TargetsView;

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

/// The part of a [`Walker`](super::Walker) that a hot loop keeps in registers.
///
/// It does only what needs no call. What it declines, the walker takes.
pub trait Track {
    /// Follows `atoms`, and gives back those that it cannot.
    fn atoms(&mut self, atoms: Atoms) -> Atoms;

    /// Goes to `pc`, or declines to.
    fn jump(&mut self, pc: Pc) -> bool;
}

/// Passes over lost trace, up to an address that may have code.
pub struct Drift {
    pub(super) missing: Option<RangeInclusive<u64>>,
    pub(super) latest: Option<u64>,
}

impl Track for Drift {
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

/// Follows the links that are already made.
pub struct Cursor<'c, const RETURN_STACK: bool> {
    pub(super) edges: &'c [Edge],
    pub(super) returns: &'c [Pc],
    pub(super) targets: TargetsView<'c>,
    pub(super) stack: &'c mut ReturnStack,
    pub(super) steps: StepSlots<'c>,
    pub(super) space: u32,
    pub(super) at: Link,
}

impl<const RETURN_STACK: bool> Track for Cursor<'_, RETURN_STACK> {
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
                self.steps.fill.mark();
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

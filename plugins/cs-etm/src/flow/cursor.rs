//! Follows the graph as the packets are read.
//!
//! This is for traces that lanes cannot follow. With a return stack, a target depends on all the
//! calls before it. With branch broadcast, most addresses only confirm where the code leads.

use hwtrace_plugin_api::{EventKind, Step};

use super::atoms::Atoms;
use super::blocks::PlacedLink;
use super::fast_path::{FastPath, Timing};
use super::graph::Edges;
use super::link::{Edge, Link};
use super::output::SLOTS;
use super::pages::PageCache;
use super::pc::Pc;
use super::returns::ReturnStack;

/// The part of the walker's state that the packet loop keeps in registers. It takes only what is
/// linked already, and so calls no function.
pub struct Cursor<'c> {
    pub(super) slots: &'c mut [Step; SLOTS],
    pub(super) len: usize,
    /// No packet is taken once `len` has reached this.
    pub(super) limit: usize,
    /// What `len` was when the trace last gave an address.
    pub(super) len_at_address: Option<usize>,
    pub(super) edges: Edges<'c>,
    pub(super) pages: &'c PageCache,
    pub(super) stack: &'c mut ReturnStack,
    pub(super) space: u32,
    pub(super) at: Link,
    pub(super) timing: Timing<'c>,
}

impl FastPath for Cursor<'_> {
    #[inline(always)]
    fn atoms(&mut self, mut atoms: Atoms) -> Option<Atoms> {
        if self.len >= self.limit {
            return Some(atoms);
        }
        while !atoms.is_empty() {
            let step = self.at.step(atoms.first());
            let edge = self.edges.get(step);
            if edge == Edge::UNLINKED {
                if self.at.awaits_target() && self.take_return() {
                    continue;
                }
                return Some(atoms);
            }
            self.slots[self.len % SLOTS] = step;
            (self.len, atoms) = (self.len + 1, atoms.skip(1));
            if edge.pushes() {
                self.stack.push(PlacedLink { link: self.at, space: self.space });
            }
            self.at = edge.next();
        }
        None
    }

    #[inline(always)]
    fn jump(&mut self, pc: Pc) -> bool {
        let link = self.pages.get(pc, self.space);
        (self.at.awaits_target() || self.at == link) && self.move_to(link)
    }

    #[inline(always)]
    fn timestamp(&mut self, ticks: u64) -> bool {
        self.timing.timestamp(self.len, ticks)
    }

    #[inline(always)]
    fn cycles(&mut self, cycles: u64) -> bool {
        self.timing.note(self.len, EventKind::CYCLES, cycles)
    }
}

impl Cursor<'_> {
    #[inline(always)]
    fn take_return(&mut self) -> bool {
        let call = self.stack.top().filter(|call| call.space == self.space);
        call.is_some_and(|call| self.move_to(self.edges.return_of(call.link)))
            && self.stack.pop().is_some()
    }

    #[inline(always)]
    fn move_to(&mut self, link: Link) -> bool {
        if link != Link::NONE {
            (self.at, self.len_at_address) = (link, Some(self.len));
        }
        link != Link::NONE
    }
}

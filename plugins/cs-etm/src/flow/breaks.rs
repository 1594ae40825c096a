//! Where a walk breaks off, and what the lost trace is charged to.

use hwtrace_plugin_api::{Event, EventKind, NO_ADDRESS, ProblemKind};

use super::blocks::{Exit, Link, Node};
use super::walker::Aside;
use super::{Cause, Pc, Walker};

const NO_START: Cause = Cause::new(ProblemKind::UNSYNCHRONISED, "branches before any address");
const NO_RETURN_ADDRESS: Cause =
    Cause::new(ProblemKind::UNSYNCHRONISED, "a return whose call was not decoded");

impl Walker<'_, '_, '_> {
    /// Flow breaks off with no trace lost, as at Trace On.
    pub fn gap(&mut self) {
        if self.at != Link::NONE || self.aside != Aside::Unknown {
            self.event(Event::new(EventKind::GAP, 0).at(self.heading()));
        }
        self.stand(Aside::Unknown);
        self.missing = None;
        self.empty_return_stack();
        self.outdate();
    }

    /// Flow breaks off, and `cause` costs the trace from the current packet to the next address.
    pub fn lose(&mut self, cause: Cause) {
        self.lose_counted(cause, 1);
    }

    pub(super) fn lose_for_want_of_address(&mut self) {
        match self.stack_lost_to {
            _ if !self.at.awaits_target() || self.restarting => self.lose(NO_START),
            Some(cause) => self.lose_counted(cause, 0),
            None if self.has_return_stack => self.lose(NO_RETURN_ADDRESS),
            None => {
                let branch = self.blocks.node(self.at).block.last_address();
                self.lose(Cause::wrong_code("an indirect branch got no target", branch));
            }
        }
    }

    fn lose_counted(&mut self, cause: Cause, count: u32) {
        self.out.end_loss();
        self.event(Event::new(EventKind::GAP, 0).at(self.heading()));
        self.out.start_loss(cause, count);
        self.stand(Aside::Unknown);
        self.missing = None;
        self.stack.clear();
        self.stack_lost_to = self.has_return_stack.then_some(cause);
    }

    /// Gives up on a node that has no instruction, or an impossible one.
    pub(super) fn lose_at(&mut self, node: &Node) {
        if node.exit == Exit::Invalid {
            return self.lose(Cause::wrong_code("an invalid opcode", node.block.end));
        }
        self.lose(Cause::no_code(node.block.start));
        let region = self.blocks.region(self.host, &self.home, node.block.start);
        self.missing = region.code.is_empty().then_some(region.start..=region.last);
    }

    /// Where flow is going, if that is certain.
    pub(super) fn heading(&self) -> u64 {
        match (self.at, self.aside) {
            (Link::NONE, Aside::Interrupted(_)) => NO_ADDRESS,
            _ => self.next_pc().map_or(NO_ADDRESS, Pc::address),
        }
    }
}

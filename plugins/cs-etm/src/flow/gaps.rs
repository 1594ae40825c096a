//! Gaps in the instruction flow, and the causes that lost trace is reported under.

use hwtrace_plugin_api::{Event, EventKind, NO_ADDRESS, ProblemKind};

use super::link::Link;
use super::node::Node;
use super::output::LossCause;
use super::pc::Pc;
use super::walker::{NextAddress, Walker};
use crate::isa::StopReason;

const NO_START: LossCause =
    LossCause::new(ProblemKind::UNSYNCHRONISED, "branches were traced before any address");
const NO_RETURN_ADDRESS: LossCause =
    LossCause::new(ProblemKind::UNSYNCHRONISED, "a return whose call was not decoded");

impl Walker<'_, '_, '_> {
    /// Reports a gap in the flow that lost no trace, such as at a Trace On packet.
    pub fn gap(&mut self) {
        if self.at != Link::NONE || self.next_address != NextAddress::Unknown {
            self.event(Event::new(EventKind::GAP, 0).at(self.destination()));
        }
        self.set_next_address(NextAddress::Unknown);
        self.missing = None;
        self.empty_return_stack();
        self.mark_time_stale();
    }

    /// Reports a gap. The trace from the current packet to the next address is lost to `cause`.
    pub fn lose(&mut self, cause: LossCause) {
        self.lose_counted(cause, 1);
    }

    /// Starts a loss because a branch was traced while the program's address was not known. If an
    /// earlier loss emptied the return stack, this one counts as part of it.
    pub(super) fn lose_without_address(&mut self) {
        match self.stack_lost_to {
            _ if !self.at.awaits_target() || self.restarting => self.lose(NO_START),
            Some(cause) => self.lose_counted(cause, 0),
            None if self.blocks.kind.has_return_stack => self.lose(NO_RETURN_ADDRESS),
            None => {
                let branch = self.blocks.node(self.last_block).block.last_address();
                self.lose(LossCause::wrong_code(
                    "an indirect branch has no target in the trace",
                    branch,
                ));
            }
        }
    }

    fn lose_counted(&mut self, cause: LossCause, count: u32) {
        self.out.end_loss();
        self.event(Event::new(EventKind::GAP, 0).at(self.destination()));
        self.out.start_loss(cause, count);
        self.set_next_address(NextAddress::Unknown);
        self.missing = None;
        self.stack.clear();
        self.stack_lost_to = self.blocks.kind.has_return_stack.then_some(cause);
    }

    /// Starts a loss at a block that has no code, or an invalid opcode.
    pub(super) fn lose_at(&mut self, node: &Node) {
        if node.stop == StopReason::InvalidOpcode {
            return self.lose(LossCause::wrong_code("an invalid opcode", node.block.end));
        }
        self.lose(LossCause::no_code(node.block.start));
        let region = self.blocks.region(self.host, &self.residence, node.block.start);
        self.missing = region.code.is_empty().then_some(region.start..=region.last);
    }

    /// The address that would have run next, or [`NO_ADDRESS`] if that is not certain.
    pub(super) fn destination(&self) -> u64 {
        match (self.at, self.next_address) {
            (Link::NONE, NextAddress::Interrupted(_)) => NO_ADDRESS,
            _ => self.next_pc().map_or(NO_ADDRESS, Pc::address),
        }
    }
}

//! Instruction ranges that do not end at the next waypoint: those of exceptions, Source Address
//! packets and Q elements.

use hwtrace_plugin_api::{Block, Branch, Event, EventKind, NO_ADDRESS, ProblemKind, Step};

use super::link::Link;
use super::node::Node;
use super::output::LossCause;
use super::pc::Pc;
use super::walker::{NextAddress, Walker};
use crate::isa::StopReason;

/// The longest instruction, in bytes.
const MAX_SIZE: u64 = 4;

impl Walker<'_, '_, '_> {
    /// Runs up to `resume`, where an exception will return to, and reports the exception.
    pub fn exception(&mut self, kind: EventKind, number: u64, resume: Option<Pc>) {
        self.take_return();
        if let Some(resume) = resume {
            if self.at.awaits_target() {
                self.lose_without_address();
            }
            self.run_to(resume.address());
        }
        let was_followed = self.at != Link::NONE || self.next_address != NextAddress::Unknown;
        self.event(Event::new(kind, number).at(resume.map_or(NO_ADDRESS, Pc::address)));
        match resume {
            Some(resume) if was_followed => {
                self.set_traced_address(NextAddress::Interrupted(resume))
            }
            _ => self.gap(),
        }
    }

    /// Runs the instructions before `end`, none of which is a waypoint.
    pub fn run_to(&mut self, end: u64) {
        while self.has_position()
            && let Some(whole) = self.next_block()
        {
            let start = whole.block.start;
            if end < start && self.inferred_pc().is_some() {
                return self.lose(LossCause::wrong_code(
                    "an exception's address lies before the block that was running",
                    start,
                ));
            }
            if end <= start {
                return;
            }
            let node = self.prefix(&whole, end);
            match node.stop {
                StopReason::EndOfCode => {
                    self.run(&node.block, false);
                    self.set_next_address(NextAddress::At(node.end()));
                    if node.block.end >= end {
                        return;
                    }
                }
                StopReason::Waypoint { .. } => {
                    let waypoint = node.block.last_address();
                    self.lose(LossCause::wrong_code(
                        "a waypoint in the code has no atom in the trace",
                        waypoint,
                    ));
                }
                StopReason::InvalidOpcode | StopReason::NoCode => self.lose_at(&node),
            }
        }
    }

    /// Handles a Source Address: the branch at `source` was taken, and none before it was.
    pub fn branch_from(&mut self, source: Pc) {
        self.take_return();
        if !self.has_position() {
            self.jump(source);
        }
        let mut before: Option<Block> = None;
        while let Some(node) = self.next_block() {
            let block = joined(before, &node.block);
            match node.stop {
                StopReason::InvalidOpcode | StopReason::NoCode => return self.lose_at(&node),
                StopReason::Waypoint { .. } if block.last_address() == source.address() => {
                    self.run(&block, true);
                    return self.cross_waypoint(&node, true);
                }
                _ if block.end > source.address() => {
                    let cause = "a source address is not a branch";
                    return self.lose(LossCause::wrong_code(cause, source.address()));
                }
                StopReason::Waypoint { may_fall_through: false } => {
                    self.run_unlinked(false);
                    return;
                }
                _ => before = self.fall_through(block),
            }
        }
    }

    /// Handles a Q element: `count` instructions ran without atoms, and the next one is at `next`.
    pub fn untraced(&mut self, count: Option<u32>, next: Pc) {
        self.take_return();
        match count {
            Some(0) => {}
            Some(count) if self.has_position() => self.run_counted(count, next),
            Some(count) => self.event(Event::new(EventKind::UNTRACED, count.into())),
            None => self.lose(LossCause::new(ProblemKind::UNSUPPORTED, "a Q element has no count")),
        }
        self.stack.clear();
        self.set_next_address(NextAddress::Unknown);
        self.jump(next);
    }

    /// Reports the instructions of a Q element. Their path is known only if no branch precedes the
    /// last.
    fn run_counted(&mut self, count: u32, next: Pc) {
        let Some(whole) = self.next_block() else { return };
        let node = self.prefix(&whole, next.address());
        let is_branch = whole.block.branch != Branch::NONE;
        if is_branch && whole.block.instructions == count {
            self.run(&whole.block, next != whole.end());
        } else if node.block.instructions == count && node.end() == next {
            self.run(&node.block, false);
        } else {
            self.event(Event::new(EventKind::UNTRACED, count.into()).at(whole.block.start));
        }
    }

    /// The instructions of `whole` that start before `end`.
    fn prefix(&mut self, whole: &Node, end: u64) -> Node {
        let len = end.saturating_sub(whole.block.start);
        let node = self.scan(whole.start(), len);
        // `end` can lie inside a 32-bit T32 instruction.
        let is_short =
            matches!(node.stop, StopReason::EndOfCode | StopReason::NoCode) && node.block.end < end;
        match is_short {
            true => self.scan(whole.start(), len.saturating_add(MAX_SIZE / 2)),
            false => node,
        }
    }

    /// Falls through the end of `block`. If the next block is in the same region, `block` is
    /// returned to be joined with it. Otherwise it is reported now, since a block cannot span
    /// regions.
    fn fall_through(&mut self, block: Block) -> Option<Block> {
        self.set_next_address(NextAddress::At(Pc::new(block.end, block.isa)));
        if self.blocks.region(self.host, &self.residence, block.end).id == block.region {
            return Some(block);
        }
        self.run(&block, false);
        None
    }

    fn run(&mut self, block: &Block, taken: bool) {
        let id = self.blocks.define(self.host, &self.residence, block);
        self.out.step(Step::new(id, taken));
    }
}

fn joined(before: Option<Block>, last: &Block) -> Block {
    let Some(before) = before else { return *last };
    let instructions = before.instructions.saturating_add(last.instructions);
    Block { start: before.start, instructions, ..*last }
}

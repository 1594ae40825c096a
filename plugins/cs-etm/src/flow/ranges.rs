//! Runs of instructions that end somewhere other than at the next waypoint.

use hwtrace_plugin_api::{Block, Branch, Event, EventKind, NO_ADDRESS, ProblemKind, Step};

use super::blocks::{Exit, Link, Node};
use super::walker::Aside;
use super::{Cause, Pc, Walker};

/// The longest instruction, in bytes.
const MAX_SIZE: u64 = 4;

impl Walker<'_, '_, '_> {
    /// Runs up to `resume`, where an exception will return to, and reports the exception.
    pub fn exception(&mut self, kind: EventKind, number: u64, resume: Option<Pc>) {
        self.take_return();
        if let Some(resume) = resume {
            if self.at.awaits_target() {
                self.lose_for_want_of_address();
            }
            self.run_to(resume.address());
        }
        let was_followed = self.at != Link::NONE || self.aside != Aside::Unknown;
        self.event(Event::new(kind, number).at(resume.map_or(NO_ADDRESS, Pc::address)));
        match resume {
            Some(resume) if was_followed => self.land(Aside::Interrupted(resume)),
            _ => self.gap(),
        }
    }

    /// Runs the instructions before `end`, none of which is a waypoint.
    pub fn run_to(&mut self, end: u64) {
        while self.is_placed()
            && let Some(link) = self.enter()
        {
            let whole = *self.blocks.node(link);
            let start = whole.block.start;
            if end < start && self.reached().is_some() {
                return self.lose(Cause::wrong_code("an exception came before its block", start));
            }
            if end <= start {
                return;
            }
            let node = self.prefix(&whole, end);
            match node.exit {
                Exit::Region => {
                    self.run(&node.block, false);
                    self.stand(Aside::At(node.end()));
                    if node.block.end >= end {
                        return;
                    }
                }
                Exit::Waypoint { .. } => {
                    let waypoint = node.block.last_address();
                    self.lose(Cause::wrong_code("a waypoint got no atom", waypoint));
                }
                Exit::Invalid | Exit::NoCode => self.lose_at(&node),
            }
        }
    }

    /// Runs through branches that are not taken, up to the one at `source`, which is.
    pub fn branch_from(&mut self, source: Pc) {
        self.take_return();
        if !self.is_placed() {
            self.jump(source);
        }
        let mut before: Option<Block> = None;
        while let Some(link) = self.enter() {
            let node = *self.blocks.node(link);
            let block = joined(before, &node.block);
            match node.exit {
                Exit::Invalid | Exit::NoCode => return self.lose_at(&node),
                Exit::Waypoint { .. } if block.last_address() == source.address() => {
                    self.run(&block, true);
                    return self.cross(link, true);
                }
                _ if block.end > source.address() => {
                    let cause = "a source address is not a branch";
                    return self.lose(Cause::wrong_code(cause, source.address()));
                }
                Exit::Waypoint { may_fall_through: false } => {
                    self.leave(link, false);
                    return;
                }
                _ => before = self.pass(block),
            }
        }
    }

    /// Runs `count` instructions whose branches are not traced, then goes to `next`.
    pub fn untraced(&mut self, count: Option<u32>, next: Pc) {
        self.take_return();
        match count {
            Some(0) => {}
            Some(count) if self.is_placed() => self.run_counted(count, next),
            Some(count) => self.event(Event::new(EventKind::UNTRACED, count.into())),
            None => self.lose(Cause::new(ProblemKind::UNSUPPORTED, "a Q element has no count")),
        }
        self.stack.clear();
        self.stand(Aside::Unknown);
        self.jump(next);
    }

    /// The path is known if no branch comes before the last instruction.
    fn run_counted(&mut self, count: u32, next: Pc) {
        let Some(link) = self.enter() else { return };
        let whole = *self.blocks.node(link);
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
        let region = self.blocks.region(self.host, &self.home, whole.block.start);
        let len = end.saturating_sub(whole.block.start);
        let node = self.blocks.scan(&region, whole.start, len);
        // `end` can lie inside a 32-bit T32 instruction.
        let is_short = matches!(node.exit, Exit::Region | Exit::NoCode) && node.block.end < end;
        match is_short {
            true => self.blocks.scan(&region, whole.start, len.saturating_add(MAX_SIZE / 2)),
            false => node,
        }
    }

    /// Falls through the end of `block`, and gives it back if it can grow further.
    fn pass(&mut self, block: Block) -> Option<Block> {
        self.stand(Aside::At(Pc::new(block.end, block.isa)));
        if self.blocks.region(self.host, &self.home, block.end).id == block.region {
            return Some(block);
        }
        self.run(&block, false);
        None
    }

    fn run(&mut self, block: &Block, taken: bool) {
        let id = self.blocks.define(self.host, block);
        self.out.step(Step::new(id, taken));
    }
}

fn joined(before: Option<Block>, last: &Block) -> Block {
    let Some(before) = before else { return *last };
    let instructions = before.instructions.saturating_add(last.instructions);
    Block { start: before.start, instructions, ..*last }
}

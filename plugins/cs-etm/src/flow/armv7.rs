//! The walker's operations for the Armv7 protocols. ETMv3 traces single instructions, and PTM pops
//! its return stack as soon as a branch is traced.

use hwtrace_plugin_api::Branch;

use super::atoms::Atoms;
use super::node::code_from;
use super::walker::Walker;
use crate::isa::{self, StopReason};

/// How many instructions of the current block have run without being reported in a step.
#[derive(Default)]
pub struct BlockProgress(u32);

impl Walker<'_, '_, '_> {
    /// Runs one instruction. `executed` is false if it failed its condition.
    pub fn instruction(&mut self, progress: &mut BlockProgress, executed: bool) {
        let ran = std::mem::take(&mut progress.0) + 1;
        let Some(node) = self.next_block() else { return };
        if ran < node.block.instructions {
            progress.0 = ran;
        } else if node.stop == StopReason::EndOfCode {
            self.run_unlinked(false);
        } else {
            self.atoms(Atoms::one(executed));
        }
    }

    /// Ends the current block after the instructions that have run.
    pub fn end_partial_block(&mut self, progress: &mut BlockProgress) {
        let count = std::mem::take(&mut progress.0);
        let Some(start) = self.next_pc().filter(|_| count != 0) else { return };
        let region = self.blocks.region(self.host, &self.residence, start.address());
        let end = (0..count).try_fold(start.address(), |at, _| {
            Some(at + u64::from(isa::decode(code_from(&region, at), at, start.isa())?.size))
        });
        end.inspect(|&end| self.run_to(end));
    }

    /// Resolves a pending indirect branch from the return stack. If the branch is a call, its
    /// target is the entry below the return address that it has just pushed.
    pub fn return_before_link(&mut self) {
        if self.at.awaits_target() {
            let links = self.blocks.node(self.last_block).block.branch == Branch::CALL;
            let link = if links { self.stack.pop() } else { None };
            self.take_return();
            link.filter(|_| !self.at.awaits_target()).inspect(|&link| self.stack.push(link));
        }
    }
}

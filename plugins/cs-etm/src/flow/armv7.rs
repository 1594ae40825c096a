//! What the Armv7 protocols need of a walk: single instructions, and returns that are not deferred.

use hwtrace_plugin_api::Branch;

use super::blocks::{Exit, code_from};
use super::{Atoms, Walker};
use crate::isa;

/// How many instructions of the current block have run, though no step says so yet.
#[derive(Default)]
pub struct Progress(u32);

impl Walker<'_, '_, '_> {
    /// Runs one instruction, which `executed` unless it failed its condition.
    pub fn instruction(&mut self, progress: &mut Progress, executed: bool) {
        let ran = std::mem::take(&mut progress.0) + 1;
        let Some(link) = self.enter() else { return };
        let node = self.blocks.node(link);
        if ran < node.block.instructions {
            progress.0 = ran;
        } else if node.exit == Exit::Region {
            self.leave(link, false);
        } else {
            self.atoms(Atoms::one(executed));
        }
    }

    /// Ends the current block after the instructions that have run.
    pub fn catch_up(&mut self, progress: &mut Progress) {
        let count = std::mem::take(&mut progress.0);
        let Some(start) = self.next_pc().filter(|_| count != 0) else { return };
        let region = self.blocks.region(self.host, &self.home, start.address());
        let end = (0..count).try_fold(start.address(), |at, _| {
            Some(at + u64::from(isa::decode(code_from(&region, at), at, start.isa())?.size))
        });
        end.inspect(|&end| self.run_to(end));
    }

    /// Sends an indirect branch to the top of the return stack as it was before the branch linked.
    pub fn return_before_link(&mut self) {
        if self.at.awaits_target() {
            let links = self.blocks.node(self.at).block.branch == Branch::CALL;
            let link = if links { self.stack.pop() } else { None };
            self.take_return();
            link.filter(|_| !self.at.awaits_target()).inspect(|&link| self.stack.push(link));
        }
    }
}

//! The return stack, which lets a trace leave out the targets of returns.

use super::Pc;

/// More than any trace unit has, so that it forgets an entry before we do.
const DEPTH: usize = 32;

/// Stands for a step that is not a call.
pub const NO_RETURN: Pc = Pc(0);

#[derive(Default)]
pub struct ReturnStack {
    entries: [Pc; DEPTH],
    top: usize,
    len: usize,
}

impl ReturnStack {
    /// Pushes `pc` unless it is [`NO_RETURN`], without a branch to mispredict.
    #[inline(always)]
    pub fn push(&mut self, pc: Pc) {
        let pushed = usize::from(pc != NO_RETURN);
        self.entries[self.top % DEPTH] = pc;
        self.top = self.top.wrapping_add(pushed);
        self.len += pushed;
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<Pc> {
        // The slot above the top is scratch.
        self.len = self.len.min(DEPTH - 1).checked_sub(1)?;
        self.top = self.top.wrapping_sub(1);
        Some(self.entries[self.top % DEPTH])
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }
}

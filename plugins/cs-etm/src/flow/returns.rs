//! The return stack, which lets a trace leave out the targets of returns.

use super::pc::Pc;

/// This is deeper than any trace unit's stack, so every entry that the hardware has is here too.
const DEPTH: usize = 32;

/// The value that an edge pushes if it is not a call.
pub const NO_RETURN: Pc = Pc(0);

/// When the stack is full, a push overwrites its oldest entry.
#[derive(Default)]
pub struct ReturnStack {
    entries: [Pc; DEPTH],
    len: usize,
}

impl ReturnStack {
    /// Pushes `pc` unless it is [`NO_RETURN`].
    #[inline(always)]
    pub fn push(&mut self, pc: Pc) {
        if pc != NO_RETURN {
            self.entries[self.len % DEPTH] = pc;
            self.len += 1;
        }
    }

    #[inline(always)]
    pub fn top(&self) -> Option<Pc> {
        Some(self.entries[self.len.checked_sub(1)? % DEPTH])
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<Pc> {
        self.top().inspect(|_| self.len -= 1)
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }
}

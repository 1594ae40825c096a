//! The return stack, which lets a trace leave out the targets of returns.

use super::blocks::PlacedLink;

/// This is deeper than any trace unit's stack, so every entry that the hardware has is here too.
const DEPTH: usize = 32;

/// The blocks that made the latest calls. When the stack is full, a push overwrites its oldest
/// entry.
pub struct ReturnStack {
    calls: [PlacedLink; DEPTH],
    len: usize,
}

impl ReturnStack {
    pub fn new() -> Self {
        Self { calls: [PlacedLink::NONE; DEPTH], len: 0 }
    }

    #[inline(always)]
    pub fn push(&mut self, call: PlacedLink) {
        self.calls[self.len % DEPTH] = call;
        self.len += 1;
    }

    #[inline(always)]
    pub fn top(&self) -> Option<PlacedLink> {
        Some(self.calls[self.len.checked_sub(1)? % DEPTH])
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<PlacedLink> {
        self.top().inspect(|_| self.len -= 1)
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }
}

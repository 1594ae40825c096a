//! The return stack, which lets a trace leave out the targets of returns.

use super::blocks::PlacedLink;

/// This is deeper than any trace unit's stack, so every entry that the hardware has is here too.
const DEPTH: usize = 32;

/// The blocks that made the latest calls. When the stack is full, a push overwrites its oldest
/// entry.
pub struct ReturnStack {
    calls: [PlacedLink; DEPTH],
    /// The place above the top, before wrapping.
    next: usize,
    len: usize,
}

impl ReturnStack {
    pub fn new() -> Self {
        Self { calls: [PlacedLink::NONE; DEPTH], next: 0, len: 0 }
    }

    /// Pushes `call` if `pushes`. It takes no branch, since a CPU cannot predict which blocks call.
    #[inline(always)]
    pub fn push_if(&mut self, pushes: bool, call: PlacedLink) {
        self.calls[self.next % DEPTH] = call;
        self.next = self.next.wrapping_add(pushes.into());
        self.len = (self.len + usize::from(pushes)).min(DEPTH - 1);
    }

    #[inline(always)]
    pub fn top(&self) -> Option<PlacedLink> {
        (self.len > 0).then(|| self.calls[self.next.wrapping_sub(1) % DEPTH])
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<PlacedLink> {
        self.top().inspect(|_| (self.next, self.len) = (self.next.wrapping_sub(1), self.len - 1))
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }
}

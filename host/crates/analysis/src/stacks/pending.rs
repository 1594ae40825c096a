//! A thread's last transfer of control, which waits for the trace to show where it arrives.

use hwtrace_plugin_api::NO_ADDRESS;

use crate::flow::TransferKind;

/// A [`TransferKind`], or one of the cases that only stacks need to tell from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Transfer(TransferKind),
    /// No branch was taken.
    FallThrough,
    /// A return or an indirect jump that follows a load of the stack pointer, as in `setcontext`.
    StackSwitch,
    /// A call of a scheduler that runs on a stack of its own, as in Go's `mcall`.
    SchedulerCall,
    /// Flow went into code that is not traced, which may call back or return.
    Untraced,
    /// Trace was lost, so the thread may have done anything.
    Lost,
}

impl Cause {
    pub fn is_exception(self) -> bool {
        matches!(self, Self::Transfer(kind) if kind.is_exception())
    }
}

/// An unknown address is `NO_ADDRESS`.
#[derive(Clone, Copy, Debug)]
pub(super) struct PendingTransfer {
    pub cause: Cause,
    /// Where the current frame continues if flow comes back to it.
    pub next: u64,
    /// The destination, if the code gives it.
    pub target: u64,
}

impl PendingTransfer {
    /// A transfer whose destination is unknown.
    pub const fn at(cause: Cause, next: u64) -> Self {
        Self { cause, next, target: NO_ADDRESS }
    }

    /// Whether it is a fall-through or a direct jump.
    pub fn is_direct_jump_or_none(self) -> bool {
        match self.cause {
            Cause::Transfer(TransferKind::Jump) => self.target != NO_ADDRESS,
            cause => cause == Cause::FallThrough,
        }
    }
}

impl Default for PendingTransfer {
    fn default() -> Self {
        Self::at(Cause::Lost, NO_ADDRESS)
    }
}

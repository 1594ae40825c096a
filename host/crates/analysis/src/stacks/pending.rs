//! A thread's last transfer of control, which waits for the trace to show where it arrives.

use hwtrace_engine::ItemKind;
use hwtrace_plugin_api::{EventKind, NO_ADDRESS, ProblemKind};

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

/// An item between two steps that bears on the stacks. Each address is the event's.
#[derive(Clone, Copy)]
pub(super) enum Interruption {
    Exception(TransferKind, u64),
    ExceptionReturn,
    Gap(u64),
    /// Flow went on along a path that the trace does not give.
    UnknownPath(u64),
    /// Trace did not decode.
    Loss,
}

impl Interruption {
    #[inline]
    pub fn of(item: ItemKind<'_>) -> Option<Self> {
        match item {
            ItemKind::Steps(_) => None,
            ItemKind::Problem(it) => (it.kind != ProblemKind::NO_CODE).then_some(Self::Loss),
            ItemKind::Event(event) => match event.kind {
                EventKind::EXCEPTION_RETURN => Some(Self::ExceptionReturn),
                EventKind::GAP => Some(Self::Gap(event.address)),
                EventKind::UNTRACED | EventKind::TRANSACTION_ABORT => {
                    Some(Self::UnknownPath(event.address))
                }
                kind => Some(Self::Exception(TransferKind::of_exception(kind)?, event.address)),
            },
        }
    }
}

/// An unknown address is `NO_ADDRESS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PendingTransfer {
    pub cause: Cause,
    /// Where the current frame continues if flow comes back to it.
    pub next: u64,
    /// The destination, if the code gives it.
    pub target: u64,
}

impl PendingTransfer {
    /// A transfer whose destination is unknown.
    #[inline]
    pub const fn at(cause: Cause, next: u64) -> Self {
        Self { cause, next, target: NO_ADDRESS }
    }

    #[inline]
    pub const fn falling_to(next: u64) -> Self {
        Self { cause: Cause::FallThrough, next, target: next }
    }

    /// The same transfer in a copy of the code that lies `slide` higher.
    #[inline]
    pub fn moved_by(self, slide: u64) -> Self {
        let target =
            if self.target == NO_ADDRESS { NO_ADDRESS } else { self.target.wrapping_add(slide) };
        Self { cause: self.cause, next: self.next.wrapping_add(slide), target }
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

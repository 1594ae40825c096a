//! One transfer of control.

use hwtrace_engine::Moment;
use hwtrace_plugin_api::{BLOCK_INDIRECT, Block, Branch, EventKind, NO_ADDRESS, Step};

/// What moved control.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TransferKind {
    Jump,
    Call,
    Return,
    ExceptionReturn,
    SystemCall,
    Interrupt,
    Fault,
    /// Flow starts, or starts again after a gap.
    TraceStart,
    /// The trace ends, or a gap begins, after an instruction that took no branch.
    TraceEnd,
}

impl TransferKind {
    /// What tables and backtraces call it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Jump => "jump",
            Self::Call => "call",
            Self::Return => "return",
            Self::ExceptionReturn => "exception_return",
            Self::SystemCall => "syscall",
            Self::Interrupt => "interrupt",
            Self::Fault => "fault",
            Self::TraceStart => "trace_start",
            Self::TraceEnd => "trace_end",
        }
    }

    /// The taken branch that ends a step, if there is one. Every count, table and sample of taken
    /// branches uses this definition.
    #[inline]
    pub(crate) fn of(step: Step, block: &Block) -> Option<Self> {
        let kind = match block.branch {
            Branch::JUMP => Self::Jump,
            Branch::CALL => Self::Call,
            Branch::RETURN => Self::Return,
            Branch::EXCEPTION_RETURN => Self::ExceptionReturn,
            _ => return None,
        };
        step.taken().then_some(kind)
    }

    /// The exception that an event reports, if it reports one.
    #[inline]
    pub fn of_exception(event: EventKind) -> Option<Self> {
        match event {
            EventKind::SYSTEM_CALL => Some(Self::SystemCall),
            EventKind::INTERRUPT => Some(Self::Interrupt),
            EventKind::FAULT => Some(Self::Fault),
            _ => None,
        }
    }

    /// Where a transfer of this kind out of `block` goes, or `NO_ADDRESS` if the code does not say.
    #[inline]
    pub(crate) fn direct_target(self, block: &Block) -> u64 {
        match self {
            Self::TraceEnd => block.end,
            Self::Jump | Self::Call if block.flags & BLOCK_INDIRECT == 0 => block.target,
            _ => NO_ADDRESS,
        }
    }

    /// Whether it is a taken branch, which is any kind that [`Self::of`] gives.
    #[inline]
    pub(crate) fn is_branch(self) -> bool {
        matches!(self, Self::Jump | Self::Call | Self::Return | Self::ExceptionReturn)
    }

    #[inline]
    pub(crate) fn is_exception(self) -> bool {
        matches!(self, Self::SystemCall | Self::Interrupt | Self::Fault)
    }
}

/// Control going anywhere but to the next instruction. An unknown address is `NO_ADDRESS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Transfer {
    pub kind: TransferKind,
    /// The last instruction of `left`. Without that step, it is the instruction that an exception
    /// interrupted.
    pub from: u64,
    /// The destination, which may be known even if the trace shows nothing running there.
    pub to: u64,
    /// Where a call or an exception comes back to.
    pub returns_to: u64,
    /// The step that ran last, unless another transfer has come since.
    pub left: Option<Step>,
    /// The step that ran next, unless an exception or a gap came first.
    pub entered: Option<Step>,
    pub before: Moment,
    pub after: Moment,
    /// Whether a gap follows, so that the next transfer is a [`TransferKind::TraceStart`].
    pub ends_trace: bool,
}

impl Transfer {
    /// A transfer with no known addresses or steps.
    #[inline]
    pub fn new(kind: TransferKind, moment: Moment) -> Self {
        Self {
            kind,
            from: NO_ADDRESS,
            to: NO_ADDRESS,
            returns_to: NO_ADDRESS,
            left: None,
            entered: None,
            before: moment,
            after: moment,
            ends_trace: false,
        }
    }

    /// The transfer out of a step, as far as the code shows it without the step that follows.
    #[inline]
    pub fn out_of(kind: TransferKind, step: Step, block: &Block, moment: Moment) -> Self {
        let returns_to = if kind == TransferKind::Call { block.end } else { NO_ADDRESS };
        let (from, to) = (block.last_address(), kind.direct_target(block));
        Self { from, to, returns_to, left: Some(step), ..Self::new(kind, moment) }
    }
}

//! One transfer of control, and perf's flags for it.

use std::ops::BitOr;

use hwtrace_engine::{Blocks, Item};
use hwtrace_plugin_api::{BLOCK_CONDITIONAL, BLOCK_INDIRECT, Block, Branch, ContextId, Step};

/// When, and in which context, something ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    pub time: u64,
    pub context: ContextId,
    /// Whether the time and context pass the user's filters.
    pub selected: bool,
}

impl From<&Item> for Moment {
    #[inline]
    fn from(&Item { time, context, selected, .. }: &Item) -> Self {
        Self { time, context, selected }
    }
}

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
    /// Flow breaks off after an instruction that went nowhere but on.
    TraceEnd,
}

impl TransferKind {
    /// What a step did, if it ended in a taken branch.
    #[inline]
    pub fn of(step: Step, block: &Block) -> Option<Self> {
        let kind = match block.branch {
            Branch::JUMP => Self::Jump,
            Branch::CALL => Self::Call,
            Branch::RETURN => Self::Return,
            Branch::EXCEPTION_RETURN => Self::ExceptionReturn,
            _ => return None,
        };
        step.taken().then_some(kind)
    }

    /// Whether a branch instruction made it, within one exception level.
    #[inline]
    pub fn is_branch(self) -> bool {
        matches!(self, Self::Jump | Self::Call | Self::Return)
    }

    #[inline]
    pub fn is_exception(self) -> bool {
        matches!(self, Self::SystemCall | Self::Interrupt | Self::Fault)
    }
}

/// Control going anywhere but to the next instruction. An unknown address is `NO_ADDRESS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub kind: TransferKind,
    /// The last instruction of `left`; without one, the instruction that an exception held up.
    pub from: u64,
    /// It may be known though nothing was seen to run there.
    pub to: u64,
    /// Where a call or an exception comes back to.
    pub returns_to: u64,
    /// The step that ran last, unless another transfer has already left it.
    pub left: Option<Step>,
    /// The step that ran next, unless an exception or a gap came first.
    pub entered: Option<Step>,
    pub before: Moment,
    pub after: Moment,
    /// Whether a gap follows, so that the next transfer is a [`TransferKind::TraceStart`].
    pub ends_trace: bool,
}

impl Transfer {
    /// The flags that perf gives it.
    #[inline]
    pub fn flags(&self, blocks: &Blocks) -> BranchFlags {
        use BranchFlags as F;
        let kind = match self.kind {
            TransferKind::Jump => self.left.map_or(F::NONE, |step| F::of_branch(&blocks[step])),
            TransferKind::Call => F::CALL,
            TransferKind::Return => F::RETURN,
            TransferKind::ExceptionReturn => F::RETURN | F::INTERRUPT,
            TransferKind::SystemCall => F::CALL | F::SYSTEM,
            TransferKind::Interrupt => F::CALL | F::ASYNC | F::INTERRUPT,
            TransferKind::Fault => F::CALL | F::INTERRUPT,
            TransferKind::TraceStart => F::TRACE_BEGIN,
            TransferKind::TraceEnd => F::NONE,
        };
        F::BRANCH | kind | if self.ends_trace { F::TRACE_END } else { F::NONE }
    }
}

/// perf's `PERF_IP_FLAG_*` bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BranchFlags(pub u32);

impl BranchFlags {
    pub const NONE: Self = Self(0);
    pub const BRANCH: Self = Self(1 << 0);
    pub const CALL: Self = Self(1 << 1);
    pub const RETURN: Self = Self(1 << 2);
    pub const CONDITIONAL: Self = Self(1 << 3);
    /// A system call, or the return from one.
    pub const SYSTEM: Self = Self(1 << 4);
    pub const ASYNC: Self = Self(1 << 5);
    pub const INTERRUPT: Self = Self(1 << 6);
    pub const TRANSACTION_ABORT: Self = Self(1 << 7);
    pub const TRACE_BEGIN: Self = Self(1 << 8);
    pub const TRACE_END: Self = Self(1 << 9);
    pub const IN_TRANSACTION: Self = Self(1 << 10);
    pub const MISPREDICTED: Self = Self(1 << 15);
    pub const NOT_TAKEN: Self = Self(1 << 16);

    /// Those of a block's last instruction, taken or not. perf calls an indirect jump a return.
    #[inline]
    pub fn of_branch(block: &Block) -> Self {
        match block.branch {
            Branch::JUMP if block.flags & BLOCK_INDIRECT != 0 => Self::BRANCH | Self::RETURN,
            Branch::JUMP if block.flags & BLOCK_CONDITIONAL != 0 => {
                Self::BRANCH | Self::CONDITIONAL
            }
            Branch::JUMP => Self::BRANCH,
            Branch::CALL => Self::BRANCH | Self::CALL,
            Branch::RETURN | Branch::EXCEPTION_RETURN => Self::BRANCH | Self::RETURN,
            _ => Self::NONE,
        }
    }

    #[inline]
    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for BranchFlags {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

//! perf's flag bits for a branch, as synthesised samples and plugins' branch records carry them.

use std::ops::BitOr;

use hwtrace_engine::Blocks;
use hwtrace_plugin_api::{BLOCK_CONDITIONAL, BLOCK_INDIRECT, Block, Branch};

use super::transfer::{Transfer, TransferKind};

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

    #[inline]
    pub(crate) fn of_transfer(transfer: &Transfer, blocks: &Blocks) -> Self {
        let kind = match transfer.kind {
            TransferKind::Jump => {
                transfer.left.map_or(Self::NONE, |step| Self::of_branch(&blocks[step]))
            }
            TransferKind::Call => Self::CALL,
            TransferKind::Return => Self::RETURN,
            TransferKind::ExceptionReturn => Self::RETURN | Self::INTERRUPT,
            TransferKind::SystemCall => Self::CALL | Self::SYSTEM,
            TransferKind::Interrupt => Self::CALL | Self::ASYNC | Self::INTERRUPT,
            TransferKind::Fault => Self::CALL | Self::INTERRUPT,
            TransferKind::TraceStart => Self::TRACE_BEGIN,
            TransferKind::TraceEnd => Self::NONE,
        };
        Self::BRANCH | kind | if transfer.ends_trace { Self::TRACE_END } else { Self::NONE }
    }

    /// The flags of a block's last instruction, taken or not. In Arm's trace alone, perf flags an
    /// indirect jump as a return.
    #[inline]
    pub(crate) fn of_branch(block: &Block) -> Self {
        match block.branch {
            Branch::JUMP if block.flags & BLOCK_INDIRECT != 0 && block.isa.is_arm() => {
                Self::BRANCH | Self::RETURN
            }
            Branch::JUMP if block.flags & BLOCK_CONDITIONAL != 0 => {
                Self::BRANCH | Self::CONDITIONAL
            }
            Branch::JUMP => Self::BRANCH,
            Branch::CALL => Self::BRANCH | Self::CALL,
            Branch::RETURN | Branch::EXCEPTION_RETURN => Self::BRANCH | Self::RETURN,
            _ => Self::NONE,
        }
    }

    /// Whether a sampled branch with these flags is a call, a return or else a jump.
    pub(crate) fn branch_kind(self) -> TransferKind {
        if self.intersects(Self::CALL) {
            TransferKind::Call
        } else if self.intersects(Self::RETURN) {
            TransferKind::Return
        } else {
            TransferKind::Jump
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

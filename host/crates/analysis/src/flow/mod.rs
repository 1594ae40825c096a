//! Instruction flow as transfers of control: taken branches, exceptions, and the ends of a trace.
//!
//! A plugin's `Branch` says what a block's last instruction is. [`TransferKind`] says what moved
//! control at run time, and is what every analysis works with. [`BranchFlags`] is the same in
//! perf's encoding, for samples.

mod branch_flags;
mod placer;
mod places;
mod step_table;
mod tracker;
mod transfer;

pub use branch_flags::BranchFlags;
pub(crate) use placer::BlockPlacer;
pub(crate) use step_table::StepTable;
pub(crate) use tracker::{Tracker, Visitor};
pub(crate) use transfer::Transfer;
pub use transfer::TransferKind;

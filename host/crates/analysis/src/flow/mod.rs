//! Instruction flow as transfers of control: taken branches, exceptions, and the ends of a trace.

mod tracker;
mod transfer;

pub use tracker::{Tracker, Visitor};
pub use transfer::{BranchFlags, Moment, Transfer, TransferKind};

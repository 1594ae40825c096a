//! hwtrace decoder for Arm CoreSight instruction trace.

pub mod frames;
pub mod isa;
pub mod snapshot;

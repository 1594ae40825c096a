//! How often each address range and branch of each binary ran, for compiler profiles and coverage.
//!
//! Counts refer to builds and link addresses rather than to a capture, so those of many captures
//! can be added up.

mod build_counts;
mod builder;
mod counting;
mod flow;
mod key_counts;
mod merged;
mod records;
pub mod stored;
mod tables;

pub use build_counts::{BuildCounts, BuildKey, SegmentLayout};
pub use counting::count;
pub use merged::Counts;
pub use tables::{CountTables, OUTSIDE, PairCounts, PairRow, summed};

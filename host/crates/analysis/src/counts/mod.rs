//! How often each address range and branch of each binary ran, for compiler profiles and coverage.
//!
//! Counts refer to builds and link addresses rather than to a capture, so those of many captures
//! can be added up.

mod build_counts;
mod builder;
mod context_tree;
mod contexts;
mod counting;
mod execution_counts;
mod flow;
mod merged;
mod records;
pub mod stored;
mod tables;

pub use build_counts::{BuildCounts, BuildKey, SegmentLayout};
pub(crate) use contexts::ContextCounts;
pub use contexts::HotContexts;
pub use counting::{count, count_with_contexts};
pub(crate) use execution_counts::ExecutionCounts;
pub use merged::Counts;
pub use tables::{CountTables, OUTSIDE, PairCounts, PairRow, summed};

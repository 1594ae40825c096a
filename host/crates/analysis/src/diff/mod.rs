//! What changed between two runs.
//!
//! Each run is summed by itself, under names that do not depend on the build. [`compare`] then joins
//! two such reports by their keys, and [`StackDiff`] two call trees by their stacks.

mod counts;
mod report;
mod rows;
mod stacks;

pub use counts::report_of_counts;
pub use report::{Comparable, Ranking, comparable_report};
pub use rows::{Totals, check_same_measure, compare, glossary};
pub use stacks::{ChangedStack, StackDiff};

//! Grouping and summing up what was decoded.

mod block_counts;
mod classes;
mod counters;
mod grouper;
mod grouping;
mod groups;
mod measure;
mod numbering;
mod over_time;
mod pairs;
mod sort;
mod subset;
mod survey;

pub use block_counts::{BlockCounts, BlockRuns};
pub use classes::Classes;
pub use grouping::{Grouping, check_table};
pub use numbering::Numbering;
pub use over_time::{OverTime, Sum, column_with_role};
pub use sort::Sort;
pub use subset::Subset;
pub use survey::{Findings, Survey};

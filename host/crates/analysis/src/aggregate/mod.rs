//! Analyses that count, group and sum what was decoded. Reports are built from these.

mod bin;
mod block_counts;
mod code_sites;
mod grouper;
mod grouping;
mod groups;
mod key_counts;
mod measure;
mod over_time;
mod packed;
mod sort;
mod subset;
mod survey;
mod tally;
mod view_plan;

pub(crate) use block_counts::{BlockCounts, BlockRuns};
pub(crate) use code_sites::{CodeSites, SiteId, SiteSums};
pub use grouping::Grouping;
pub(crate) use key_counts::KeyCounts;
pub use over_time::{IntervalSum, OverTime, column_with_role};
pub(crate) use sort::Sort;
pub(crate) use subset::Subset;
pub(crate) use survey::SourceStats;
pub use survey::Survey;
pub use view_plan::check_table;

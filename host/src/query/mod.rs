//! Choosing, grouping and summing up what was decoded.

mod block_counts;
mod classes;
mod counters;
mod filter;
mod grouper;
mod grouping;
mod groups;
mod key;
mod measure;
mod memory_key;
mod numbering;
mod over_time;
mod pairs;
mod selection;
mod sort;
mod subset;
mod survey;
mod syntax;
mod window;

pub use block_counts::{BlockCounts, BlockRuns};
pub use classes::Classes;
pub use filter::Filter;
pub use grouping::{Grouping, check_table};
pub use key::{Key, Place, PlaceKey, UNKNOWN};
pub use memory_key::{data_name, mapping_name};
pub use numbering::Numbering;
pub use over_time::{OverTime, Sum, column_with_role};
pub use selection::{Filters, Selection};
pub use sort::Sort;
pub use subset::Subset;
pub use survey::{Findings, Survey};

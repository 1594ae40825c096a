//! Choosing, grouping and summing up what was decoded.

mod block_counts;
mod classes;
mod filter;
mod grouping;
mod key;
mod measure;
mod selection;
mod survey;
mod syntax;
mod window;

pub use block_counts::{BlockCounts, BlockRuns, instruction_addresses};
pub use classes::Classes;
pub use filter::Filter;
pub use grouping::{Grouping, check_table};
pub use key::{Key, Place, PlaceKey};
pub use selection::{Filters, Selection};
pub use survey::{Findings, Survey};

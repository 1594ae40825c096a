//! What a decode can tell: counts, stacks, samples, memory accesses and coverage.

mod accesses;
pub mod aggregate;
pub mod annotate;
pub mod c2c;
pub mod counts;
pub mod coverage;
pub mod flow;
pub mod info;
pub mod itrace;
pub mod mem;
pub mod needed_code;
pub mod report;
pub mod stacks;
mod summary;
pub mod table;

pub use summary::{Section, Summary, hidden_measure_name};

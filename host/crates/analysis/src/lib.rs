//! The analyses of a decoded trace: reports, counts, call stacks, samples, memory accesses and
//! coverage.
//!
//! Each takes the engine's `Input` and gives a `Query`, which the engine runs. The result is data,
//! which `hwtrace-formats` writes out.
//!
//! **Invariant:** an analysis knows no PMU. It reads instruction [flow], or columns by their roles.
//! It never prints, and its result does not depend on threads, units or batches.
//!
//! # The most executed range of a capture
//!
//! ```
//! use hwtrace_analysis::counts::{count, PairCounts};
//! use hwtrace_capture::Result;
//! use hwtrace_engine::{Input, Query};
//!
//! /// The link addresses of a range's first and last instruction, and how often it ran.
//! type Range = ((u64, u64), u64);
//!
//! fn hottest(ranges: impl Iterator<Item = Range>) -> Option<Range> {
//!     ranges.max_by_key(|&(_, count)| count)
//! }
//!
//! // The `hwtrace-api` crate makes an `Input` from a capture, and runs the query.
//! fn query<'a>(input: &'a Input<'a>) -> Result<Query<'a, Option<Range>>> {
//!     Ok(count(input)?
//!         .map(|counts| hottest(counts.builds.values().flat_map(|it| it.tables.ranges.rows()))))
//! }
//!
//! // Counts are by link address, so those of several captures of a build add up.
//! let mut ranges = PairCounts::from_iter([((0x400, 0x41c), 70), ((0x420, 0x428), 50)]);
//! ranges.extend([((0x420, 0x428), 40)]);
//! assert_eq!(hottest(ranges.rows()), Some(((0x420, 0x428), 90)));
//! ```

mod accesses;
pub mod aggregate;
pub mod annotate;
pub mod backtrace;
pub mod c2c;
pub mod calls;
pub mod counts;
pub mod coverage;
pub mod diff;
pub mod flow;
mod function_finder;
mod glossary;
pub mod info;
pub mod itrace;
mod key_list;
mod legend;
pub mod mem;
pub mod missing_symbols;
pub mod needed_code;
pub mod packets;
mod relay;
pub mod report;
pub mod source_profile;
pub mod stacks;
mod summary;
pub mod table;

pub use glossary::{Glossary, Term, with_units};
pub use summary::{GraphFrame, Section, Summary, hidden_measure_name};

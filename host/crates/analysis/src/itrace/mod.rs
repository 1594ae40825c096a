//! perf's `--itrace`: the samples that a trace can stand for.
//!
//! A [`Plan`] turns the letters into events. A [`Synthesis`] makes their samples, from flow and
//! from records, and gives them in order to a command's [`Sink`].

mod calls;
mod flow;
mod options;
mod outlet;
mod plan;
mod recorded;
mod records;
mod rows;
mod sample;
mod skim;
mod synthesis;
mod walk;

pub use options::{Itrace, Period};
pub use plan::{Event, EventKind, Plan};
pub use recorded::Recorded;
pub use sample::{BranchRecord, Location, Render, Sample, Sink};
pub use synthesis::Synthesis;

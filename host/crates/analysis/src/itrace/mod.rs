//! perf's `--itrace`: samples synthesised from a trace.
//!
//! A [`SamplePlan`] turns the option's letters into events. A [`Synthesis`] makes their samples,
//! from instruction flow and from records, and passes them in order to a [`SampleSink`]. Where
//! it can, it has them turned into bytes on all threads first.

mod call_chains;
mod capture_record;
mod filter;
mod flow_sampler;
mod item_sampler;
mod options;
mod period_index;
mod plan;
mod rendering;
mod row_converter;
mod row_sampler;
mod sample;
mod sink;
mod source_reader;
mod stack_watcher;
mod step_picker;
mod synthesis;
mod tails;

pub(crate) use call_chains::CallChains;
pub use capture_record::CaptureRecord;
pub use options::{Itrace, Period};
pub use plan::{SampleEvent, SampleKind, SamplePlan};
pub use sample::{BranchRecord, ContextAddress, TraceSample};
pub use sink::{Render, SampleSink};
pub use synthesis::Synthesis;

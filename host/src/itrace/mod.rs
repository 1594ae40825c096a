//! perf's `--itrace`: the samples that a trace can stand for.

mod options;

pub use options::{Itrace, Period};

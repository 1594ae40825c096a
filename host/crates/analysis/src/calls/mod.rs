//! Single calls: what each cost, which was the costliest, and where one is in the trace.
//!
//! The `tracker` turns the changes of each thread's stack into calls, and gives them to a sink.
//! The sinks make the `table` of calls, one function's `distribution`, or the `spans` of the
//! call that `--call` names.

mod call;
mod distribution;
mod spans;
mod table;
mod timer;
mod tracker;

pub use distribution::{CallCost, CallsOptions, HISTOGRAM_KEYS, distribution};
pub use spans::spans_of_call;
pub(crate) use table::{CALLS, call_rows, calls_table};

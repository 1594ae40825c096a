//! Fits the sideband to the trace, by trial decodes before any output starts.
//!
//! A capture can leave open who ran a stretch of trace, or with which code. The trace itself often
//! settles that, since it cannot follow code that did not run. A capture that leaves nothing open
//! costs only a look at its first units.

mod builds;
mod patch_sites;
mod patching;
mod records;
mod segments;
mod stretches;
mod thread_ids;

pub use builds::reject_wrong_builds;

use hwtrace_capture::Result;

use crate::input::Input;

/// Works out what `input`'s sideband does not say. It must have no filters yet.
pub fn prepare(input: &mut Input<'_>) -> Result<()> {
    for trace in 0..input.traces.len() {
        let names_threads = thread_ids::check(input, trace)?;
        if input.traces[trace].has_flow() {
            patching::patch(input, trace)?;
            stretches::place(input, trace, names_threads)?;
        }
        records::reject_wrong_builds(input, trace)?;
    }
    input.forget_decodes();
    Ok(())
}

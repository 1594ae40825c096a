//! Fills in what the sideband leaves open, by trial decodes before any output starts.
//!
//! A capture may not say which thread ran some trace, or exactly which code. The trace itself often
//! settles that, because a decoder that follows the wrong code soon meets a contradiction.
//!
//! | Question | Module |
//! |---|---|
//! | Are the trace's thread IDs those of the sideband, and has it timestamps? | `thread_ids` |
//! | How had the kernel patched its own code? | `patching` |
//! | Did untimed trace run before or after an exec or a remap? | `stretches` |
//! | Is a file with no build ID the build that was traced? | `flow_builds`, `record_builds` |
//!
//! A capture that leaves nothing open costs only a decode of its first few units.

mod flow_builds;
mod patch_sites;
mod patching;
mod record_builds;
mod segments;
mod stretches;
mod thread_ids;

use hwtrace_capture::Result;

use crate::input::Input;

pub use flow_builds::reject_wrong_builds;

/// Settles all of those questions but one: checking builds against instruction flow takes a whole
/// decode, and is left to [`reject_wrong_builds`]. `input` must have no filters yet.
pub fn prepare(input: &mut Input<'_>) -> Result<()> {
    for trace in 0..input.traces.len() {
        let has_thread_ids = thread_ids::check(input, trace)?;
        if input.traces[trace].has_flow() {
            patching::patch(input, trace)?;
            stretches::attribute(input, trace, has_thread_ids)?;
        }
        record_builds::reject_wrong_builds(input, trace)?;
    }
    input.forget_decodes();
    Ok(())
}

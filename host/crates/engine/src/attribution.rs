//! What trial decodes have shown about which thread and which code each part of a trace is from.
//!
//! [`fit`](crate::fit) writes this, and the [`Locator`](crate::locator::Locator) reads it.

use std::sync::Mutex;

use hwtrace_plugin_api::Whereabouts;
use hwtrace_program::machine::{Epoch, EpochChoice};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(crate) struct Attribution {
    /// Whether the thread IDs in the trace differ from the sideband's, as in a PID namespace. The
    /// thread must then be found from the context-switch records.
    pub has_foreign_ids: bool,
    /// Whether the trace has no timestamps to compare with the sideband's.
    pub lacks_times: bool,
    /// The parts of each chunk that spans several epochs, in order. The key is the chunk's index,
    /// the CPU and the thread ID.
    pub parts: FxHashMap<(usize, u32, u32), Vec<ChunkPart>>,
    /// Set during a trial decode. Where several binaries were mapped at one address during a chunk,
    /// the decoder gets the one with this index, counted from the latest.
    pub trial: Option<usize>,
    /// While this is set, it collects every lookup that a decoder makes.
    pub lookups: Option<Mutex<Vec<Whereabouts>>>,
}

/// The trace of one chunk from `offset` up to the next part, and the epochs that it can be from.
pub(crate) struct ChunkPart {
    pub offset: u64,
    pub epochs: Vec<Epoch>,
    pub choice: EpochChoice,
}

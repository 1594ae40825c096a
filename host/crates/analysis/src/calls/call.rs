//! One call, and what receives calls.

use hwtrace_capture::Result;
use hwtrace_engine::{Batch, Moment};
use hwtrace_plugin_api::Event;

use crate::stacks::{FunctionId, Functions};

/// Inlined calls are numbered from here, so that `--inline` does not change the ids of the others.
pub(super) const INLINED_IDS: u64 = 1_000_000_000_000;

#[derive(Clone, Copy)]
pub(super) struct Call {
    /// Calls are numbered from 1 in the order that they start, on all threads and before any filter.
    pub id: u64,
    pub function: FunctionId,
    pub caller: Option<FunctionId>,
    pub depth: u32,
    /// The moment and the address of its first instruction.
    pub moment: Moment,
    pub address: u64,
    /// Those that it ran itself, and those with all that it called.
    pub instructions: u64,
    pub total_instructions: u64,
    /// Whether the trace has its start, its end and all between.
    pub is_complete: bool,
}

/// When a call started and for how long it ran, in nanoseconds.
#[derive(Clone, Copy)]
pub(super) struct CallTime {
    pub start: u64,
    pub duration: u64,
}

/// Picks calls as they start, and takes them once they have ended and have their times.
///
/// `within` is always the state of the innermost picked call that the thread is running.
pub(super) trait CallSink {
    /// What it keeps for a call that it has picked.
    type State;

    /// Whether it reads the times of calls.
    const READS_TIME: bool = true;

    /// A call starts. Returns `None` to hear no more of it.
    fn begin(
        &mut self,
        call: &Call,
        functions: &Functions<'_>,
        within: Option<&mut Self::State>,
    ) -> Option<Self::State>;

    #[inline]
    fn ran(
        &mut self,
        _function: FunctionId,
        _instructions: u64,
        _within: Option<&mut Self::State>,
    ) {
    }

    /// An event has been followed, and `within` is of the thread that its source has run last.
    #[inline]
    fn event(&mut self, _event: &Event, _within: Option<&mut Self::State>) {}

    /// A picked call stops running. One that is inlined may go on later.
    #[inline]
    fn leave(&mut self, _state: &mut Self::State, _within: Option<&mut Self::State>) {}

    fn take(&mut self, call: &Call, time: Option<CallTime>, state: Self::State);

    /// Comes before each part of a batch is followed. An error ends the decode.
    fn before(&mut self, _batch: &Batch) -> Result<()> {
        Ok(())
    }
}

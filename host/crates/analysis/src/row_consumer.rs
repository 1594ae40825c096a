//! The receiver of rows that an analysis makes in order, such as those of calls.

use hwtrace_capture::Result;
use hwtrace_engine::Batch;

pub trait RowConsumer {
    /// Takes the next rows. An error ends the decode.
    fn take(&mut self, batch: &Batch) -> Result<()>;
}

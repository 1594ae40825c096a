//! Which thread and CPU wrote a record, and when.

use hwtrace_plugin_api::{NO_ID, NO_TIME};

use crate::Task;
use crate::perf::SampleId;

/// A record's sample id, with `NO_ID` or `NO_TIME` for the fields that it lacks.
#[derive(Clone, Copy)]
pub(crate) struct RecordOrigin {
    pub task: Task,
    pub cpu: u32,
    pub time: u64,
    /// The event's sample id, or 0 if the record has none.
    pub id: u64,
}

impl From<SampleId> for RecordOrigin {
    fn from(sample: SampleId) -> Self {
        Self {
            task: Task { pid: sample.pid.unwrap_or(NO_ID), tid: sample.tid.unwrap_or(NO_ID) },
            cpu: sample.cpu.unwrap_or(NO_ID),
            time: sample.time.filter(|&time| time != u64::MAX).unwrap_or(NO_TIME),
            id: sample.id.unwrap_or(0),
        }
    }
}

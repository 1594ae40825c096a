//! Counts the bytes that have been decoded, to report progress and to release the capture's pages.

use std::sync::atomic::{AtomicU64, Ordering};

use hwtrace_capture::CaptureFile;

use crate::monitor::{Advance, Monitor, Work};

/// The capture's mapped pages are dropped every this many bytes, so resident memory does not grow.
const RELEASE_BYTES: u64 = 32 << 20;

pub(super) struct DecodeProgress<'a> {
    capture: &'a CaptureFile,
    done: AtomicU64,
    report: Advance<'a>,
}

impl<'a> DecodeProgress<'a> {
    pub fn new(capture: &'a CaptureFile, monitor: &'a dyn Monitor, bytes: u64) -> Self {
        Self { capture, done: AtomicU64::new(0), report: monitor.start(Work::Bytes(bytes)) }
    }

    pub fn advance(&self, bytes: u64) {
        let before = self.done.fetch_add(bytes, Ordering::Relaxed);
        if before / RELEASE_BYTES != (before + bytes) / RELEASE_BYTES {
            self.capture.release_all();
        }
        (self.report)(bytes);
    }
}

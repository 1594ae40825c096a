//! What follows from bytes being done with: the caller is told, and memory is given back.

use std::sync::atomic::{AtomicU64, Ordering};

use hwtrace_capture::Capture;

use crate::monitor::{Advance, Monitor, Work};

/// The capture's pages are dropped after this many bytes, which keeps memory flat.
const RELEASE_BYTES: u64 = 32 << 20;

pub(super) struct DecodeProgress<'a> {
    capture: &'a Capture,
    done: AtomicU64,
    tell: Advance<'a>,
}

impl<'a> DecodeProgress<'a> {
    pub fn new(capture: &'a Capture, monitor: &'a dyn Monitor, bytes: u64) -> Self {
        Self { capture, done: AtomicU64::new(0), tell: monitor.start(Work::Bytes(bytes)) }
    }

    pub fn advance(&self, bytes: u64) {
        let before = self.done.fetch_add(bytes, Ordering::Relaxed);
        if before / RELEASE_BYTES != (before + bytes) / RELEASE_BYTES {
            self.capture.release_all();
        }
        (self.tell)(bytes);
    }
}

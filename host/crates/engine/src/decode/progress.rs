//! Counts the bytes that have been decoded, to report progress and to release the capture's pages.

use std::sync::atomic::{AtomicU64, Ordering};

use hwtrace_capture::CaptureFile;

use crate::monitor::{Advance, Monitor, Work};

/// The capture's mapped pages are dropped every this many bytes, so resident memory does not grow.
const RELEASE_BYTES: u64 = 32 << 20;
/// A release interrupts every thread, which must then fault its pages in again. So with many
/// threads, each decodes at least this much between two releases.
const RELEASE_BYTES_PER_THREAD: u64 = 256 << 10;

pub(super) struct DecodeProgress<'a> {
    capture: &'a CaptureFile,
    release_bytes: u64,
    done: AtomicU64,
    report: Advance<'a>,
}

impl<'a> DecodeProgress<'a> {
    pub fn new(
        capture: &'a CaptureFile,
        monitor: &'a dyn Monitor,
        bytes: u64,
        threads: usize,
    ) -> Self {
        let release_bytes = RELEASE_BYTES.max(RELEASE_BYTES_PER_THREAD * threads as u64);
        Self {
            capture,
            release_bytes,
            done: AtomicU64::new(0),
            report: monitor.start(Work::Bytes(bytes)),
        }
    }

    pub fn advance(&self, bytes: u64) {
        let before = self.done.fetch_add(bytes, Ordering::Relaxed);
        if before / self.release_bytes != (before + bytes) / self.release_bytes {
            self.capture.release_all();
        }
        (self.report)(bytes);
    }
}

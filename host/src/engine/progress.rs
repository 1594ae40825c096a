//! What follows from bytes being done with: the progress bar, and memory given back.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::Input;

/// Quicker work shows no bar.
const PATIENCE: Duration = Duration::from_millis(500);
/// The capture's pages are dropped after this many bytes, which keeps memory flat.
const RELEASE_BYTES: u64 = 32 << 20;

pub(super) struct Progress<'a> {
    input: &'a Input<'a>,
    done: AtomicU64,
    bar: ProgressBar,
}

impl<'a> Progress<'a> {
    pub fn new(input: &'a Input<'a>) -> Self {
        let bar = ProgressBar::hidden().with_finish(ProgressFinish::AndClear);
        Self { input, done: AtomicU64::new(0), bar }
    }

    pub fn expect(&self, bytes: u64) {
        self.bar.set_length(bytes);
    }

    pub fn advance(&self, bytes: u64) {
        let before = self.done.fetch_add(bytes, Ordering::Relaxed);
        if before / RELEASE_BYTES != (before + bytes) / RELEASE_BYTES {
            self.input.capture.release_all();
        }
        if !self.input.tuning.show_progress {
            return;
        }
        if self.bar.is_hidden() && self.bar.elapsed() > PATIENCE {
            let style = ProgressStyle::with_template("decoding {wide_bar} {percent}% ({eta} left)");
            self.bar.set_style(style.expect("the template is valid"));
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.inc(bytes);
    }
}

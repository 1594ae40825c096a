//! A capture whose sideband has been read, with the options that apply to it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hwtrace_capture::{CaptureFile, Result};
use hwtrace_engine::Tuning;
use hwtrace_program::code::CodePaths;

use crate::claims::open_capture;
use crate::decode::Decode;
use crate::host::Host;
use crate::options::Options;

pub(crate) struct Opened {
    pub raw: Arc<CaptureFile>,
    pub options: Options,
    /// Where code is looked for: the options' places, and the capture's archive if it is in one.
    pub code: CodePaths,
    tuning: Tuning,
}

impl Drop for Opened {
    fn drop(&mut self) {
        let Some(raw) = Arc::get_mut(&mut self.raw) else { return };
        let changes = std::mem::take(&mut raw.sideband.changes);
        let count = changes.len();
        self.tuning.discard(changes, count);
    }
}

impl Opened {
    pub fn new(host: &Host, path: &Path, options: Options) -> Result<Self> {
        let raw = open_capture(path, &options, &host.registry)?;
        Self::of(host, raw.into(), options, CodePaths::default().with_bundle_of(path).bundle)
    }

    /// The same capture, with other options.
    pub fn with(&self, host: &Host, options: Options) -> Result<Self> {
        Self::of(host, Arc::clone(&self.raw), options, self.code.bundle.clone())
    }

    fn of(
        host: &Host,
        raw: Arc<CaptureFile>,
        options: Options,
        bundle: Option<PathBuf>,
    ) -> Result<Self> {
        let options = options.for_capture(&raw, &host.registry)?;
        options.code.check()?;
        let code = CodePaths { bundle, ..options.code.clone() };
        Ok(Self { raw, code, options, tuning: host.tuning })
    }

    pub fn decode<'d>(&'d self, host: &'d Host) -> Decode<'d> {
        Decode { host, capture: &self.raw, options: &self.options, code: &self.code }
    }
}

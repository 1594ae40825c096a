//! The bundled capture behind `--demo`.

use std::path::PathBuf;

use hwtrace_api::{CodePaths, Error, Options, Result};
use tempfile::TempDir;

/// What messages and output paths call the capture.
pub const NAME: &str = "demo.data";

/// The source comes first, so that it is no newer than its program.
const FILES: [(&str, &[u8]); 3] = [
    ("demo.c", include_bytes!("../demo/demo.c")),
    (NAME, include_bytes!("../demo/demo.data")),
    ("demo", include_bytes!("../demo/demo")),
];

/// The capture, its program and the source, on disk for as long as this lives.
pub struct Demo(TempDir);

pub fn unpack() -> Result<Demo> {
    let unpack = || {
        let folder = tempfile::tempdir()?;
        FILES
            .iter()
            .try_for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes))?;
        Ok(Demo(folder))
    };
    unpack().map_err(Error::io("cannot unpack the demo"))
}

impl Demo {
    pub fn capture(&self) -> PathBuf {
        self.0.path().join(NAME)
    }

    /// Makes `options` find the demo's program, and no other code.
    pub fn give_code_to(&self, options: &mut Options) {
        options.code = CodePaths { symfs: Some(self.0.path().to_owned()), ..CodePaths::default() };
        options.per_pmu.iter_mut().for_each(|(_, options)| self.give_code_to(options));
    }
}

//! Finds a function in the binaries of this machine, so that a recording can watch for it.

use std::path::PathBuf;

use hwtrace_analysis::missing_symbols::why_not_among;
use hwtrace_capture::{Error, Result};
use hwtrace_engine::select::SymbolPattern;
use hwtrace_program::code::{CodePaths, Image, SymbolKind};

use crate::host::Host;

impl Host {
    /// For each of `files`, the offsets at which functions called `name` start. The name is read as
    /// in [`Filters::symbols`](crate::Filters::symbols), and it is an error if no file has it.
    pub fn find_function(&self, files: &[PathBuf], name: &str) -> Result<Vec<Vec<u64>>> {
        let (pattern, paths) = (SymbolPattern::new(name), CodePaths::default());
        let images = Vec::from_iter(files.iter().map(|file| self.binaries.open(file, &paths).ok()));
        let offsets = |image: &Image| {
            let functions = image.symbols().filter(|it| it.kind == SymbolKind::Function);
            let offsets = functions.filter(|it| pattern.matches(it.name)).filter_map(|function| {
                let segment = image.segment_at(function.start)?;
                Some(function.start - segment.address + segment.offset)
            });
            let mut offsets = Vec::from_iter(offsets);
            offsets.dedup();
            offsets
        };
        let found =
            Vec::from_iter(images.iter().map(|it| it.as_deref().map(offsets).unwrap_or_default()));
        if found.iter().all(Vec::is_empty) {
            let why = why_not_among(images.iter().flatten().map(|image| &**image), &pattern);
            return Err(Error::Input(
                why.unwrap_or_else(|| format!("no function is called `{name}`")),
            ));
        }
        Ok(found)
    }
}

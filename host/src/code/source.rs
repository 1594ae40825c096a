//! The text of the source files that DWARF names.

use std::path::{Path, PathBuf};

use super::bytes::Bytes;
use super::search::beneath;

/// A larger file is not taken for source.
const MAX_FILE: usize = 64 << 20;

/// Where the user says that source files are.
#[derive(Clone, Debug, Default)]
pub struct SourcePaths {
    pub folders: Vec<PathBuf>,
    pub symfs: Option<PathBuf>,
}

impl SourcePaths {
    /// The file that the DWARF of `binary` calls `recorded`.
    pub fn open(&self, recorded: &Path, binary: &Path) -> Option<SourceFile> {
        // The build's folder is not known, so each tail of the path is tried, the longest first.
        let parts: Vec<_> = recorded.iter().collect();
        let tails = (0..parts.len()).map(|skipped| PathBuf::from_iter(&parts[skipped..]));
        let named = tails.flat_map(|tail| self.folders.iter().map(move |it| beneath(it, &tail)));
        let in_symfs = self.symfs.iter().map(|symfs| beneath(symfs, recorded));
        let usual = [binary.with_file_name("").join(recorded), recorded.to_owned()];
        named.chain(in_symfs).chain(usual).find_map(|path| SourceFile::open(&path))
    }
}

pub struct SourceFile {
    text: Bytes,
    line_starts: Vec<usize>,
}

impl SourceFile {
    /// It is mapped, since reading a file in procfs can block or take something from it.
    fn open(path: &Path) -> Option<Self> {
        let text = Bytes::map(path).ok().filter(|text| (1..=MAX_FILE).contains(&text.len()))?;
        let later = memchr::memchr_iter(b'\n', &text).map(|end| end + 1);
        Some(Self { line_starts: std::iter::once(0).chain(later).collect(), text })
    }

    /// Lines count from 1.
    pub fn line(&self, number: u32) -> Option<&[u8]> {
        let start = *self.line_starts.get(number.checked_sub(1)? as usize)?;
        let end = self.line_starts.get(number as usize).copied().unwrap_or(self.text.len());
        Some(self.text[start..end].trim_ascii())
    }
}

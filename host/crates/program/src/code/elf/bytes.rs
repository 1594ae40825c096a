//! The contents of files, shared between their readers. Only regular files are opened.

use std::io::{self, Read};
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use hwtrace_capture::decompressor;
use hwtrace_capture::perf::{DecompressionBudget, MappedFile, open_regular};

/// The most that is read of a symbol list.
const MAX_TEXT: u64 = 1 << 30;

/// The contents of a file, or bytes made from them. Clones share the memory.
#[derive(Clone)]
pub(crate) struct Bytes(Arc<dyn Deref<Target = [u8]> + Send + Sync>);

impl Bytes {
    pub fn map(path: &Path) -> io::Result<Self> {
        Ok(MappedFile::open(path)?.into())
    }

    /// Reads a text file. It is not mapped, because it may be in procfs or still be growing.
    pub fn read(path: &Path) -> io::Result<Self> {
        Self::read_text(open_regular(path)?)
    }

    pub fn read_text(file: impl Read) -> io::Result<Self> {
        let mut text = Vec::new();
        file.take(MAX_TEXT).read_to_end(&mut text)?;
        Ok(text.into())
    }

    /// What these bytes hold if they are xz, gzip or zstd, and otherwise the same bytes.
    pub fn decompressed(&self) -> io::Result<Self> {
        match decompressor(self, &**self)? {
            Some(decoder) => Self::inflate(decoder, self),
            None => Ok(self.clone()),
        }
    }

    /// All that `decoder` makes of `compressed`.
    pub fn inflate(decoder: impl Read, compressed: &[u8]) -> io::Result<Self> {
        let (mut plain, limit) = (Vec::new(), DecompressionBudget::limit(compressed));
        if decoder.take(limit + 1).read_to_end(&mut plain)? as u64 > limit {
            return Err(io::Error::other("it expands past the limit of 1024 times its size"));
        }
        Ok(plain.into())
    }

    /// Shares `part`, a slice of these bytes. `None` if it is empty.
    pub fn part(&self, part: &[u8]) -> Option<Self> {
        let offset = self.element_offset(part.first()?)?;
        Some(Self(Arc::new(SharedSlice(self.clone(), offset..offset + part.len()))))
    }
}

/// Whether `error` says that there is no such file, rather than that it cannot be read.
pub(crate) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

struct SharedSlice(Bytes, Range<usize>);

impl Deref for SharedSlice {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }
}

impl From<MappedFile> for Bytes {
    fn from(file: MappedFile) -> Self {
        Self(Arc::new(file))
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(bytes))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

//! Shared bytes, and the only place where a path from a capture is opened.

use std::io::{self, Read};
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use crate::perf::{MappedFile, open_regular};

/// The most that is read of a symbol list.
const MAX_TEXT: u64 = 1 << 30;

/// The contents of a file, or bytes made from them. Clones share the memory.
#[derive(Clone)]
pub(super) struct Bytes(Arc<dyn Deref<Target = [u8]> + Send + Sync>);

impl Bytes {
    pub fn map(path: &Path) -> io::Result<Self> {
        Ok(Self(Arc::new(MappedFile::open(path)?)))
    }

    /// For text, which may come from procfs or still be growing.
    pub fn read(path: &Path) -> io::Result<Self> {
        let mut text = Vec::new();
        open_regular(path)?.take(MAX_TEXT).read_to_end(&mut text)?;
        Ok(text.into())
    }

    /// Shares `part`, a slice of these bytes. `None` if it is empty.
    pub fn part(&self, part: &[u8]) -> Option<Self> {
        let offset = self.element_offset(part.first()?)?;
        Some(Self(Arc::new(Part(self.clone(), offset..offset + part.len()))))
    }
}

struct Part(Bytes, Range<usize>);

impl Deref for Part {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[self.1.clone()]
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

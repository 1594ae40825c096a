//! A file in memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use memmap2::{Advice, Mmap, MmapOptions, UncheckedAdvice};

/// A read-only map of a whole file, whose pages can be given back once they have been read.
#[derive(Debug)]
pub struct MappedFile(Mmap);

impl MappedFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::new(&open_regular(path)?)
    }

    pub fn new(file: &File) -> io::Result<Self> {
        Self::map(file, &MmapOptions::new())
    }

    /// A map of some bytes of `file`, as if they were a whole file.
    pub(crate) fn part(file: &File, Range { start, end }: Range<u64>) -> io::Result<Self> {
        Self::map(file, MmapOptions::new().offset(start).len((end - start) as usize))
    }

    fn map(file: &File, options: &MmapOptions) -> io::Result<Self> {
        // SAFETY: we only read the bytes, and check each size that we take from them. Another
        // process can still change the file, as with any mapped input.
        unsafe { options.map(file) }.map(Self)
    }

    /// Takes the pages of `bytes` out of this process's memory, if they are part of the map.
    /// They can still be read.
    pub fn release(&self, bytes: &[u8]) {
        if let Some(start) = self.offset_of(bytes) {
            let advice = UncheckedAdvice::DontNeed;
            // SAFETY: the map is shared and read-only, so a dropped page comes back the same. If
            // the call fails, the pages merely stay in memory.
            let _ = unsafe { self.0.unchecked_advise_range(advice, start, bytes.len()) };
        }
    }

    /// Starts to read `bytes`, and nothing around them, from the disk.
    pub(crate) fn prefetch(&self, bytes: &[u8]) {
        if let Some(start) = self.offset_of(bytes) {
            let _ = self.0.advise_range(Advice::WillNeed, start, bytes.len());
        }
    }

    /// Where `bytes` start in the file, unless they are empty or not part of the map.
    pub(crate) fn offset_of(&self, bytes: &[u8]) -> Option<usize> {
        self.element_offset(bytes.first()?)
    }
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for MappedFile {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// Opening a FIFO blocks and opening a device can act on it, so neither is opened.
pub fn open_regular(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

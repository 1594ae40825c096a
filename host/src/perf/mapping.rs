//! A file in memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Deref;

use memmap2::{Mmap, UncheckedAdvice};

/// A read-only map of a whole file, whose pages can be given back once they have been read.
#[derive(Debug)]
pub struct Mapping(Mmap);

impl Mapping {
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: we only read the bytes, and check each size that we take from them. Another
        // process can still change the file, as with any mapped input.
        unsafe { Mmap::map(file) }.map(Self)
    }

    /// Takes the pages of `bytes` out of this process's memory, if they are part of the map.
    /// They can still be read.
    pub fn release(&self, bytes: &[u8]) {
        let start = bytes.as_ptr().addr().wrapping_sub(self.as_ptr().addr());
        if start < self.len() && !bytes.is_empty() {
            let len = bytes.len().min(self.len() - start);
            // SAFETY: the map is shared and read-only, so a dropped page comes back the same.
            // If the advice fails, the pages only stay.
            let _ = unsafe { self.0.unchecked_advise_range(UncheckedAdvice::DontNeed, start, len) };
        }
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

//! A buffer for output that hot loops append to in small pieces.
//!
//! Unlike with a `BufWriter`, appending cannot fail. An I/O error is kept until it is asked for.

use std::io::{self, Write};

use hwtrace_capture::Result;

use crate::destination::Destination;

/// Small enough to stay in the cache, and large enough to make few system calls.
const DRAIN_BYTES: usize = 128 << 10;

pub struct OutputBuffer {
    /// Append here, and call [`drain_if_full`](Self::drain_if_full) after each whole piece.
    pub bytes: Vec<u8>,
    out: Destination,
    drained: u64,
    failure: Option<io::Error>,
}

impl OutputBuffer {
    pub fn new(out: Destination) -> Self {
        Self { bytes: Vec::with_capacity(2 * DRAIN_BYTES), out, drained: 0, failure: None }
    }

    #[inline]
    pub fn drain_if_full(&mut self) {
        if self.bytes.len() >= DRAIN_BYTES {
            self.drain_with(&[]);
        }
    }

    /// Appends whole pieces. Many bytes at once are written without a copy.
    pub fn write(&mut self, bytes: &[u8]) {
        if bytes.len() < DRAIN_BYTES / 2 {
            self.bytes.extend_from_slice(bytes);
            return self.drain_if_full();
        }
        self.drain_with(bytes);
    }

    /// Writes the buffer, and then `more`.
    fn drain_with(&mut self, more: &[u8]) {
        if self.failure.is_none() {
            self.failure =
                self.out.write_all(&self.bytes).and_then(|()| self.out.write_all(more)).err();
        }
        self.drained += (self.bytes.len() + more.len()) as u64;
        self.bytes.clear();
    }

    /// How many bytes it has been given.
    pub fn position(&self) -> u64 {
        self.drained + self.bytes.len() as u64
    }

    /// Returns the first I/O error since the last call, if there was one.
    #[inline]
    pub fn status(&mut self) -> Result<()> {
        Ok(self.failure.take().map_or(Ok(()), Err)?)
    }

    pub fn into_destination(mut self) -> Result<Destination> {
        self.drain_with(&[]);
        self.status()?;
        Ok(self.out)
    }
}

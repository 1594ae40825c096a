//! Merges the lines of several traces by time. Traces are decoded one after another, so their lines
//! wait in temporary files.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use hwtrace_capture::{Error, Result};
use zerocopy::IntoBytes;

use super::line_head::LineHead;

#[derive(Default)]
pub(super) struct LineMerger {
    /// Each holds a run of lines that is in order.
    runs: Vec<BufWriter<File>>,
    /// The trace of the latest run, and the time that it has reached.
    trace: Option<usize>,
    time: u64,
    failure: Option<io::Error>,
}

impl LineMerger {
    /// `trace` is `None` for one of the capture's own records, which come among any trace's lines.
    pub fn add(&mut self, trace: Option<usize>, head: LineHead, rest: &[u8]) {
        let goes_on = if trace.is_some() { trace == self.trace } else { head.time >= self.time };
        (self.trace, self.time) = (trace.or(self.trace), head.time);
        let mut write = || {
            if !goes_on || self.runs.is_empty() {
                self.runs.push(BufWriter::new(tempfile::tempfile()?));
            }
            let run = self.runs.last_mut().expect("a run has begun");
            [head.as_bytes(), rest.len().as_bytes(), rest]
                .iter()
                .try_for_each(|it| run.write_all(it))
        };
        if let Err(failure) = write() {
            self.failure.get_or_insert(failure);
        }
    }

    pub fn status(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), |cause| Err(failed(cause)))
    }

    /// Gives `take` all the lines. In a tie, the earlier run goes first.
    pub fn finish(mut self, mut take: impl FnMut(LineHead, &[u8]) -> Result<()>) -> Result<()> {
        self.status()?;
        let mut readers: Vec<_> =
            self.runs.into_iter().map(RunReader::new).collect::<io::Result<_>>().map_err(failed)?;
        while let Some((head, reader)) = readers
            .iter_mut()
            .filter_map(|it| Some((it.head?, it)))
            .min_by_key(|(head, _)| head.time)
        {
            take(head, &reader.rest)?;
            reader.advance().map_err(failed)?;
        }
        Ok(())
    }
}

/// A run, and its next line.
struct RunReader {
    file: BufReader<File>,
    head: Option<LineHead>,
    rest: Vec<u8>,
}

impl RunReader {
    fn new(run: BufWriter<File>) -> io::Result<Self> {
        let mut file = run.into_inner()?;
        file.rewind()?;
        let mut reader = Self { file: BufReader::new(file), head: None, rest: Vec::new() };
        reader.advance().map(|()| reader)
    }

    fn advance(&mut self) -> io::Result<()> {
        self.head = None;
        if !self.file.fill_buf()?.is_empty() {
            let mut len = 0_usize;
            self.file.read_exact(self.head.insert(LineHead::default()).as_mut_bytes())?;
            self.file.read_exact(len.as_mut_bytes())?;
            self.rest.resize(len, 0);
            self.file.read_exact(&mut self.rest)?;
        }
        Ok(())
    }
}

fn failed(cause: io::Error) -> Error {
    let folder = std::env::temp_dir();
    let action = format!("cannot merge traces in {} (TMPDIR sets the folder)", folder.display());
    Error::Io { action, cause }
}

//! Keeps bytes on disk that would otherwise fill memory.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};

use crate::perf::MappedFile;
use crate::{Error, Result};

/// A temporary file with no name, made when it is first needed.
#[derive(Default)]
pub(crate) struct SpillFile {
    file: Option<BufWriter<File>>,
    len: usize,
}

impl SpillFile {
    /// How many bytes have been appended.
    pub fn position(&self) -> usize {
        self.len
    }

    pub fn append(&mut self, mut bytes: impl Read) -> Result<()> {
        self.len +=
            self.file().and_then(|file| io::copy(&mut bytes, file)).map_err(failed)? as usize;
        Ok(())
    }

    /// A map of what has been appended so far.
    pub fn map(&mut self) -> Result<MappedFile> {
        let map = |file: &mut BufWriter<File>| {
            file.flush()?;
            MappedFile::new(file.get_ref())
        };
        self.file().and_then(map).map_err(failed)
    }

    pub fn into_file(mut self) -> Result<File> {
        let finish = |file: &mut BufWriter<File>| file.flush().and(file.get_ref().try_clone());
        self.file().and_then(finish).map_err(failed)
    }

    fn file(&mut self) -> io::Result<&mut BufWriter<File>> {
        let file = match self.file.take() {
            Some(file) => file,
            None => BufWriter::with_capacity(1 << 16, tempfile::tempfile()?),
        };
        Ok(self.file.insert(file))
    }
}

fn failed(cause: io::Error) -> Error {
    let folder = std::env::temp_dir();
    let action = format!("cannot copy the input to {} (TMPDIR sets the folder)", folder.display());
    Error::Io { action, cause }
}

//! Where a result goes: stdout, or a file that appears whole or not at all.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use hwtrace_capture::{Error, Result, file_of};
use tempfile::TempPath;

use crate::partial::{CleanupEntry, create_like, create_partial};
use crate::readers::Readers;

const BUFFER_BYTES: usize = 64 << 10;
/// Paths under these name a file that the process already has open.
const OPEN_FILES: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];

/// An ELF file is never overwritten. No output is one, so naming one is a mistake, and it may be
/// the only copy of the build that a capture needs.
fn is_program(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.is_file()
        && File::open(path).and_then(|file| file.read_exact_at(&mut magic, 0)).is_ok()
        && magic == *b"\x7fELF"
}

/// An output that is being written. Dropping it without [`commit`](Self::commit) leaves no
/// file, and leaves any older one untouched.
pub struct Destination {
    writer: BufWriter<File>,
    partial_file: Option<PartialFile>,
}

/// The file being written, and the name that it gets when it is whole.
struct PartialFile {
    partial: TempPath,
    path: PathBuf,
    _cleanup: CleanupEntry,
}

impl Destination {
    /// Opens `path`, or stdout for `None` and `-`. It refuses to overwrite any of `inputs`.
    ///
    /// The file gets the group and mode of the one that it replaces, or else of any new file, less
    /// the rights of whoever is not among `readers`.
    pub fn open(
        path: Option<&Path>,
        inputs: &[impl AsRef<Path>],
        readers: Readers,
    ) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            // This bypasses `Stdout`, which would scan all that it writes for line ends.
            return Ok(Self::in_place(io::stdout().as_fd().try_clone_to_owned()?.into(), readers)?);
        };
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let is_input =
            |output| inputs.iter().any(|input| identity(&file_of(input.as_ref())) == Some(output));
        let refuse =
            |what| Error::Usage(format!("{} is {what}; choose another output", path.display()));
        if identity(path).is_some_and(is_input) {
            return Err(refuse("the input"));
        }
        if is_program(path) {
            return Err(refuse("a program or library"));
        }
        Self::create(path, readers).map_err(Error::writing(path))
    }

    fn create(path: &Path, readers: Readers) -> io::Result<Self> {
        let existing = path.metadata().ok();
        let is_open = OPEN_FILES.iter().any(|name| path.starts_with(name));
        if is_open || existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            // A device, a pipe or a file that the shell opened for us cannot be replaced.
            return Self::in_place(File::options().append(true).open(path)?, readers);
        }
        // If the path is a symbolic link, its target is replaced and the link stays.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let new = || create_partial(&path, 0o666);
        let (file, partial) = match existing {
            Some(existing) => create_like(&path, &existing, readers),
            None if readers == Readers::Everyone => new(),
            // A throwaway file shows the mode and group that the umask and the folder give.
            None => create_like(&path, &new()?.as_file().metadata()?, readers),
        }?
        .into_parts();
        Ok(Self::new(
            file,
            Some(PartialFile { _cleanup: CleanupEntry::new(&partial), partial, path }),
        ))
    }

    fn in_place(file: File, readers: Readers) -> io::Result<Self> {
        readers.restrict_redirection(&file)?;
        Ok(Self::new(file, None))
    }

    fn new(file: File, partial_file: Option<PartialFile>) -> Self {
        Self { writer: BufWriter::with_capacity(BUFFER_BYTES, file), partial_file }
    }

    /// Commits a destination that several analyses wrote to in turn, once they are dropped.
    pub(crate) fn commit_shared(shared: Rc<RefCell<Self>>) -> Result<()> {
        Rc::into_inner(shared).expect("the analyses are dropped").into_inner().commit()
    }

    /// Whether it is a new file rather than a stream, and so can
    /// [`rewrite_start`](Self::rewrite_start).
    pub(crate) fn is_file(&self) -> bool {
        self.partial_file.is_some()
    }

    /// Replaces the first bytes, for a header that says how long the rest is.
    pub(crate) fn rewrite_start(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.writer.flush()?;
        self.writer.get_ref().write_all_at(bytes, 0)
    }

    /// Flushes the output, and gives a file its name.
    pub fn commit(mut self) -> Result<()> {
        self.writer.flush()?;
        let Some(PartialFile { partial, path, _cleanup }) = self.partial_file else {
            return Ok(());
        };
        let renamed = partial.persist(&path).map_err(|failure| failure.error);
        renamed.map_err(Error::writing(&path))
    }
}

impl Write for Destination {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.writer.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

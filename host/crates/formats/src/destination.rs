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

use crate::partial::{Listed, create_like, create_partial};
use crate::readers::Readers;

const BUFFER_BYTES: usize = 64 << 10;
/// The names of the files that the process already has open.
const OPEN_FILES: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];

/// No output is one, and a traced build may be the only copy that matches its captures.
fn is_program(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.is_file()
        && File::open(path).and_then(|file| file.read_exact_at(&mut magic, 0)).is_ok()
        && magic == *b"\x7fELF"
}

/// Dropping it without [`commit`](Self::commit) leaves no file, and any older one untouched.
pub struct Destination {
    writer: BufWriter<File>,
    pending: Option<Pending>,
}

/// The file being written, and the name that it gets when it is whole.
struct Pending {
    partial: TempPath,
    path: PathBuf,
    _listed: Listed,
}

impl Destination {
    /// Opens `path`, or stdout for `None` and `-`. It must not be one of the job's `inputs`.
    ///
    /// The file gets the group and mode of the one that it replaces, or else of any new file, less
    /// the rights of whoever is not among `readers`.
    pub fn open(
        path: Option<&Path>,
        inputs: &[impl AsRef<Path>],
        readers: Readers,
    ) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            // Not `Stdout`, which scans all that it writes for line ends.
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
        Self::create(path, readers)
            .map_err(Error::io(format_args!("cannot write {}", path.display())))
    }

    fn create(path: &Path, readers: Readers) -> io::Result<Self> {
        let existing = path.metadata().ok();
        let is_open = OPEN_FILES.iter().any(|name| path.starts_with(name));
        if is_open || existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            // A device, a pipe or a file that the shell opened for us cannot be replaced.
            return Self::in_place(File::options().append(true).open(path)?, readers);
        }
        // Through a link, it is the target that gets replaced.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let new = || create_partial(&path, 0o666);
        let (file, partial) = match existing {
            Some(existing) => create_like(&path, &existing, readers),
            None if readers == Readers::Everyone => new(),
            // An empty file shows what the umask and the folder give a new one.
            None => create_like(&path, &new()?.as_file().metadata()?, readers),
        }?
        .into_parts();
        Ok(Self::new(file, Some(Pending { _listed: Listed::new(&partial), partial, path })))
    }

    fn in_place(file: File, readers: Readers) -> io::Result<Self> {
        readers.restrict_redirection(&file)?;
        Ok(Self::new(file, None))
    }

    fn new(file: File, pending: Option<Pending>) -> Self {
        Self { writer: BufWriter::with_capacity(BUFFER_BYTES, file), pending }
    }

    /// Commits a destination that several analyses wrote to in turn, once they are dropped.
    pub fn commit_shared(shared: Rc<RefCell<Self>>) -> Result<()> {
        Rc::into_inner(shared).expect("the analyses are dropped").into_inner().commit()
    }

    /// Whether it is a file of its own, and so can [`rewrite_start`](Self::rewrite_start).
    pub fn is_file(&self) -> bool {
        self.pending.is_some()
    }

    /// Replaces the first bytes, for a header that says how long the rest is.
    pub fn rewrite_start(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.writer.flush()?;
        self.writer.get_ref().write_all_at(bytes, 0)
    }

    pub fn commit(mut self) -> Result<()> {
        self.writer.flush()?;
        let Some(Pending { partial, path, _listed }) = self.pending else { return Ok(()) };
        let renamed = partial.persist(&path).map_err(|failure| failure.error);
        renamed.map_err(Error::io(format_args!("cannot write {}", path.display())))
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

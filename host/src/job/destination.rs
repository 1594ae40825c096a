//! Where a result goes: stdout, or a file that appears whole or not at all.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use tempfile::TempPath;

use super::OutputSpec;
use super::abort::RemovedOnAbort;
use crate::capture::file_of;
use crate::{Error, Result};

const BUFFER_BYTES: usize = 64 << 10;
const PARTIAL_SUFFIX: &str = ".partial";
/// The names of the files that the process already has open.
const OPEN_FILES: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];

/// How the name of a file on its way to `path` starts. A hash keeps it short enough.
fn partial_prefix(path: &Path) -> String {
    format!(".hwtrace-{:08x}-", crc32fast::hash(path.file_name().unwrap_or_default().as_bytes()))
}

/// No output is one, and a traced build may be the only copy that matches its captures.
fn is_program(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.is_file()
        && File::open(path).and_then(|file| file.read_exact_at(&mut magic, 0)).is_ok()
        && magic == object::elf::ELFMAG
}

/// Removes what a killed run left of these outputs.
pub fn remove_partial_files<'p>(outputs: impl Iterator<Item = &'p Path>) {
    let mut prefixes: FxHashMap<PathBuf, FxHashSet<String>> = FxHashMap::default();
    for output in outputs {
        let folder = Path::new(".").join(output).with_file_name("");
        prefixes.entry(folder).or_default().insert(partial_prefix(output));
    }
    for (folder, prefixes) in prefixes {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name();
            let stem = name.to_str().and_then(|name| name.strip_suffix(PARTIAL_SUFFIX));
            if stem.is_some_and(|stem| prefixes.contains(stem.trim_end_matches(|c| c != '-'))) {
                // One that cannot be removed is only litter.
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }
}

/// Makes the folders that a config's outputs go into.
pub fn create_folders(outputs: &[OutputSpec]) -> Result<()> {
    let mut folders = outputs.iter().filter_map(|output| output.path.as_ref()?.parent());
    folders.try_for_each(|folder| {
        std::fs::create_dir_all(folder)
            .map_err(Error::io(format_args!("cannot create {}", folder.display())))
    })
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
    _watch: RemovedOnAbort,
}

impl Destination {
    /// Opens `path`, or stdout for `None` and `-`. It must not be the job's `input`.
    pub fn open(path: Option<&Path>, input: &Path) -> Result<Self> {
        Self::open_apart_from(path, &[input])
    }

    /// As [`open`](Self::open), for a job with any number of inputs.
    pub fn open_apart_from(path: Option<&Path>, inputs: &[impl AsRef<Path>]) -> Result<Self> {
        Self::open_with_mode(path, inputs, 0o666)
    }

    /// As [`open`](Self::open), but a new file is for its owner alone, as perf's own are.
    pub fn open_private(path: Option<&Path>, input: &Path) -> Result<Self> {
        Self::open_with_mode(path, &[input], 0o600)
    }

    fn open_with_mode(path: Option<&Path>, inputs: &[impl AsRef<Path>], mode: u32) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            // Not `Stdout`, which scans all that it writes for line ends.
            return Ok(Self::new(io::stdout().as_fd().try_clone_to_owned()?.into(), None));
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
        Self::create(path, mode).map_err(Error::io(format_args!("cannot write {}", path.display())))
    }

    fn create(path: &Path, mode: u32) -> io::Result<Self> {
        let existing = path.metadata().ok();
        let is_open = OPEN_FILES.iter().any(|name| path.starts_with(name));
        if is_open || existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            // A device, a pipe or a file that the shell opened for us cannot be replaced.
            return Ok(Self::new(File::options().append(true).open(path)?, None));
        }
        // Through a link, it is the target that gets replaced.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let mode = existing.map_or(mode, |existing| existing.mode());
        // `tempfile_in` would put the partial file's name in its errors.
        let create =
            |partial: &Path| File::options().write(true).create_new(true).mode(mode).open(partial);
        let (file, partial) = tempfile::Builder::new()
            .prefix(&partial_prefix(&path))
            .suffix(PARTIAL_SUFFIX)
            .make_in(path.parent().unwrap_or(&path), create)?
            .into_parts();
        Ok(Self::new(file, Some(Pending { _watch: RemovedOnAbort::new(&partial), partial, path })))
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

    /// Fails if `format`, which is binary, would garble a terminal.
    pub fn refuse_terminal(&self, format: &str) -> Result<()> {
        if self.writer.get_ref().is_terminal() {
            return Err(Error::Usage(format!("{format} is a binary format; name a file with -o")));
        }
        Ok(())
    }

    /// Replaces the first bytes, for a header that says how long the rest is.
    pub fn rewrite_start(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.writer.flush()?;
        self.writer.get_ref().write_all_at(bytes, 0)
    }

    pub fn commit(mut self) -> Result<()> {
        self.writer.flush()?;
        let Some(Pending { partial, path, _watch }) = self.pending else { return Ok(()) };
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

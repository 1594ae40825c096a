//! Files that are still being written, and their removal when a process ends early.

use std::ffi::CString;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use hwtrace_capture::perf::open_regular;
use hwtrace_program::lock;
use rustc_hash::{FxHashMap, FxHashSet};
use tempfile::NamedTempFile;

use crate::readers::{Readers, set_mode};

const PARTIAL_SUFFIX: &str = ".partial";
/// A signal handler gives up on the lock after this many tries. Other threads hold it only briefly,
/// but the thread that the signal interrupted would never release it.
const LOCK_TRIES: usize = 1 << 20;

static OWN_FILES: Mutex<Vec<CString>> = Mutex::new(Vec::new());

/// The start of the temporary name for `path`. It has a hash of the name, since the name itself may
/// already be as long as the file system allows.
fn partial_prefix(path: &Path) -> String {
    format!(".hwtrace-{:08x}-", crc32fast::hash(path.file_name().unwrap_or_default().as_bytes()))
}

/// Makes the file that will become `path`. It is locked for as long as it is open, which tells
/// [`remove_stale_partial_files`] that its writer is alive.
pub fn create_partial(path: &Path, mode: u32) -> io::Result<NamedTempFile> {
    // `tempfile_in` would put the partial file's name in its errors.
    let create = |partial: &Path| {
        let file = File::options().write(true).create_new(true).mode(mode).open(partial)?;
        // A failure to lock is harmless: on such a file system, no other run can take the lock that
        // it needs to remove the file.
        if file.lock().is_ok() && !partial.exists() {
            // Another run removed it before it was locked. This error asks for a new name.
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        Ok(file)
    };
    tempfile::Builder::new()
        .prefix(&partial_prefix(path))
        .suffix(PARTIAL_SUFFIX)
        .make_in(path.parent().unwrap_or(path), create)
}

/// As [`create_partial`], with the group and mode of `model` as far as `readers` allow.
pub fn create_like(path: &Path, model: &Metadata, readers: Readers) -> io::Result<NamedTempFile> {
    // Permissions are checked only when a file is opened, so it must be private from the start.
    let partial = create_partial(path, 0o600)?;
    let (file, mut mode) = (partial.as_file(), model.mode());
    if file.metadata()?.gid() != model.gid() && fchown(file, None, Some(model.gid())).is_err() {
        mode = Readers::of(model).narrow(mode, file)?;
    }
    set_mode(file, readers.narrow(mode, file)?);
    Ok(partial)
}

/// Removes the partial files that killed runs left for these outputs. It spares any that a live
/// process is still writing.
pub fn remove_stale_partial_files<'p>(outputs: impl Iterator<Item = &'p Path>) {
    let mut prefixes: FxHashMap<PathBuf, FxHashSet<String>> = FxHashMap::default();
    for output in outputs {
        let folder = Path::new(".").join(output).with_file_name("");
        prefixes.entry(folder).or_default().insert(partial_prefix(output));
    }
    for (folder, prefixes) in prefixes {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name();
            let stem = name.to_str().and_then(|name| name.strip_suffix(PARTIAL_SUFFIX));
            if stem.is_some_and(|stem| prefixes.contains(stem.trim_end_matches(|c| c != '-')))
                && let Ok(file) = open_regular(&entry.path())
                && file.try_lock_shared().is_ok()
            {
                // A file that cannot be removed does no harm.
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }
}

/// Registers a file with [`remove_own_partial_files`] until this is dropped.
pub struct CleanupEntry(CString);

impl CleanupEntry {
    pub fn new(path: &Path) -> Self {
        let path = CString::new(path.as_os_str().as_bytes()).unwrap_or_default();
        lock(&OWN_FILES).push(path.clone());
        Self(path)
    }
}

impl Drop for CleanupEntry {
    fn drop(&mut self) {
        lock(&OWN_FILES).retain(|path| *path != self.0);
    }
}

/// Removes the files that this process is writing, for a process that is about to end without
/// unwinding. It neither allocates nor blocks, so a signal handler may call it.
pub fn remove_own_partial_files() {
    let Some(paths) = (0..LOCK_TRIES).find_map(|_| OWN_FILES.try_lock().ok()) else { return };
    for path in paths.iter() {
        // A file that cannot be removed does no harm.
        let _ = rustix::fs::unlink(path.as_c_str());
    }
}

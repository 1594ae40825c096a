//! Finds the bytes behind the path that the user gave.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use crate::perf::{MappedFile, PerfFile, open_regular};
use crate::spill::SpillFile;
use crate::{Error, Result};

const STDIN: &str = "-";
pub const DEFAULT_NAME: &str = "perf.data";
/// The two entries of a folder from `perf record --kcore`.
pub const DATA: &str = "data";
pub const KCORE_DIR: &str = "kcore_dir";

/// What messages call the input.
pub(crate) fn name(path: &Path) -> String {
    if path == STDIN { "standard input".into() } else { path.display().to_string() }
}

/// The file that holds the capture which the user calls `path`.
pub fn file_of(path: &Path) -> PathBuf {
    match path {
        _ if path == STDIN => "/dev/stdin".into(),
        _ if path.is_dir() => path.join(DATA),
        _ => path.into(),
    }
}

pub(crate) fn is_perf_data(path: &Path) -> bool {
    let has_magic = |path: &Path| {
        open_regular(path).and_then(read_magic).is_ok_and(|start| PerfFile::has_magic(&start))
    };
    path == STDIN
        || fs::metadata(path).is_ok_and(|metadata| metadata.file_type().is_fifo())
        || has_magic(path)
        || has_magic(&path.join(DATA))
}

pub(crate) fn map_perf_data(path: &Path) -> Result<MappedFile> {
    let unreadable = || Error::io(format!("cannot read {}", name(path)));
    let refuse = |reason| Err(Error::Input(format!("{} {reason}", name(path))));
    if path == STDIN {
        return spool(io::stdin().lock(), unreadable());
    }
    if path == DEFAULT_NAME && path.try_exists().is_ok_and(|exists| !exists) {
        return refuse("is not in this folder; name a capture with -i, or a pipe with `-i -`");
    }
    let kind = fs::metadata(path).map_err(unreadable())?.file_type();
    if kind.is_fifo() {
        spool(File::open(path).map_err(unreadable())?, unreadable())
    } else if !kind.is_dir() {
        map_file(path)
    } else if path.join(DATA).is_file() {
        map_file(&path.join(DATA))
    } else if path.join(DEFAULT_NAME).is_file() {
        refuse("is a folder; add /perf.data to read the capture in it")
    } else {
        refuse(
            "is a folder with no `data` file, and no plugin imports it; name one capture with -i, or decode many with `hwtrace batch`",
        )
    }
}

pub(crate) fn map_file(path: &Path) -> Result<MappedFile> {
    MappedFile::open(path).map_err(Error::io(format_args!("cannot read {}", path.display())))
}

/// The folder of a capture, where `path` is that folder or the `data` file in it.
pub fn folder_of(path: &Path) -> Option<&Path> {
    let is_data = path.ends_with(DATA) && path.is_file();
    if is_data { path.parent() } else { Some(path).filter(|path| *path != STDIN) }
}

/// The copy of the kernel in a `--kcore` folder.
pub(crate) fn kcore_dir(path: &Path) -> Option<PathBuf> {
    Some(folder_of(path)?.join(KCORE_DIR)).filter(|kcore_dir| kcore_dir.is_dir())
}

fn read_magic(input: impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::with_capacity(8);
    input.take(8).read_to_end(&mut start)?;
    Ok(start)
}

/// Copies a pipe to disk, because the maps that a trace needs can come after it.
fn spool(mut pipe: impl Read, unreadable: impl FnOnce(io::Error) -> Error) -> Result<MappedFile> {
    let start = read_magic(&mut pipe).map_err(unreadable)?;
    // Input that is not a perf.data will be refused, so it is not copied: it might never end.
    let limit = if PerfFile::has_magic(&start) { u64::MAX } else { 0 };
    let mut spill = SpillFile::default();
    spill.append(start.as_slice())?;
    spill.append(pipe.take(limit))?;
    spill.map()
}

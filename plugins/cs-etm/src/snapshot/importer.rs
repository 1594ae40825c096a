//! Hands a snapshot's buffers and memory to the host, and finds the snapshot again for the decoder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hwtrace_plugin_api::{
    ElfImporter, ElfLoader, FileRange, Import, ImportRequest, Importer, NO_ID, Result, Slice,
};

use super::Snapshot;
use super::ini::SnapshotResult;

const INDEX_FILE: &str = "snapshot.ini";
/// The prefix of an imported trace's `info`. The path of the index file follows it.
const INFO_MAGIC: &[u8] = b"snapshot\0";

impl Snapshot {
    /// The snapshot that a trace's `info` stands for; `None` if the trace is from perf.
    pub fn of_info(info: &[u8]) -> Option<SnapshotResult<Self>> {
        Some(Self::read(OsStr::from_bytes(info.strip_prefix(INFO_MAGIC)?).into()))
    }
}

/// Users name the folder, or the index file in it.
fn index_of(path: &Path) -> PathBuf {
    if path.is_dir() { path.join(INDEX_FILE) } else { path.to_owned() }
}

impl Importer for Snapshot {
    const FORMAT: &'static str = "snapshot";

    fn recognises(path: &Path) -> bool {
        let index = index_of(path);
        index.ends_with(INDEX_FILE) && index.is_file()
    }

    fn import(path: &Path, import: &mut Import<'_>) -> Result<()> {
        import_folder(path, import, None)
    }
}

impl ElfImporter for Snapshot {
    const FORMAT: &'static str = <Self as Importer>::FORMAT;

    fn recognises(request: &ImportRequest<'_>) -> bool {
        <Self as Importer>::recognises(request.path())
    }

    fn import(
        request: &ImportRequest<'_>,
        import: &mut Import<'_>,
        loader: &mut ElfLoader<'_>,
    ) -> Result<()> {
        import_folder(request.path(), import, Some(loader))
    }
}

/// A host before API 1.1 has no `loader`.
fn import_folder(
    path: &Path,
    import: &mut Import<'_>,
    mut loader: Option<&mut ElfLoader<'_>>,
) -> Result<()> {
    let index = index_of(path);
    import.info(Slice::new(&[INFO_MAGIC, index.as_os_str().as_bytes()].concat()));
    let snapshot = Snapshot::read(index)?;
    for buffer in &snapshot.buffers {
        import.queue(&FileRange::whole(&buffer.path), NO_ID);
    }
    for memory in &snapshot.memories {
        memory.import(import, loader.as_deref_mut());
    }
    Ok(())
}

//! A tar file with a capture in it, read in place.
//!
//! Nothing is unpacked, so no name in it can reach the file system. Its files go by the paths that
//! they would have if the tar file were the capture's folder, such as `run.tar/kcore_dir/kcore`.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{Hash, Hasher};
use std::io::{self, Cursor, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::perf::{MappedFile, PerfFile};

const MAGIC_AT: Range<usize> = 257..262;
/// How many bytes show whether a file is a tar file.
pub(crate) const MAGIC_END: usize = MAGIC_AT.end;

#[derive(Debug)]
pub struct Archive {
    /// As the user gave it.
    pub path: PathBuf,
    file: File,
    /// Where each file's bytes are.
    members: BTreeMap<PathBuf, Range<u64>>,
    capture: Range<u64>,
    /// Why the list of files ends early, if it does.
    pub(crate) damage: Option<String>,
}

impl Archive {
    pub(crate) fn has_magic(start: &[u8]) -> bool {
        start.get(MAGIC_AT) == Some(b"ustar")
    }

    /// `path` is what the user calls `file`. The error continues a sentence that starts with that.
    pub(crate) fn new(path: &Path, file: File, bytes: &[u8]) -> Result<Self, String> {
        let mut members = Vec::new();
        let damage = match list(bytes, &mut members) {
            Err(cause) if cause.kind() == ErrorKind::Unsupported => {
                return Err(format!("is a tar file in which {cause}; unpack it"));
            }
            listed => listed.err().map(|cause| cause.to_string()),
        };
        let is_capture = |(_, place): &&(PathBuf, Range<u64>)| {
            PerfFile::has_magic(&bytes[place.start as usize..place.end as usize])
        };
        let (name, capture) = match Vec::from_iter(members.iter().filter(is_capture))[..] {
            [only] => only.clone(),
            [] => {
                let advice = damage.map_or_else(
                    || "; unpack it if it holds another kind of capture, such as a snapshot".into(),
                    |damage| format!(", and is damaged: {damage}"),
                );
                return Err(format!("is a tar file with no perf.data in it{advice}"));
            }
            ref several => {
                let count = several.len();
                return Err(format!(
                    "is a tar file of {count} captures; unpack it, and give -i one"
                ));
            }
        };
        let folder = name.parent().unwrap_or(&name);
        let placed =
            |(name, place): (PathBuf, _)| Some((path.join(name.strip_prefix(folder).ok()?), place));
        let members = members.into_iter().filter_map(placed).collect();
        Ok(Self { path: path.into(), file, members, capture, damage })
    }

    pub(crate) fn map_capture(&self) -> io::Result<MappedFile> {
        MappedFile::part(&self.file, self.capture.clone())
    }

    /// `None` if it has no such file.
    pub fn map(&self, path: &Path) -> Option<io::Result<MappedFile>> {
        Some(MappedFile::part(&self.file, self.members.get(path)?.clone()))
    }

    /// Whether it has a file or a folder at `path`.
    pub fn has(&self, path: &Path) -> bool {
        self.files_at(path).next().is_some()
    }

    /// The file at `path`, or all those under it.
    pub fn files_at(&self, path: &Path) -> impl Iterator<Item = &PathBuf> {
        let from_there = self.members.range(path.to_owned()..).map(|(file, _)| file);
        from_there.take_while(move |file| file.starts_with(path))
    }
}

/// Adds each regular file to `members`, up to any damage. Of one that is cut short, it adds what
/// there is.
fn list(bytes: &[u8], members: &mut Vec<(PathBuf, Range<u64>)>) -> io::Result<()> {
    for entry in tar::Archive::new(Cursor::new(bytes)).entries_with_seek()? {
        let (mut entry, len) = (entry?, bytes.len() as u64);
        let (start, name) = (entry.raw_file_position().min(len), entry.path()?.into_owned());
        // A sparse file is stored without its holes, so it cannot be mapped.
        let mut keys = entry.pax_extensions()?.into_iter().flatten().flatten();
        let has_sparse_keys = keys.any(|it| it.key_bytes().starts_with(b"GNU.sparse."));
        if has_sparse_keys || entry.header().entry_type().is_gnu_sparse() {
            return Err(io::Error::new(ErrorKind::Unsupported, "a file is sparse"));
        }
        let end = start.saturating_add(entry.size());
        if entry.header().entry_type().is_file() {
            members.push((name.clone(), start..end.min(len)));
        }
        if end > len {
            return Err(io::Error::other(format!("it ends inside {}", name.display())));
        }
    }
    Ok(())
}

/// Two archives are equal only if they are one, since a file can change between two readings.
impl PartialEq for Archive {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Archive {}

impl Hash for Archive {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

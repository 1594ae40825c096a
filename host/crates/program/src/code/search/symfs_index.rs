//! Every ELF file under `--symfs`, by build ID.

use std::cmp::Reverse;
use std::io::Read;
use std::path::{Path, PathBuf};

use hwtrace_capture::BuildId;
use rustc_hash::FxHashMap;
use walkdir::WalkDir;

use super::apk;
use super::paths::CodePaths;
use crate::code::elf::object_file::build_id_of;

#[derive(Default)]
pub(crate) struct SymfsIndex {
    /// The largest file of a build comes first, since it is the least stripped.
    files: FxHashMap<BuildId, Vec<(Reverse<usize>, PathBuf)>>,
    /// A new file would change one of these.
    pub folders: Vec<PathBuf>,
}

impl SymfsIndex {
    /// Reads the start of every file. In a copy of another machine's root, links to folders and
    /// mounts such as `/proc` lead out of the copy, so neither is entered.
    pub fn new(symfs: &Path, paths: &CodePaths) -> Self {
        let mut index = Self::default();
        for entry in WalkDir::new(symfs).same_file_system(true).into_iter().flatten() {
            match entry.file_type().is_dir() {
                true => index.folders.push(entry.into_path()),
                false => _ = index.add_file(entry.path(), paths),
            }
        }
        for member in paths.archive.iter().flat_map(|archive| archive.files_at(symfs)) {
            _ = index.add_file(member, paths);
        }
        index.files.values_mut().for_each(|files| files.sort());
        index
    }

    pub fn files(&self, id: BuildId) -> impl Iterator<Item = PathBuf> {
        self.files.get(&id).into_iter().flatten().map(|(_, path)| path.clone())
    }

    fn add_file(&mut self, path: &Path, paths: &CodePaths) -> std::io::Result<()> {
        let mut magic = [0; 4];
        paths.open(path)?.read_exact(&mut magic)?;
        if magic == object::elf::ELFMAG {
            self.add(path.into(), &paths.map(path)?);
        } else if apk::is_apk(path) {
            let apk = paths.map(path)?;
            for library in apk::libraries(&apk)? {
                self.add(library.path_in(path), &library.read(&apk)?);
            }
        }
        Ok(())
    }

    fn add(&mut self, path: PathBuf, elf: &[u8]) {
        if let Some(id) = build_id_of(elf) {
            self.files.entry(id).or_default().push((Reverse(elf.len()), path));
        }
    }
}

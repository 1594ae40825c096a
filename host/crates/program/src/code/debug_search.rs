//! Finds the separate files that hold a binary's symbols and DWARF.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hwtrace_capture::BuildId;
use object::Object;

use super::paths::{DEBUG_ROOT, beneath, installed_debug_file};
use super::{BinarySpec, ObjectFile};

impl BinarySpec {
    /// The file with the symbols that `image` was stripped of, by build ID or `.gnu_debuglink`.
    pub(super) fn find_debug_file(&self, image: &ObjectFile) -> Option<ObjectFile> {
        let (candidates, link) = (self.debug_file_places(image), image.debug_link());
        // A file of the same build and size is only another copy of the image.
        let fits = |debug: &ObjectFile| match image.build_id() {
            Some(id) => debug.build_id() == Some(id) && debug.bytes().len() != image.bytes().len(),
            None => link.is_some_and(|(_, crc)| crc == crc32fast::hash(debug.bytes())),
        };
        candidates.iter().filter_map(|path| ObjectFile::open_elf(path).ok()).find(fits)
    }

    pub(super) fn debug_file_places(&self, image: &ObjectFile) -> Vec<PathBuf> {
        let debug_root = Path::new(DEBUG_ROOT);
        let places = |recorded: PathBuf| self.paths.places(&recorded, true);
        let mut candidates = Vec::new();
        if let Some(id) = image.build_id() {
            candidates.extend(self.paths.cache_entries(id).map(|entry| entry.join("debug")));
            candidates.extend(places(installed_debug_file(id)));
            candidates
                .extend(places(beneath(debug_root, self.file()).with_added_extension("debug")));
            candidates.extend(places(beneath(debug_root, self.file())));
        }
        if let Some((name, _)) = image.debug_link() {
            let beside =
                |file: &Path| [file.with_file_name(name), file.with_file_name(".debug").join(name)];
            candidates.extend(beside(image.path()));
            candidates.extend(beside(self.file()).into_iter().flat_map(places));
            candidates.extend(places(beneath(debug_root, self.file()).with_file_name(name)));
        }
        candidates
    }

    /// The file that the `.gnu_debugaltlink` of `source` names.
    pub(super) fn find_supplement(&self, source: &ObjectFile) -> Option<ObjectFile> {
        let (id, candidates) = self.supplement_places(source)?;
        let mut images = candidates.iter().filter_map(|path| ObjectFile::open_elf(path).ok());
        images.find(|image| image.build_id() == Some(id))
    }

    /// That file's build ID, and where it may be.
    pub(super) fn supplement_places(&self, source: &ObjectFile) -> Option<(BuildId, Vec<PathBuf>)> {
        let (name, id) = source.elf()?.gnu_debugaltlink().ok()??;
        let (name, id) = (Path::new(OsStr::from_bytes(name)), BuildId::new(id)?);
        let installed = installed_debug_file(id);
        let mut candidates = [name, &installed].map(|path| self.paths.places(path, true)).concat();
        candidates.push(source.path().with_file_name(name));
        Some((id, candidates))
    }
}

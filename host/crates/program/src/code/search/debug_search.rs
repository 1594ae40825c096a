//! Finds the separate files that hold a binary's symbols and DWARF.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hwtrace_capture::BuildId;
use object::Object;

use super::debuginfod::Artifact;
use super::paths::{DEBUG_ROOT, beneath, installed_debug_file};
use crate::code::{BinarySpec, ObjectFile};

impl BinarySpec {
    /// The file with the symbols that `image` was stripped of, by build ID or `.gnu_debuglink`.
    pub(crate) fn find_debug_file(&self, image: &ObjectFile) -> Option<ObjectFile> {
        let (candidates, link) = (self.debug_file_places(image), image.debug_link());
        // A file of the same build and size is only another copy of the image.
        let fits = |debug: &ObjectFile| match image.build_id() {
            Some(id) => debug.build_id() == Some(id) && debug.bytes().len() != image.bytes().len(),
            None => link.is_some_and(|(_, crc)| crc == crc32fast::hash(debug.bytes())),
        };
        // Most libraries have no debug file at all. So that is no reason to walk `--symfs`, unless
        // its files are known to lie elsewhere than on the traced machine.
        let is_worth_a_walk = |_: &BuildId| {
            self.paths.has_binary_cache() || !self.candidates().iter().any(|it| it == image.path())
        };
        let id = image.build_id();
        let walked =
            id.into_iter().filter(is_worth_a_walk).flat_map(|id| self.paths.anywhere_in_symfs(id));
        let downloaded = id.into_iter().filter_map(|id| self.download_debug_file(id));
        let candidates = candidates.into_iter().chain(walked).chain(downloaded);
        candidates.filter_map(|path| self.paths.open_elf(&path).ok()).find(fits)
    }

    fn download_debug_file(&self, id: BuildId) -> Option<PathBuf> {
        self.paths.download(id, Artifact::DebugInfo, &self.path)
    }

    pub(crate) fn debug_file_places(&self, image: &ObjectFile) -> Vec<PathBuf> {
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
    pub(crate) fn find_supplement(&self, source: &ObjectFile) -> Option<ObjectFile> {
        let (id, candidates) = self.supplement_places(source)?;
        let downloaded = std::iter::once_with(|| self.download_debug_file(id)).flatten();
        let candidates = candidates.into_iter().chain(downloaded);
        let mut images = candidates.filter_map(|path| self.paths.open_elf(&path).ok());
        images.find(|image| image.build_id() == Some(id))
    }

    /// The path that a package of its split DWARF would have on the traced machine.
    pub(crate) fn package_name(&self) -> PathBuf {
        self.file().with_added_extension("dwp")
    }

    /// Where that package may be. `found` are the binary and its debug file on this machine.
    pub(crate) fn package_places(&self, found: &[PathBuf]) -> Vec<PathBuf> {
        let recorded = [self.package_name(), beneath(DEBUG_ROOT.as_ref(), &self.package_name())];
        let beside = found.iter().map(|file| file.with_added_extension("dwp"));
        beside.chain(recorded.iter().flat_map(|path| self.paths.places(path, true))).collect()
    }

    /// Where a `.dwo` file may be that the compiler wrote to `recorded`, and that DWARF calls `name`.
    pub(crate) fn dwo_places(
        &self,
        recorded: &Path,
        name: &Path,
        found: &[PathBuf],
    ) -> Vec<PathBuf> {
        let names = [name, name.file_name().map_or(name, Path::new)];
        let beside = found.iter().flat_map(|file| names.map(|name| file.with_file_name(name)));
        self.paths.places(recorded, true).into_iter().chain(beside).chain([name.into()]).collect()
    }

    /// The build ID of the file that `find_supplement` looks for, and where it may be.
    pub(crate) fn supplement_places(&self, source: &ObjectFile) -> Option<(BuildId, Vec<PathBuf>)> {
        let (name, id) = source.elf()?.gnu_debugaltlink().ok()??;
        let (name, id) = (Path::new(OsStr::from_bytes(name)), BuildId::new(id)?);
        let installed = installed_debug_file(id);
        let mut candidates = [name, &installed].map(|path| self.paths.places(path, true)).concat();
        candidates.push(source.path().with_file_name(name));
        Some((id, candidates))
    }
}

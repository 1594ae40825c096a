//! The files that `hwtrace archive` packs, in a layout in which the search finds them on any
//! machine.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use hwtrace_capture::text::grouped;
use hwtrace_capture::{Error, KCORE_DIR, Result, Sideband};
use object::Object;

use super::bytes::Bytes;
use super::paths::{
    self, BUILD_IDS, KALLSYMS, SYMFS, beneath, build_id_path, installed_debug_file,
};
use super::{
    BinaryRole, BinarySpec, CodePaths, Image, JitDump, ModuleList, ObjectFile, SymbolList, apk,
};

/// Files by their paths in the folder, all of which are relative and have no `..`.
#[derive(Default)]
pub struct Bundle(BTreeMap<PathBuf, ArchivedFile>);

struct ArchivedFile {
    /// What the archive's listing calls it.
    name: String,
    bytes: Bytes,
}

impl ArchivedFile {
    fn new(path: &Path, bytes: Bytes) -> Self {
        Self { name: path.display().to_string(), bytes }
    }

    fn debug(image: &ObjectFile) -> Self {
        Self::new(image.path(), image.bytes.clone())
    }
}

impl Bundle {
    /// The file that marks a folder as a bundle.
    pub const MANIFEST: &str = paths::MANIFEST;

    pub fn files(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        self.0.iter().map(|(path, file)| (path.as_path(), &*file.bytes))
    }

    /// A line for each file: what it is, its size, and its place in the folder.
    pub fn listing(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(place, ArchivedFile { name, bytes })| {
            format!("{name}, {} bytes, as {}", grouped(bytes.len() as u64), place.display())
        })
    }

    /// Adds what `perf record --kcore` saved.
    pub fn add_kcore_dir(&mut self, capture: &Sideband) -> Result<()> {
        let Some(kcore_dir) = &capture.kcore_dir else { return Ok(()) };
        let paths = CodePaths::default().with_files_of(capture);
        for name in ["kcore", "kallsyms", "modules"] {
            let path = kcore_dir.join(name);
            match paths.map(&path) {
                Ok(bytes) => {
                    _ = self
                        .0
                        .insert(Path::new(KCORE_DIR).join(name), ArchivedFile::new(&path, bytes))
                }
                Err(cause)
                    if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
                Err(cause) => {
                    return Err(Error::io(format!("cannot read {}", path.display()))(cause));
                }
            }
        }
        Ok(())
    }

    pub(crate) fn add_kallsyms(&mut self, list: &SymbolList) {
        self.add_list("the kernel's symbols".as_ref(), KALLSYMS.into(), list);
    }

    /// Adds the `/proc/modules` that goes with kallsyms. It has the addresses of modules that were
    /// loaded late.
    pub(crate) fn add_modules(&mut self, list: &ModuleList) {
        if !list.is_empty() {
            let file = || {
                ArchivedFile::new(
                    "the list of modules".as_ref(),
                    list.to_text().into_bytes().into(),
                )
            };
            self.0.entry("modules".into()).or_insert_with(file);
        }
    }

    pub(crate) fn add_jit_map(&mut self, recorded: &Path, list: &SymbolList) {
        self.add_list(recorded, in_symfs(recorded), list);
    }

    pub(crate) fn add_jitdump(&mut self, recorded: &Path, dump: &JitDump) {
        let file = || ArchivedFile::new(recorded, dump.bytes.clone());
        self.0.entry(in_symfs(recorded)).or_insert_with(file);
    }

    fn add_list(&mut self, name: &Path, place: PathBuf, list: &SymbolList) {
        if !self.0.contains_key(&place) {
            self.0.extend(
                list.symbol_lines().map(|lines| (place, ArchivedFile::new(name, lines.into()))),
            );
        }
    }

    /// Adds the `image` that was found for `wanted`, and the files with its debug information.
    pub(super) fn add_image(&mut self, wanted: &BinarySpec, image: &Image) {
        let cached = |id, name| Path::new(BUILD_IDS).join(build_id_path(id)).join(name);
        let place = match (wanted.build_ids().find(|&id| image.build_id() == Some(id)), wanted.role)
        {
            (Some(id), _) => cached(id, wanted.role.name_in_cache()),
            (None, BinaryRole::Kernel) => in_symfs("vmlinux".as_ref()),
            (None, _) => in_symfs(wanted.file()),
        };
        if self.0.contains_key(&place) {
            return;
        }
        // A map may give only an offset in an APK, and then it takes the APK to tell the library.
        let packaged = apk::split(wanted.file()).zip(apk::split(image.path()));
        match packaged.filter(|_| wanted.build_id.is_none()) {
            Some(((recorded, _), (found, _))) => {
                let package = |bytes| (in_symfs(recorded), ArchivedFile::new(recorded, bytes));
                self.0.extend(wanted.paths.map(found).map(package));
            }
            None => {
                _ = self
                    .0
                    .insert(place.clone(), ArchivedFile::new(&wanted.path, image.bytes.clone()))
            }
        }
        if let Some(debug) = image.debug_file() {
            let linked = || Some(place.with_file_name(".debug").join(image.debug_link()?.0));
            let place = image.build_id().map(|id| cached(id, "debug")).or_else(linked);
            self.0.extend(place.map(|place| (place, ArchivedFile::debug(debug))));
        }
        let sources = [&**image].into_iter().chain(image.debug_file());
        // Split DWARF always has this section, and reading DWARF to look for it would take long.
        let may_be_split = |file: &ObjectFile| {
            file.elf().is_some_and(|it| it.section_by_name(".debug_addr").is_some())
        };
        let info = sources.clone().any(may_be_split).then(|| image.debug_info()).flatten();
        for (recorded, bytes) in info.into_iter().flat_map(|info| info.open_split_files().used()) {
            self.0.insert(in_symfs(recorded), ArchivedFile::new(recorded, bytes.clone()));
        }
        for supplement in sources.filter_map(|source| wanted.find_supplement(source)) {
            let place = supplement.build_id().map(|id| in_symfs(&installed_debug_file(id)));
            self.0.extend(place.map(|place| (place, ArchivedFile::debug(&supplement))));
        }
    }
}

fn in_symfs(recorded: &Path) -> PathBuf {
    beneath(SYMFS.as_ref(), recorded)
}

//! The files that `hwtrace archive` packs, in a layout in which the search finds them on any
//! machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hwtrace_capture::text::grouped;
use hwtrace_capture::{Error, KCORE_DIR, Result, Sideband};
use object::Object;

use super::elf::bytes::{Bytes, is_absent};
use super::search::apk;
use super::search::paths::{
    self, BUILD_IDS, KALLSYMS, SYMFS, beneath, build_id_path, installed_debug_file,
};
use super::{
    BinaryRole, BinarySpec, CodePaths, Image, JitDump, ModuleList, ObjectFile, SymbolList,
};

/// Files by their paths in the folder, all of which are relative and have no `..`.
#[derive(Default)]
pub struct Bundle(BTreeMap<PathBuf, ArchivedFile>);

struct ArchivedFile {
    /// What the archive's listing calls it.
    name: String,
    bytes: Bytes,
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
                Ok(bytes) => self.add(Path::new(KCORE_DIR).join(name), &path, bytes),
                Err(cause) if is_absent(&cause) => {}
                Err(cause) => return Err(Error::reading(&path)(cause)),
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
        if !list.is_empty() && !self.0.contains_key(Path::new("modules")) {
            self.add(
                "modules".into(),
                "the list of modules".as_ref(),
                list.to_text().into_bytes().into(),
            );
        }
    }

    pub(crate) fn add_jit_map(&mut self, recorded: &Path, list: &SymbolList) {
        self.add_list(recorded, in_symfs(recorded), list);
    }

    pub(crate) fn add_jitdump(&mut self, recorded: &Path, dump: &JitDump) {
        self.add(in_symfs(recorded), recorded, dump.bytes.clone());
    }

    fn add_list(&mut self, name: &Path, place: PathBuf, list: &SymbolList) {
        if !self.0.contains_key(&place)
            && let Some(lines) = list.symbol_lines()
        {
            self.add(place, name, lines.into());
        }
    }

    /// The first file that is put in a `place` stays there.
    fn add(&mut self, place: PathBuf, name: &Path, bytes: Bytes) {
        self.0
            .entry(place)
            .or_insert_with(|| ArchivedFile { name: name.display().to_string(), bytes });
    }

    /// Adds the `image` that was found for `spec`, and the files with its debug information.
    pub(super) fn add_image(&mut self, spec: &BinarySpec, image: &Image) {
        let cached = |id, name| Path::new(BUILD_IDS).join(build_id_path(id)).join(name);
        let place = match (spec.build_ids().find(|&id| image.build_id() == Some(id)), spec.role) {
            (Some(id), _) => cached(id, spec.role.name_in_cache()),
            (None, BinaryRole::Kernel) => in_symfs("vmlinux".as_ref()),
            (None, _) => in_symfs(spec.file()),
        };
        if self.0.contains_key(&place) {
            return;
        }
        // A map may give only an offset in an APK, and then it takes the APK to tell the library.
        let packaged = apk::split(spec.file()).zip(apk::split(image.path()));
        match packaged.filter(|_| spec.build_id.is_none()) {
            Some(((recorded, _), (found, _))) => {
                if let Ok(package) = spec.paths.map(found) {
                    self.add(in_symfs(recorded), recorded, package);
                }
            }
            None => self.add(place.clone(), &spec.path, image.bytes.clone()),
        }
        if let Some(debug) = image.debug_file() {
            let linked = || Some(place.with_file_name(".debug").join(image.debug_link()?.0));
            if let Some(place) = image.build_id().map(|id| cached(id, "debug")).or_else(linked) {
                self.add(place, debug.path(), debug.bytes.clone());
            }
        }
        let sources = [&**image].into_iter().chain(image.debug_file());
        // Split DWARF always has this section, and reading DWARF to look for it would take long.
        let may_be_split = |file: &ObjectFile| {
            file.elf().is_some_and(|it| it.section_by_name(".debug_addr").is_some())
        };
        let info = sources.clone().any(may_be_split).then(|| image.debug_info()).flatten();
        for (recorded, bytes) in info.into_iter().flat_map(|info| info.open_split_files().used()) {
            self.add(in_symfs(recorded), recorded, bytes.clone());
        }
        for supplement in sources.filter_map(|source| spec.find_supplement(source)) {
            if let Some(id) = supplement.build_id() {
                self.add(
                    in_symfs(&installed_debug_file(id)),
                    supplement.path(),
                    supplement.bytes.clone(),
                );
            }
        }
    }
}

fn in_symfs(recorded: &Path) -> PathBuf {
    beneath(SYMFS.as_ref(), recorded)
}

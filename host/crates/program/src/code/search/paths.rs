//! The folders in which the traced machine's files are looked for on this one.

use std::io::{self, Cursor, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use hwtrace_capture::perf::open_regular;
use hwtrace_capture::{Archive, BuildId, Error, Result, Sideband, folder_of};

use super::apk;
use crate::code::ObjectFile;
use crate::code::elf::bytes::Bytes;

/// The file that marks a folder as one that `hwtrace archive` made.
pub(crate) const MANIFEST: &str = "hwtrace-archive.txt";
/// In an archive, the build-ID cache. Files with an ID go there, since one path can hold several
/// builds in turn.
pub(crate) const BUILD_IDS: &str = "buildid";
/// In an archive, the copy of the traced machine's root, for files without a build ID.
pub(crate) const SYMFS: &str = "symfs";
pub(crate) const KALLSYMS: &str = "kallsyms";
/// The folder in which simpleperf's scripts collect a device's binaries, and a file that marks it.
const BINARY_CACHE: &str = "binary_cache";
const BUILD_ID_LIST: &str = "build_id_list";
/// Where distributions install debug files.
pub(crate) const DEBUG_ROOT: &str = "/usr/lib/debug";

/// Where the user says that code and symbols are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CodePaths {
    pub symfs: Option<PathBuf>,
    /// `None` stands for perf's `~/.debug`.
    pub buildid_dir: Option<PathBuf>,
    pub vmlinux: Option<PathBuf>,
    pub kallsyms: Option<PathBuf>,
    /// What `hwtrace archive` packed with the capture: a folder, or the path of `archive`.
    pub bundle: Option<PathBuf>,
    /// The tar file that the capture is in.
    pub archive: Option<Arc<Archive>>,
}

impl CodePaths {
    /// Refuses a mistyped path, which would otherwise only show as missing code or symbols.
    pub fn check(&self) -> Result<()> {
        let options =
            [("--symfs", &self.symfs), ("-k", &self.vmlinux), ("--kallsyms", &self.kallsyms)];
        for (option, path) in options {
            if let Some(path) = path {
                path.metadata()
                    .map_err(Error::io(format!("cannot read {option} {}", path.display())))?;
            }
        }
        Ok(())
    }

    /// If `capture` is in an unpacked archive, makes the archive's files the first to be searched.
    #[must_use]
    pub fn with_bundle_of(self, capture: &Path) -> Self {
        let bundle = folder_of(capture).filter(|folder| folder.join(MANIFEST).is_file());
        Self { bundle, ..self }
    }

    /// Adds the tar file that a capture is in, and any `binary_cache` beside it.
    pub(crate) fn with_files_of(&self, capture: &Sideband) -> Self {
        let paths = Self { archive: capture.archive.clone(), ..self.clone() };
        let cache = || capture.beside(BINARY_CACHE.as_ref()).find(|it| paths.is_binary_cache(it));
        let symfs = self.symfs.clone().or_else(cache);
        let ours = capture.archive.as_ref().filter(|it| it.has(&it.path.join(MANIFEST)));
        let bundle = ours.map(|archive| archive.path.clone()).or_else(|| self.bundle.clone());
        Self { symfs, bundle, ..paths }
    }

    /// Where a file that arrived would change what [`with_files_of`](Self::with_files_of) or
    /// [`given_kallsyms`](Self::given_kallsyms) gives.
    pub(crate) fn binary_cache_places(&self, capture: &Sideband) -> Vec<PathBuf> {
        let cache =
            self.symfs.clone().or_else(|| Some(capture.folder.as_ref()?.join(BINARY_CACHE)));
        cache.iter().flat_map(|cache| [BUILD_ID_LIST, KALLSYMS].map(|it| cache.join(it))).collect()
    }

    pub(crate) fn has_binary_cache(&self) -> bool {
        self.symfs.as_ref().is_some_and(|symfs| self.is_binary_cache(symfs))
    }

    fn is_binary_cache(&self, folder: &Path) -> bool {
        self.has_file(&folder.join(BUILD_ID_LIST))
    }

    fn has_file(&self, path: &Path) -> bool {
        path.is_file() || self.archive.as_ref().is_some_and(|archive| archive.has(path))
    }

    /// The bytes of a file, which may be inside the capture's archive or inside an APK.
    pub(crate) fn map(&self, path: &Path) -> io::Result<Bytes> {
        let whole = |path| match self.archive.as_ref().and_then(|archive| archive.map(path)) {
            Some(member) => Ok(member?.into()),
            None => Bytes::map(path),
        };
        whole(path).or_else(|error| match apk::split(path) {
            Some((package, entry)) => apk::read(&whole(package)?, entry),
            None => Err(error),
        })
    }

    pub(crate) fn open_elf(&self, path: &Path) -> io::Result<ObjectFile> {
        ObjectFile::parse(path, self.map(path)?, false)
    }

    /// A text file, which may be inside the capture's archive.
    pub(crate) fn open(&self, path: &Path) -> io::Result<Box<dyn Read>> {
        Ok(match self.archive.as_ref().and_then(|archive| archive.map(path)) {
            Some(member) => Box::new(Cursor::new(member?)),
            None => Box::new(open_regular(path)?),
        })
    }

    pub(crate) fn read(&self, path: &Path) -> io::Result<Bytes> {
        Bytes::read_text(self.open(path)?)
    }

    /// The libraries in the traced machine's APK `recorded`, if that is found.
    pub(crate) fn libraries_in(&self, recorded: &Path) -> Vec<apk::ApkEntry> {
        let list = |path: &PathBuf| apk::libraries(&self.map(path).ok()?).ok();
        self.places(recorded, false).iter().find_map(list).unwrap_or_default()
    }

    pub(crate) fn bundled(&self, name: &str) -> Option<PathBuf> {
        Some(self.bundle.as_ref()?.join(name))
    }

    /// The kallsyms from `--kallsyms`, and then those in the archive and the `binary_cache`.
    pub(crate) fn given_kallsyms(&self) -> impl Iterator<Item = PathBuf> {
        let cache = self.symfs.iter().filter(|_| self.has_binary_cache());
        let saved = self.bundle.iter().chain(cache).map(|folder| folder.join(KALLSYMS));
        self.kallsyms.clone().into_iter().chain(saved.filter(|path| self.has_file(path)))
    }

    /// The build-ID caches' entries for `id`: a folder, or in old caches the binary itself.
    pub(crate) fn cache_entries(&self, id: BuildId) -> impl Iterator<Item = PathBuf> {
        let cache = self.buildid_dir.clone().or_else(|| Some(std::env::home_dir()?.join(".debug")));
        let caches = self.bundled(BUILD_IDS).into_iter().chain(cache);
        caches.map(move |cache| cache.join(build_id_path(id)))
    }

    /// Where to look for the traced machine's file `recorded`. With a symfs or an archive, the same
    /// path on this machine is probably another system's file, so it is tried only if the caller
    /// `will_check` it by build ID or checksum.
    pub(crate) fn places(&self, recorded: &Path, will_check: bool) -> Vec<PathBuf> {
        let mut places = Vec::from_iter(self.bundled(SYMFS).map(|root| beneath(&root, recorded)));
        if let Some(symfs) = &self.symfs {
            places.push(beneath(symfs, recorded));
            places.extend(recorded.file_name().map(|name| symfs.join(name)));
            let in_apk =
                |(apk, entry): (&Path, _)| Some(apk::join(&symfs.join(apk.file_name()?), entry));
            places.extend(apk::split(recorded).and_then(in_apk));
        }
        if recorded.is_absolute() && (will_check || places.is_empty()) {
            places.push(recorded.into());
        }
        places
    }

    /// Where to look for a file that a JIT wrote as `recorded`. Users also copy it with the capture.
    pub(crate) fn places_of_log(&self, recorded: &Path, capture: &Sideband) -> Vec<PathBuf> {
        let beside = recorded.file_name().into_iter().flat_map(|it| capture.beside(it.as_ref()));
        self.places(recorded, false).into_iter().chain(beside).collect()
    }
}

/// `path` with `root` as its root folder, which `..` cannot leave.
pub(crate) fn beneath(root: &Path, path: &Path) -> PathBuf {
    let mut inside = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => inside.push(name),
            Component::ParentDir => _ = inside.pop(),
            _ => {}
        }
    }
    root.join(inside)
}

pub(crate) fn build_id_path(id: BuildId) -> String {
    let hex = id.to_string();
    format!(".build-id/{}/{}", &hex[..2], &hex[2..])
}

pub(crate) fn installed_debug_file(id: BuildId) -> PathBuf {
    Path::new(DEBUG_ROOT).join(build_id_path(id) + ".debug")
}

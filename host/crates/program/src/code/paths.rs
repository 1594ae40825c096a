//! The folders in which the traced machine's files are looked for on this one.

use std::path::{Component, Path, PathBuf};

use hwtrace_capture::{BuildId, Error, Result, folder_of};

/// The file that marks a folder as an unpacked archive.
pub(super) const MANIFEST: &str = "hwtrace-archive.txt";
/// In an archive, the build-ID cache. Files with an ID go there, since one path can hold several
/// builds in turn.
pub(super) const BUILD_IDS: &str = "buildid";
/// In an archive, the copy of the traced machine's root, for files without a build ID.
pub(super) const SYMFS: &str = "symfs";
pub(super) const KALLSYMS: &str = "kallsyms";
/// Where distributions install debug files.
pub(super) const DEBUG_ROOT: &str = "/usr/lib/debug";

/// Where the user says that code and symbols are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CodePaths {
    pub symfs: Option<PathBuf>,
    /// `None` stands for perf's `~/.debug`.
    pub buildid_dir: Option<PathBuf>,
    pub vmlinux: Option<PathBuf>,
    pub kallsyms: Option<PathBuf>,
    /// The unpacked archive that the capture is in.
    pub bundle: Option<PathBuf>,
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
        Self { bundle: bundle.map(Path::to_owned), ..self }
    }

    pub(super) fn bundled(&self, name: &str) -> Option<PathBuf> {
        Some(self.bundle.as_ref()?.join(name))
    }

    /// The kallsyms from `--kallsyms`, or else from the archive.
    pub(crate) fn given_kallsyms(&self) -> Option<PathBuf> {
        self.kallsyms.clone().or_else(|| self.bundled(KALLSYMS).filter(|path| path.is_file()))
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
        }
        if recorded.is_absolute() && (will_check || places.is_empty()) {
            places.push(recorded.into());
        }
        places
    }
}

/// `path` with `root` as its root folder, which `..` cannot leave.
pub(super) fn beneath(root: &Path, path: &Path) -> PathBuf {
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

pub(super) fn build_id_path(id: BuildId) -> String {
    let hex = id.to_string();
    format!(".build-id/{}/{}", &hex[..2], &hex[2..])
}

pub(super) fn installed_debug_file(id: BuildId) -> PathBuf {
    Path::new(DEBUG_ROOT).join(build_id_path(id) + ".debug")
}

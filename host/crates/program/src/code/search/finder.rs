//! Finds files by build ID alone, for the binaries that are in none of the usual places.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use hwtrace_capture::BuildId;

use super::debuginfod::{Artifact, Debuginfod};
use super::symfs_index::SymfsIndex;
use crate::code::CodePaths;

/// Some [`CodePaths`], with the searches that are too slow to repeat for each binary. Get one from
/// [`BinaryCache::finder`](crate::code::BinaryCache::finder).
pub struct CodeFinder {
    paths: CodePaths,
    index: OnceLock<SymfsIndex>,
    debuginfod: Option<Arc<Debuginfod>>,
}

impl CodeFinder {
    pub(crate) fn new(paths: CodePaths, debuginfod: Option<Arc<Debuginfod>>) -> Self {
        Self { paths, index: OnceLock::new(), debuginfod }
    }

    /// The files of a build anywhere under `--symfs`. The first call walks all of that folder,
    /// unless it is this machine's root.
    pub(crate) fn anywhere_in_symfs(&self, id: BuildId) -> impl Iterator<Item = PathBuf> {
        let is_root = |folder: &&Path| folder.canonicalize().is_ok_and(|it| it.parent().is_none());
        let symfs = self.symfs.as_deref().filter(|symfs| !is_root(symfs));
        let index = || symfs.map(|symfs| SymfsIndex::new(symfs, self)).unwrap_or_default();
        self.index.get_or_init(index).files(id)
    }

    pub(crate) fn download(
        &self,
        id: BuildId,
        what: Artifact<'_>,
        owner: &Path,
    ) -> Option<PathBuf> {
        self.debuginfod.as_ref()?.fetch(id, what, owner)
    }

    /// The folders that have been walked so far.
    pub(crate) fn walked_folders(&self) -> &[PathBuf] {
        self.index.get().map_or(&[], |index| &index.folders)
    }
}

impl Deref for CodeFinder {
    type Target = CodePaths;

    fn deref(&self) -> &CodePaths {
        &self.paths
    }
}

impl PartialEq for CodeFinder {
    fn eq(&self, other: &Self) -> bool {
        self.paths == other.paths
    }
}

impl Eq for CodeFinder {}

impl Hash for CodeFinder {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.paths.hash(state);
    }
}

impl std::fmt::Debug for CodeFinder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.paths.fmt(f)
    }
}

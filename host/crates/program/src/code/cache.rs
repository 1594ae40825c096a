//! The cache of opened images.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;

use super::{
    BinaryRole, BinarySpec, Bundle, CodeFinder, CodePaths, Debuginfod, Image, Missing,
    MissingCause, ObjectFile,
};
use crate::isa::a64;
use crate::sync::lock;

/// Opens each binary once, however many processes and captures map it.
#[derive(Default)]
pub struct BinaryCache {
    binaries: Mutex<FxHashMap<BinarySpec, Arc<Binary>>>,
    finders: Mutex<FxHashMap<CodePaths, Arc<CodeFinder>>>,
    debuginfod: Option<Arc<Debuginfod>>,
}

impl BinaryCache {
    /// A cache that asks `debuginfod` for what it finds nowhere else.
    pub fn with_debuginfod(debuginfod: Debuginfod) -> Self {
        Self { debuginfod: Some(debuginfod.into()), ..Self::default() }
    }

    /// The cache for the binaries of a capture with these `paths`. One in an archive shares none
    /// with other captures, and keeping them would keep each decompressed archive on disk.
    pub(crate) fn for_paths(self: Arc<Self>, paths: &CodePaths) -> Arc<Self> {
        match paths.archive {
            Some(_) => Arc::new(Self { debuginfod: self.debuginfod.clone(), ..Self::default() }),
            None => self,
        }
    }

    /// The one `CodeFinder` for `paths`.
    pub fn finder(&self, paths: &CodePaths) -> Arc<CodeFinder> {
        let mut finders = lock(&self.finders);
        let new = || CodeFinder::new(paths.clone(), self.debuginfod.clone()).into();
        finders.entry(paths.clone()).or_insert_with(new).clone()
    }

    /// Opens the ELF file at `path` on this machine. `paths` serve to find its debug file.
    pub fn open(&self, path: &Path, paths: &CodePaths) -> Result<Arc<Image>, Missing> {
        self.binary(BinarySpec::new(BinaryRole::LocalElf, path, self.finder(paths))).found().clone()
    }

    /// The one `Binary` for `spec`. Its file is not searched for yet.
    pub fn binary(&self, spec: BinarySpec) -> Arc<Binary> {
        let mut binaries = lock(&self.binaries);
        let new = |spec: &BinarySpec| Binary { spec: spec.clone(), found: OnceLock::new() }.into();
        binaries.entry(spec).or_insert_with_key(new).clone()
    }
}

/// An image that is searched for on first use.
pub struct Binary {
    spec: BinarySpec,
    found: OnceLock<Result<Arc<Image>, Missing>>,
}

impl Binary {
    pub fn image(&self) -> Result<&Image, &Missing> {
        self.found().as_deref()
    }

    /// As [`image`](Self::image), for a use that needs link addresses, which kcore does not have.
    pub fn linked_image(&self) -> Result<&Image, Missing> {
        self.image().map_err(|missing| Missing { fix: self.spec.fix_for_file(), ..missing.clone() })
    }

    pub fn role(&self) -> BinaryRole {
        self.spec.role
    }

    pub(crate) fn add_to(&self, bundle: &mut Bundle) {
        if let Ok(image) = self.image() {
            bundle.add_image(&self.spec, image);
        }
    }

    /// Whether anything has asked for its file. It is false for anonymous memory, which has none.
    pub fn was_searched(&self) -> bool {
        self.found.get().is_some() && self.role() != BinaryRole::Anonymous
    }

    pub fn searched_places(&self) -> Vec<PathBuf> {
        let Some(found) = self.found.get() else { return Vec::new() };
        let for_debugging = found.iter().flat_map(|image| image.searched_places());
        self.spec.searched_places().into_iter().chain(for_debugging).collect()
    }

    /// A copy with no image, for a file that has turned out not to be the traced build.
    pub(crate) fn rejected(&self, reason: &str) -> Arc<Self> {
        self.changed(|image| Err(MissingCause::unusable(image.path(), reason)))
    }

    /// Whether it is a vdso taken from vmlinux, which lacks the patches that the kernel makes at
    /// boot.
    pub fn is_unbooted_vdso(&self) -> bool {
        self.role() == BinaryRole::Vdso && self.image().is_ok_and(|image| image.is_unbooted)
    }

    /// A copy with one instruction replaced, at an offset in its file.
    pub(crate) fn patched(&self, offset: u64, word: u32) -> Arc<Self> {
        self.changed(|image| {
            let (path, mut file) = (image.path(), image.bytes().to_vec());
            if let Some(old) = a64::word_mut(&mut file, offset) {
                *old = word.to_le_bytes();
            }
            ObjectFile::parse(path, file.into(), self.spec.has_erratum_843419())
                .map_err(|error| MissingCause::unusable(path, error))
        })
    }

    fn changed(
        &self,
        change: impl FnOnce(&Image) -> Result<ObjectFile, MissingCause>,
    ) -> Arc<Self> {
        let missing = |cause| Missing { cause, wanted: self.spec.build_id, fix: self.spec.fix() };
        let found = self.image().map_err(Missing::clone).and_then(|it| change(it).map_err(missing));
        let found = found.map(|file| self.image_of(file)).into();
        Arc::new(Self { spec: self.spec.clone(), found })
    }

    fn found(&self) -> &Result<Arc<Image>, Missing> {
        self.found.get_or_init(|| self.spec.find().map(|file| self.image_of(file)))
    }

    fn image_of(&self, file: ObjectFile) -> Arc<Image> {
        Arc::new(Image::new(file, self.spec.clone()))
    }
}

//! The cache of opened images.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

use super::{BinaryRole, BinarySpec, Bundle, CodePaths, Image, Missing, MissingCause};
use crate::isa::a64;

/// Opens each binary once, however many processes and captures map it.
#[derive(Default)]
pub struct Library {
    binaries: Mutex<FxHashMap<BinarySpec, Arc<Binary>>>,
}

impl Library {
    /// Opens the ELF file at `path` on this machine. `paths` serve to find its debug file.
    pub fn open(&self, path: &Path, paths: &CodePaths) -> Result<Arc<Image>, Missing> {
        let binary = self.binary(BinarySpec {
            role: BinaryRole::LocalElf,
            path: path.into(),
            build_id: None,
            architecture: None,
            kernel: None,
            recorded: None,
            paths: Arc::new(paths.clone()),
        });
        binary.found().clone()
    }

    /// Touches no file.
    pub fn binary(&self, wanted: BinarySpec) -> Arc<Binary> {
        let mut binaries = self.binaries.lock().unwrap_or_else(PoisonError::into_inner);
        let new =
            |wanted: &BinarySpec| Binary { wanted: wanted.clone(), found: OnceLock::new() }.into();
        binaries.entry(wanted).or_insert_with_key(new).clone()
    }
}

/// An image that is searched for on first use.
pub struct Binary {
    wanted: BinarySpec,
    found: OnceLock<Result<Arc<Image>, Missing>>,
}

impl Binary {
    pub fn image(&self) -> Result<&Image, &Missing> {
        self.found().as_deref()
    }

    pub fn role(&self) -> BinaryRole {
        self.wanted.role
    }

    pub fn add_to(&self, bundle: &mut Bundle) {
        if let Ok(image) = self.image() {
            bundle.add_image(&self.wanted, image);
        }
    }

    /// Whether anything has asked for its file. All memory that has none shares one `Binary`.
    pub fn was_searched(&self) -> bool {
        self.found.get().is_some() && self.role() != BinaryRole::Anonymous
    }

    pub fn searched_places(&self) -> Vec<PathBuf> {
        let Some(found) = self.found.get() else { return Vec::new() };
        let for_debugging = found.iter().flat_map(|image| image.searched_places());
        self.wanted.searched_places().into_iter().chain(for_debugging).collect()
    }

    /// The same binary with no image, since its file has turned out to be another build.
    pub fn rejected(&self, reason: &str) -> Arc<Self> {
        self.with(|image| {
            Err(MissingCause::Unusable { path: image.path().into(), reason: reason.into() })
        })
    }

    pub fn is_unbooted_vdso(&self) -> bool {
        self.role() == BinaryRole::Vdso && self.image().is_ok_and(|image| image.is_unbooted)
    }

    /// The same binary with one instruction replaced, at an offset in its file.
    pub fn patched(&self, offset: u64, word: u32) -> Arc<Self> {
        self.with(|image| {
            let (path, mut file) = (image.path(), image.bytes().to_vec());
            if let Some(old) = a64::word_mut(&mut file, offset) {
                *old = word.to_le_bytes();
            }
            Image::parse(path, file.into(), Some(&self.wanted)).map_err(|error| {
                MissingCause::Unusable { path: path.into(), reason: error.to_string() }
            })
        })
    }

    fn with(&self, change: impl FnOnce(&Image) -> Result<Image, MissingCause>) -> Arc<Self> {
        let missing =
            |cause| Missing { cause, wanted: self.wanted.build_id, fix: self.wanted.fix() };
        let found = self.image().map_err(Missing::clone).and_then(|it| change(it).map_err(missing));
        Arc::new(Self { wanted: self.wanted.clone(), found: found.map(Arc::new).into() })
    }

    fn found(&self) -> &Result<Arc<Image>, Missing> {
        self.found.get_or_init(|| self.wanted.find().map(Arc::new))
    }
}

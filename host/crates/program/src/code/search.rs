//! Where a binary of the traced machine may be on this one, and whether a file is the right one.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use hwtrace_capture::{BuildId, Error, Result, folder_of};
use object::{Architecture, Object, ObjectKind, ObjectSection};

use super::bundle::{BUILD_IDS, KALLSYMS, SYMFS};
use super::bytes::Bytes;
use super::{Bundle, Image, Missing, MissingCause, Recorded, TracedKernel, vdso};
use crate::isa::runs_on;

/// What a table of build IDs calls the vdso of 32-bit processes on a 64-bit kernel.
pub(crate) const COMPAT_VDSO: &str = "[vdso32]";
/// Where distributions install debug files.
const DEBUG_ROOT: &str = "/usr/lib/debug";
/// Where distributions, and a kernel's own build, leave its vmlinux.
const INSTALLED_KERNELS: [&str; 4] = [
    "/boot/vmlinux-RELEASE",
    "/usr/lib/debug/boot/vmlinux-RELEASE",
    "/usr/lib/debug/lib/modules/RELEASE/vmlinux",
    "/lib/modules/RELEASE/build/vmlinux",
];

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

    /// The same, after the code that is bundled with `capture` if that is an unpacked archive.
    #[must_use]
    pub fn with_bundle_of(self, capture: &Path) -> Self {
        let bundle = folder_of(capture).filter(|folder| folder.join(Bundle::MANIFEST).is_file());
        Self { bundle: bundle.map(Path::to_owned), ..self }
    }

    fn bundled(&self, name: &str) -> Option<PathBuf> {
        Some(self.bundle.as_ref()?.join(name))
    }

    /// The kernel's symbols that the user or the bundle gives.
    pub(crate) fn given_kallsyms(&self) -> Option<PathBuf> {
        self.kallsyms.clone().or_else(|| self.bundled(KALLSYMS).filter(|path| path.is_file()))
    }

    /// The build-ID caches' entries for `id`: a folder, or in old caches the binary itself.
    pub(crate) fn cache_entries(&self, id: BuildId) -> impl Iterator<Item = PathBuf> {
        let cache = self.buildid_dir.clone().or_else(|| Some(std::env::home_dir()?.join(".debug")));
        let caches = self.bundled(BUILD_IDS).into_iter().chain(cache);
        caches.map(move |cache| cache.join(build_id_path(id)))
    }

    /// The places of the traced machine's file `recorded`. With a symfs or a bundle, the same path
    /// on this machine is another system's file, so it counts only if a build ID will check it.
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

/// The file name and the checksum in an image's `.gnu_debuglink`.
pub(super) fn debug_link(image: &Image) -> Option<(&OsStr, u32)> {
    let (name, crc) = image.elf()?.gnu_debuglink().ok()??;
    Some((Path::new(OsStr::from_bytes(name)).file_name()?, crc))
}

/// What a binary is to the capture, which decides where to look for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BinaryRole {
    Program,
    Vdso,
    Kernel,
    Module,
    /// Memory with no file.
    Anonymous,
    /// An ELF file at a path on this machine.
    LocalElf,
    /// A raw memory image at a path on this machine.
    LocalRaw,
}

impl BinaryRole {
    /// What the binary is called in its entry of a build-ID cache.
    pub(super) fn name_in_cache(self) -> &'static str {
        if self == BinaryRole::Vdso { "vdso" } else { "elf" }
    }
}

/// A binary that a capture needs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BinarySpec {
    pub role: BinaryRole,
    /// As recorded.
    pub path: PathBuf,
    pub build_id: Option<BuildId>,
    pub architecture: Option<Architecture>,
    /// For the kernel and what comes with it: its modules and its vdsos.
    pub kernel: Option<Arc<TracedKernel>>,
    /// For a program or library with no build ID.
    pub recorded: Option<Recorded>,
    pub paths: Arc<CodePaths>,
}

impl BinarySpec {
    /// The first file that fits. If none does, the fault of the first that exists.
    pub(super) fn find(&self) -> Result<Image, Missing> {
        let mut cause = if self.role == BinaryRole::Anonymous {
            MissingCause::NoFile
        } else {
            MissingCause::NotFound
        };
        let files = self.candidates().into_iter().map(|path| self.open(path));
        let in_kernel = std::iter::once_with(|| self.vdso_from_kernel()).flatten();
        for found in files.chain(in_kernel) {
            match found {
                Ok(image) => return Ok(image),
                Err(fault) if cause == MissingCause::NotFound => cause = fault,
                Err(_) => {}
            }
        }
        Err(Missing { cause, wanted: self.build_id, fix: self.fix() })
    }

    pub(super) fn fix(&self) -> &'static str {
        match self.role {
            BinaryRole::Program if self.build_id.is_none() => "give the traced build with --symfs",
            BinaryRole::Program => "give the traced machine's copy with --symfs or --buildid-dir",
            BinaryRole::Vdso if self.is_compat_vdso() => "give the traced kernel with -k VMLINUX",
            BinaryRole::Vdso if self.build_id.is_some() => {
                "give the traced machine's build-ID cache with --buildid-dir, or its kernel with \
                 -k VMLINUX"
            }
            BinaryRole::Vdso => {
                "run `hwtrace archive` on the traced machine, or give its kernel with -k VMLINUX"
            }
            BinaryRole::Kernel => "give the traced kernel with -k VMLINUX, or record with --kcore",
            BinaryRole::Module if self.bare_module_name().is_some() => {
                "put its file, as NAME.ko, in the folder of --symfs"
            }
            BinaryRole::Module => "give the module's file with --symfs, or record with --kcore",
            BinaryRole::Anonymous => {
                "that is normal for a JIT, whose code only SPE can profile; for the kernel's own, record with --kcore"
            }
            BinaryRole::LocalElf | BinaryRole::LocalRaw => "check the path",
        }
    }

    /// The files whose arrival or change could alter what [`Self::find`] finds.
    pub(super) fn searched_places(&self) -> Vec<PathBuf> {
        let vmlinux = (self.role == BinaryRole::Vdso).then(|| self.vmlinux().candidates());
        [self.candidates(), vmlinux.unwrap_or_default()].concat()
    }

    fn candidates(&self) -> Vec<PathBuf> {
        let recorded = |path: &Path| self.paths.places(path, self.build_id.is_some());
        match self.role {
            BinaryRole::Anonymous => Vec::new(),
            BinaryRole::LocalElf | BinaryRole::LocalRaw => vec![self.path.clone()],
            BinaryRole::Vdso if self.is_compat_vdso() => {
                [self.cached(), recorded(&self.path), recorded("[vdso]".as_ref())].concat()
            }
            BinaryRole::Program | BinaryRole::Vdso => {
                [self.cached(), recorded(self.file())].concat()
            }
            BinaryRole::Module => {
                let files = self.module_files();
                self.cached().into_iter().chain(files.iter().flat_map(|it| recorded(it))).collect()
            }
            BinaryRole::Kernel if self.paths.vmlinux.is_some() => {
                Vec::from_iter(self.paths.vmlinux.clone())
            }
            BinaryRole::Kernel => {
                let symfs = self.paths.bundled(SYMFS).into_iter().chain(self.paths.symfs.clone());
                let usual =
                    symfs.flat_map(|symfs| [symfs.join("vmlinux"), symfs.join("boot/vmlinux")]);
                // A distribution's debug file for the kernel is a whole vmlinux.
                let by_id = self.build_id.map(installed_debug_file);
                let by_release = self.release().into_iter().flat_map(|release| {
                    INSTALLED_KERNELS.map(|path| path.replace("RELEASE", release).into())
                });
                let installed = by_id.into_iter().chain(by_release).flat_map(|it| recorded(&it));
                self.cached().into_iter().chain(usual).chain(installed).collect()
            }
        }
    }

    fn is_compat_vdso(&self) -> bool {
        self.role == BinaryRole::Vdso && self.path == *COMPAT_VDSO
    }

    /// The paths that a module may have on the traced machine.
    fn module_files(&self) -> Vec<PathBuf> {
        let mut files = vec![self.file().to_owned(), self.path.clone()];
        if let Some(name) = self.bare_module_name() {
            files.push(format!("{name}.ko").into());
            files.extend(self.installed_module(name));
        }
        files.dedup();
        // Where /lib is a link to /usr/lib, a copy of the root often has only the second.
        let in_lib = files.iter().filter(|file| file.starts_with("/lib"));
        files.extend(Vec::from_iter(in_lib.map(|file| beneath("/usr".as_ref(), file))));
        files
    }

    /// The name of a module for which the capture has no path.
    fn bare_module_name(&self) -> Option<&str> {
        self.path
            .to_str()
            .filter(|_| self.role == BinaryRole::Module)?
            .strip_prefix('[')?
            .strip_suffix(']')
    }

    /// The file that `modprobe` would load for `name`.
    fn installed_module(&self, name: &str) -> Option<PathBuf> {
        let folder = Path::new("/lib/modules").join(self.release()?);
        let lists = self.paths.places(&folder.join("modules.dep"), self.build_id.is_some());
        let list = lists.iter().find_map(|path| Bytes::read(path).ok())?;
        let mut files =
            str::from_utf8(&list).ok()?.lines().filter_map(|line| line.split(':').next());
        let is_named = |file: &&str| {
            let stem = file.rsplit('/').next().and_then(|file| file.split(".ko").next());
            stem.is_some_and(|stem| stem.replace('-', "_") == name)
        };
        Some(folder.join(files.find(is_named)?))
    }

    pub(super) fn has_erratum_843419(&self) -> bool {
        self.kernel.as_ref().is_some_and(|kernel| kernel.has_erratum_843419)
    }

    fn release(&self) -> Option<&str> {
        Some(&*self.kernel.as_ref()?.release).filter(|release| !release.is_empty())
    }

    fn vmlinux(&self) -> Self {
        let build_id = self.kernel.as_ref().and_then(|kernel| kernel.build_id);
        Self { role: BinaryRole::Kernel, build_id, ..self.clone() }
    }

    /// A kernel patches its vdso as it boots, so copies from its memory come before vmlinux's.
    fn vdso_from_kernel(&self) -> Option<Result<Image, MissingCause>> {
        let kernel = self.kernel.as_ref().filter(|_| self.role == BinaryRole::Vdso)?;
        let fitting = |(path, bytes): (PathBuf, Bytes)| self.accept(path, Ok(bytes)).ok();
        let inside = |kernel: Image| vdso::embedded_in(&kernel).find_map(fitting);
        let saved = || inside(Image::open_elf(kernel.kcore.as_ref()?).ok()?);
        let running = || fitting(kernel.is_running().then(vdso::running)??);
        let built = || {
            let mut vdso = inside(self.vmlinux().find().map_err(|missing| missing.cause)?);
            vdso.iter_mut().for_each(|vdso| vdso.is_unbooted = true);
            Ok(vdso)
        };
        saved().or_else(running).map(Ok).or_else(|| built().transpose())
    }

    /// The IDs that it may be cached under.
    pub(super) fn build_ids(&self) -> impl Iterator<Item = BuildId> {
        let listed = self.recorded.iter().flat_map(|recorded| &recorded.build_ids);
        self.build_id.into_iter().chain(listed.copied())
    }

    fn cached(&self) -> Vec<PathBuf> {
        let entries = self.build_ids().flat_map(|id| self.paths.cache_entries(id));
        let name = self.role.name_in_cache();
        entries.map(|entry| if entry.is_file() { entry } else { entry.join(name) }).collect()
    }

    /// The recorded path, without the mark of a file that was unlinked while it ran, and with a
    /// compressed module's uncompressed name.
    pub(super) fn file(&self) -> &Path {
        let path = self.path.as_os_str().as_bytes();
        let suffixes: &[&str] =
            if self.role == BinaryRole::Module { &[".xz", ".gz", ".zst"] } else { &[" (deleted)"] };
        let plain = suffixes.iter().find_map(|suffix| path.strip_suffix(suffix.as_bytes()));
        Path::new(OsStr::from_bytes(plain.unwrap_or(path)))
    }

    fn open(&self, path: PathBuf) -> Result<Image, MissingCause> {
        let bytes = Bytes::map(&path);
        self.accept(path, bytes)
    }

    /// The image in `bytes`, which were read from `path`, if it is the wanted one.
    fn accept(&self, path: PathBuf, bytes: io::Result<Bytes>) -> Result<Image, MissingCause> {
        let opened = bytes.and_then(|bytes| match self.role {
            BinaryRole::LocalRaw => Ok(Image::raw(&path, bytes)),
            BinaryRole::Module => Image::parse(&path, bytes.decompressed()?, Some(self)),
            _ => Image::parse(&path, bytes, Some(self)),
        });
        let image = match opened {
            Ok(image) => image,
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Err(MissingCause::NotFound);
            }
            Err(error) => return Err(MissingCause::Unusable { path, reason: error.to_string() }),
        };
        if self.role == BinaryRole::LocalRaw {
            Ok(image)
        } else if !self.can_run(image.architecture()) {
            Err(MissingCause::OtherArchitecture { path, found: image.architecture() })
        } else if self.build_id.is_some() && image.build_id() != self.build_id {
            Err(MissingCause::OtherBuild { path, found: image.build_id() })
        } else if let Some(found) = self.other_release_of(&image) {
            Err(MissingCause::OtherRelease { path, found })
        } else if self.role != BinaryRole::LocalElf && lacks_code(&image) {
            Err(MissingCause::Unusable { path, reason: "it holds only debug information".into() })
        } else if let Some(reason) = self.misfit(&image) {
            Err(MissingCause::Unusable { path, reason: reason.into() })
        } else if self.role == BinaryRole::Module && !is_linkable(&image) {
            Err(MissingCause::Unusable {
                path,
                reason: "it is not an AArch64 kernel module".into(),
            })
        } else {
            Ok(image)
        }
    }

    fn can_run(&self, program: Architecture) -> bool {
        let Some(machine) = self.architecture else { return true };
        match self.role {
            BinaryRole::Vdso if self.build_id.is_none() => {
                runs_on(program, machine) && (program != machine) == self.is_compat_vdso()
            }
            _ => runs_on(program, machine),
        }
    }

    fn misfit(&self, image: &Image) -> Option<&'static str> {
        // With `--symfs /` the user vouches for a file that was only touched or installed again.
        let is_at_recorded_path = self.paths.symfs.is_none() && image.path() == self.file();
        self.recorded.as_ref()?.misfit(image, is_at_recorded_path)
    }

    /// Without a build ID, only its banner tells one vmlinux from another.
    fn other_release_of(&self, image: &Image) -> Option<String> {
        let is_unchecked = self.role == BinaryRole::Kernel && self.build_id.is_none();
        self.kernel.as_ref().filter(|_| is_unchecked)?.other_release_of(image)
    }

    /// The file with the symbols that `image` was stripped of, by build ID or `.gnu_debuglink`.
    pub(super) fn find_debug_file(&self, image: &Image) -> Option<Image> {
        let (candidates, link) = (self.debug_file_places(image), debug_link(image));
        // A file of the same build and size is only another copy of the image.
        let fits = |debug: &Image| match image.build_id() {
            Some(id) => debug.build_id() == Some(id) && debug.bytes().len() != image.bytes().len(),
            None => link.is_some_and(|(_, crc)| crc == crc32fast::hash(debug.bytes())),
        };
        candidates.iter().filter_map(|path| Image::open_elf(path).ok()).find(fits)
    }

    pub(super) fn debug_file_places(&self, image: &Image) -> Vec<PathBuf> {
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
        if let Some((name, _)) = debug_link(image) {
            let beside =
                |file: &Path| [file.with_file_name(name), file.with_file_name(".debug").join(name)];
            candidates.extend(beside(image.path()));
            candidates.extend(beside(self.file()).into_iter().flat_map(places));
            candidates.extend(places(beneath(debug_root, self.file()).with_file_name(name)));
        }
        candidates
    }

    /// The file that the `.gnu_debugaltlink` of `source` names.
    pub(super) fn find_supplement(&self, source: &Image) -> Option<Image> {
        let (id, candidates) = self.supplement_places(source)?;
        let mut images = candidates.iter().filter_map(|path| Image::open_elf(path).ok());
        images.find(|image| image.build_id() == Some(id))
    }

    /// That file's build ID, and where it may be.
    pub(super) fn supplement_places(&self, source: &Image) -> Option<(BuildId, Vec<PathBuf>)> {
        let (name, id) = source.elf()?.gnu_debugaltlink().ok()??;
        let (name, id) = (Path::new(OsStr::from_bytes(name)), BuildId::new(id)?);
        let installed = installed_debug_file(id);
        let mut candidates = [name, &installed].map(|path| self.paths.places(path, true)).concat();
        candidates.push(source.path().with_file_name(name));
        Some((id, candidates))
    }
}

fn is_linkable(module: &Image) -> bool {
    module.kind() == ObjectKind::Relocatable && module.architecture() == Architecture::Aarch64
}

/// A separate debug file has the build ID and the headers of its program, but none of its code.
fn lacks_code(image: &Image) -> bool {
    let has_no_bytes = |file: object::File<'_>| {
        file.section_by_name(".text").is_some_and(|text| text.file_range().is_none())
    };
    image.elf().is_some_and(has_no_bytes)
}

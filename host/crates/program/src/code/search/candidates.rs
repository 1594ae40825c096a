//! The paths at which a binary of the traced machine may be on this one, in the order to try them.

use std::path::{Path, PathBuf};

use hwtrace_plugin_api::text_lines;

use super::apk;
use super::debuginfod::Artifact;
use super::paths::{SYMFS, beneath, installed_debug_file};
use crate::code::{BinaryRole, BinarySpec};

/// Where distributions, and a kernel's own build, leave its vmlinux.
const INSTALLED_KERNELS: [&str; 4] = [
    "/boot/vmlinux-RELEASE",
    "/usr/lib/debug/boot/vmlinux-RELEASE",
    "/usr/lib/debug/lib/modules/RELEASE/vmlinux",
    "/lib/modules/RELEASE/build/vmlinux",
];

impl BinarySpec {
    /// Every path at which a new or changed file could change the result of [`Self::find`].
    pub(crate) fn searched_places(&self) -> Vec<PathBuf> {
        let vmlinux = (self.role == BinaryRole::Vdso).then(|| self.vmlinux().candidates());
        let files = self.candidates();
        let packages = files.iter().filter_map(|path| Some(apk::split(path)?.0.to_owned()));
        [Vec::from_iter(packages), files, vmlinux.unwrap_or_default()].concat()
    }

    pub(crate) fn candidates(&self) -> Vec<PathBuf> {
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

    /// The files that only its build ID leads to. These searches are slow, so each runs only when
    /// the iterator gets that far.
    pub(crate) fn candidates_by_id(&self) -> impl Iterator<Item = PathBuf> {
        let is_given = self.role == BinaryRole::Kernel && self.paths.vmlinux.is_some();
        self.build_id.filter(|_| !is_given).into_iter().flat_map(move |id| {
            // The debug file of a kernel or a module is a whole one, with its code.
            let is_kernel = matches!(self.role, BinaryRole::Kernel | BinaryRole::Module);
            let wanted =
                [Artifact::Executable].into_iter().chain(is_kernel.then_some(Artifact::DebugInfo));
            let downloads =
                wanted.filter_map(move |what| self.paths.download(id, what, &self.path));
            self.paths.anywhere_in_symfs(id).chain(downloads)
        })
    }

    fn cached(&self) -> Vec<PathBuf> {
        let entries = self.build_ids().flat_map(|id| self.paths.cache_entries(id));
        let name = self.role.name_in_cache();
        entries.map(|entry| if entry.is_file() { entry } else { entry.join(name) }).collect()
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

    /// The file that `modprobe` would load for `name`.
    fn installed_module(&self, name: &str) -> Option<PathBuf> {
        let folder = Path::new("/lib/modules").join(self.release()?);
        let lists = self.paths.places(&folder.join("modules.dep"), self.build_id.is_some());
        let list = lists.iter().find_map(|path| self.paths.read(path).ok())?;
        let mut files =
            text_lines(&list).filter_map(|line| Some(line.text().split_once(':')?.0.to_owned()));
        let is_named = |file: &String| {
            let stem = file.rsplit('/').next().and_then(|file| file.split(".ko").next());
            stem.is_some_and(|stem| stem.replace('-', "_") == name)
        };
        Some(folder.join(files.find(is_named)?))
    }

    fn release(&self) -> Option<&str> {
        Some(&*self.kernel.as_ref()?.release).filter(|release| !release.is_empty())
    }
}

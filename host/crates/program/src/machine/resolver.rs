//! Describes the binaries and the kernel of one capture, so that they can be searched for.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use hwtrace_capture::{BuildId, Map, Sideband};
use hwtrace_plugin_api::Mode;

use super::boot::{BootSymbols, saved_kallsyms};
use super::inodes::Inodes;
use super::kernel::{Kernel, LoadedModule};
use super::map_names::{KERNEL, file_name, module_name, role};
use crate::code::{
    Binary, BinaryCache, BinaryRole, BinarySpec, CodeFinder, CodePaths, TracedKernel,
};
use crate::isa::a64::erratum_843419;

/// Makes the [`BinarySpec`] of each of a capture's binaries, and gets the binary from the cache.
pub(super) struct BinaryResolver<'a> {
    pub sideband: &'a Sideband,
    pub inodes: Inodes<'a>,
    pub kernel_map: Option<&'a Map>,
    pub kernel: Arc<TracedKernel>,
    pub paths: Arc<CodeFinder>,
    pub cache: &'a BinaryCache,
}

impl<'a> BinaryResolver<'a> {
    pub fn new(sideband: &'a Sideband, paths: &CodePaths, cache: &'a BinaryCache) -> Self {
        let mut maps = sideband.maps().map(|(_, map)| map);
        let kernel_map = maps.find(|map| role(map) == BinaryRole::Kernel);
        // perf lists the kernel under the path of its vmlinux, if it found one.
        let names_kernel = |path: &Path| {
            path == KERNEL
                || path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"vmlinux"))
        };
        let listed = sideband.build_ids.iter().find(|(path, _)| names_kernel(path));
        let kernel = TracedKernel {
            build_id: kernel_map.and_then(|map| map.build_id).or(listed.map(|(_, id)| *id)),
            release: sideband.os_release.clone(),
            hostname: sideband.hostname.clone(),
            has_erratum_843419: erratum_843419::affects(&sideband.cpuid),
            kcore: sideband.kcore_dir.as_ref().map(|folder| folder.join("kcore")),
        };
        Self {
            sideband,
            inodes: Inodes::new(sideband),
            kernel_map,
            kernel: Arc::new(kernel),
            paths: cache.finder(paths),
            cache,
        }
    }

    fn binary(&self, role: BinaryRole, path: &Path, build_id: Option<BuildId>) -> Arc<Binary> {
        self.cache.binary(self.spec(role, path, build_id))
    }

    pub fn spec(&self, role: BinaryRole, path: &Path, build_id: Option<BuildId>) -> BinarySpec {
        let comes_with_kernel =
            matches!(role, BinaryRole::Vdso | BinaryRole::Kernel | BinaryRole::Module);
        BinarySpec {
            build_id,
            architecture: self.sideband.architecture,
            kernel: comes_with_kernel.then(|| self.kernel.clone()),
            ..BinarySpec::new(role, path, self.paths.clone())
        }
    }

    pub fn kernel(&self) -> Kernel {
        let (map, build_id) = (self.kernel_map, self.kernel.build_id);
        // The offset is 0 if the recorder was not allowed to see kernel addresses.
        let reference = map.filter(|map| map.offset != 0).and_then(|map| {
            let symbol = map.path.to_str()?.strip_prefix(KERNEL).filter(|name| !name.is_empty())?;
            Some((symbol.to_owned(), map.offset))
        });
        let module = |map: &Map| LoadedModule {
            name: module_name(&file_name(map)),
            start: map.start,
            binary: self.binary(
                BinaryRole::Module,
                &map.path,
                self.inodes.build_id(map, &map.path),
            ),
        };
        let modules = Vec::from_iter(self.module_maps().map(module));
        let mapped = Vec::from_iter(modules.iter().map(|module| (&*module.name, module.start)));
        let Self { sideband, paths, kernel, .. } = self;
        // A recorder that cannot find the kernel's end maps all up to the next module, or the top.
        let end = map.map(Map::end).filter(|&end| end < u64::MAX);
        let end = end.filter(|&end| modules.iter().all(|module| module.start != end));
        let size =
            reference.as_ref().zip(end).map(|((name, at), end)| (&**name, end.wrapping_sub(*at)));
        let (saved, kallsyms_notes) = saved_kallsyms(sideband, paths, size);
        let boot = BootSymbols::find(saved, paths, kernel, reference.as_ref(), &mapped);
        Kernel {
            vmlinux: self.binary(BinaryRole::Kernel, Path::new(KERNEL), build_id),
            kcore: kernel.kcore.as_ref().map(|path| self.binary(BinaryRole::LocalElf, path, None)),
            kallsyms: boot.kallsyms,
            kallsyms_notes,
            reference,
            kallsyms_slide: OnceLock::new(),
            vmlinux_slide: OnceLock::new(),
            listed_modules: boot.modules,
            modules,
            trampoline: OnceLock::new(),
        }
    }

    pub fn module_maps(&self) -> impl Iterator<Item = &Map> {
        let maps = self.sideband.maps().map(|(_, map)| map);
        maps.filter(|map| map.mode == Mode::KERNEL && role(map) == BinaryRole::Module)
    }
}

//! Turns map records into mappings: what each one is, and what perf calls it.

use std::borrow::Cow;
use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use hwtrace_capture::{BuildId, Change, Inode, Map, MapKind, Sideband, Task};
use hwtrace_plugin_api::{Mode, NO_ID};
use object::Architecture;
use rustc_hash::{FxHashMap, FxHashSet};

use super::boot::Boot;
use super::inodes::Inodes;
use super::kernel::{Kernel, LoadedModule};
use super::mapping::{Mapping, Origin, jit_map_path};
use super::module::Module;
use crate::code::{
    Binary, BinaryRole, BinarySpec, COMPAT_VDSO, CodePaths, Library, SymbolList, TracedKernel,
};
use crate::isa::a64::erratum_843419;

/// The kernel's name. In its map record, the name of a reference symbol follows.
const KERNEL: &str = "[kernel.kallsyms]";

/// How the kernel names memory that has no file.
const ANONYMOUS: [&str; 7] =
    ["//anon", "/dev/zero", "/anon_hugepage", "/SYSV", "[stack", "[heap]", "[anon"];

/// What makes two records one mapping.
#[derive(PartialEq, Eq, Hash)]
struct Identity<'a> {
    path: &'a [u8],
    start: u64,
    len: u64,
    offset: u64,
    build_id: Option<BuildId>,
    inode: Option<Inode>,
    is_data: bool,
    /// The process, for memory that is its own.
    owner: Option<u32>,
}

/// What all mappings of one file have in common.
#[derive(Clone)]
struct File {
    name: Arc<str>,
    build_id: Option<BuildId>,
    binary: Arc<Binary>,
}

pub(super) struct Catalog<'a> {
    pub mappings: Vec<Mapping>,
    ids: FxHashMap<Identity<'a>, u32>,
    jit_maps: FxHashMap<u32, Arc<SymbolList>>,
    /// Many processes map the same file, and asking the library costs more than this table.
    files: FxHashMap<(OsString, BinaryRole, Option<BuildId>, Option<Inode>), File>,
    kernel: Arc<Kernel>,
    binaries: Binaries<'a>,
}

impl<'a> Catalog<'a> {
    pub fn new(sideband: &'a Sideband, paths: &CodePaths, library: &'a Library) -> Self {
        let binaries = Binaries::new(sideband, paths, library);
        Self {
            mappings: Vec::new(),
            ids: FxHashMap::default(),
            jit_maps: FxHashMap::default(),
            files: FxHashMap::default(),
            kernel: Arc::new(binaries.kernel()),
            binaries,
        }
    }

    pub fn add(&mut self, map: &'a Map) -> &Mapping {
        let role = role(map);
        let identity = Identity {
            path: map.path.as_os_str().as_bytes(),
            start: map.start,
            len: map.len,
            offset: map.offset,
            build_id: map.build_id,
            inode: self.binaries.inodes.distinguishing(map),
            is_data: map.kind == MapKind::Data,
            owner: (role == BinaryRole::Anonymous).then_some(map.task.pid),
        };
        let next = self.mappings.len() as u32;
        match *self.ids.entry(identity).or_insert(next) {
            id if id == next => self.push(map, role),
            id => &self.mappings[id as usize],
        }
    }

    /// Adds code that the kernel made, which is a dso of its own with one symbol.
    pub fn add_generated(&mut self, name: &str, start: u64, len: u64) -> &Mapping {
        self.push(&kernel_map(name, start..start.saturating_add(len)), BinaryRole::Anonymous)
    }

    /// Adds the modules that were loaded after the recording began, of which perf has no record.
    pub fn add_late_modules(&mut self) -> &[Mapping] {
        let (first, kernel) = (self.mappings.len(), self.kernel.clone());
        let mapped: FxHashSet<_> = self.binaries.module_maps().map(|map| map.start).collect();
        for (name, addresses) in kernel.listed_modules.iter() {
            if !mapped.contains(&addresses.start) {
                let id = self.push(&kernel_map(name, addresses.clone()), BinaryRole::Module).id;
                self.mappings[id as usize].origin =
                    Origin::Module(kernel.clone(), Module::new(true));
            }
        }
        &self.mappings[first..]
    }

    /// Adds a mapping for KPTI's trampoline, which is somewhere above the kernel if it is in use.
    pub fn add_trampoline(&mut self) -> Option<u32> {
        let kernel = self.binaries.kernel_map.filter(|_| self.kernel.reference.is_some())?;
        let above = kernel.start.checked_add(kernel.len)?..u64::MAX;
        let map = Map { path: kernel.path.clone(), ..kernel_map(KERNEL, above) };
        let id = self.push(&map, BinaryRole::Kernel).id;
        self.mappings[id as usize].origin = Origin::Trampoline(self.kernel.clone());
        Some(id)
    }

    fn push(&mut self, map: &Map, role: BinaryRole) -> &Mapping {
        let inode = self.binaries.inodes.distinguishing(map);
        let File { mut name, build_id, binary } = self.file(map, role, inode);
        let origin = match role {
            BinaryRole::Kernel => Origin::Kernel(self.kernel.clone()),
            BinaryRole::Module => Origin::Module(self.kernel.clone(), Module::new(false)),
            BinaryRole::Anonymous if map.mode == Mode::KERNEL => {
                Origin::Generated(self.kernel.clone())
            }
            BinaryRole::Anonymous if map.kind == MapKind::Code => {
                name = format!("[JIT] tid {}", map.task.pid).into();
                Origin::Jit(self.jit_map(map.task.pid), map.task.pid)
            }
            _ => Origin::File,
        };
        let id = self.mappings.len();
        self.mappings.push(Mapping {
            id: id as u32,
            path: map.path.clone(),
            name,
            start: map.start,
            end: map.start.saturating_add(map.len),
            offset: if role == BinaryRole::Vdso { 0 } else { map.offset },
            build_id,
            inode,
            mode: map.mode,
            kind: map.kind,
            binary,
            origin,
            bias: OnceLock::new(),
            missed_file: OnceLock::new(),
        });
        &self.mappings[id]
    }

    fn file(&mut self, map: &Map, role: BinaryRole, inode: Option<Inode>) -> File {
        // Both vdsos have one name, but a 64-bit process has its own far above 4 GiB.
        let is_arm64 = self.binaries.sideband.architecture == Some(Architecture::Aarch64);
        let is_compat = role == BinaryRole::Vdso && is_arm64 && map.start < 1 << 32;
        let path = if is_compat { Path::new(COMPAT_VDSO) } else { &map.path };
        let new = || {
            let file_name = file_name(map);
            let (name, path) = match role {
                BinaryRole::Kernel => (KERNEL.into(), Path::new(KERNEL)),
                BinaryRole::Module => (module_name(&file_name).into(), path),
                _ => (file_name.into(), path),
            };
            let build_id = match role {
                BinaryRole::Kernel => self.binaries.kernel.build_id,
                _ => self.binaries.inodes.build_id(map, path),
            };
            let is_unchecked = role == BinaryRole::Program && build_id.is_none();
            let recorded = is_unchecked.then(|| self.binaries.inodes.recorded(map)).flatten();
            let wanted = BinarySpec { recorded, ..self.binaries.wanted(role, path, build_id) };
            File { name, build_id, binary: self.binaries.library.binary(wanted) }
        };
        self.files.entry((path.into(), role, map.build_id, inode)).or_insert_with(new).clone()
    }

    fn jit_map(&mut self, pid: u32) -> Arc<SymbolList> {
        let path = jit_map_path(pid);
        let list = || SymbolList::jit(self.binaries.paths.places(&path, false)).into();
        self.jit_maps.entry(pid).or_insert_with(list).clone()
    }
}

/// Asks the library for one capture's binaries.
struct Binaries<'a> {
    sideband: &'a Sideband,
    inodes: Inodes<'a>,
    kernel_map: Option<&'a Map>,
    kernel: Arc<TracedKernel>,
    paths: Arc<CodePaths>,
    library: &'a Library,
}

impl<'a> Binaries<'a> {
    fn new(sideband: &'a Sideband, paths: &CodePaths, library: &'a Library) -> Self {
        let kernel_map = sideband.changes.iter().find_map(|timed| match &timed.change {
            Change::Map(map) if role(map) == BinaryRole::Kernel => Some(map),
            _ => None,
        });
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
            paths: Arc::new(paths.clone()),
            library,
        }
    }

    fn get(&self, role: BinaryRole, path: &Path, build_id: Option<BuildId>) -> Arc<Binary> {
        self.library.binary(self.wanted(role, path, build_id))
    }

    fn wanted(&self, role: BinaryRole, path: &Path, build_id: Option<BuildId>) -> BinarySpec {
        let comes_with_kernel =
            matches!(role, BinaryRole::Vdso | BinaryRole::Kernel | BinaryRole::Module);
        BinarySpec {
            role,
            path: path.into(),
            build_id,
            architecture: self.sideband.architecture,
            kernel: comes_with_kernel.then(|| self.kernel.clone()),
            recorded: None,
            paths: self.paths.clone(),
        }
    }

    fn kernel(&self) -> Kernel {
        let (map, build_id) = (self.kernel_map, self.kernel.build_id);
        // The offset is 0 if the recorder was not allowed to see kernel addresses.
        let reference = map.filter(|map| map.offset != 0).and_then(|map| {
            let symbol = map.path.to_str()?.strip_prefix(KERNEL).filter(|name| !name.is_empty())?;
            Some((symbol.to_owned(), map.offset))
        });
        let module = |map: &Map| LoadedModule {
            name: module_name(&file_name(map)),
            start: map.start,
            binary: self.get(BinaryRole::Module, &map.path, self.inodes.build_id(map, &map.path)),
        };
        let modules = Vec::from_iter(self.module_maps().map(module));
        let mapped = Vec::from_iter(modules.iter().map(|module| (&*module.name, module.start)));
        let boot =
            Boot::find(self.sideband, &self.paths, &self.kernel, reference.as_ref(), &mapped);
        Kernel {
            vmlinux: self.get(BinaryRole::Kernel, Path::new(KERNEL), build_id),
            kcore: self
                .kernel
                .kcore
                .as_ref()
                .map(|path| self.get(BinaryRole::LocalElf, path, None)),
            kallsyms: boot.kallsyms,
            reference,
            kallsyms_slide: OnceLock::new(),
            vmlinux_slide: OnceLock::new(),
            listed_modules: boot.modules,
            modules,
            trampoline: OnceLock::new(),
        }
    }

    fn module_maps(&self) -> impl Iterator<Item = &Map> {
        self.sideband.changes.iter().filter_map(|timed| match &timed.change {
            Change::Map(map) if map.mode == Mode::KERNEL => {
                (role(map) == BinaryRole::Module).then_some(map)
            }
            _ => None,
        })
    }
}

/// The record that kernel code would have, if perf had written one.
fn kernel_map(name: &str, addresses: Range<u64>) -> Map {
    Map {
        task: Task { pid: NO_ID, tid: NO_ID },
        mode: Mode::KERNEL,
        start: addresses.start,
        len: addresses.end - addresses.start,
        offset: 0,
        path: name.into(),
        build_id: None,
        inode: None,
        kind: MapKind::Code,
    }
}

fn file_name(map: &Map) -> Cow<'_, str> {
    map.path.file_name().unwrap_or(map.path.as_os_str()).to_string_lossy()
}

fn role(map: &Map) -> BinaryRole {
    let starts_with =
        |prefix: &&str| map.path.as_os_str().as_bytes().starts_with(prefix.as_bytes());
    match map.mode {
        _ if map.kind == MapKind::Raw => BinaryRole::LocalRaw,
        Mode::KERNEL if starts_with(&KERNEL) => BinaryRole::Kernel,
        Mode::KERNEL => BinaryRole::Module,
        _ if starts_with(&"[vdso") => BinaryRole::Vdso,
        _ if ANONYMOUS.iter().any(starts_with) => BinaryRole::Anonymous,
        _ => BinaryRole::Program,
    }
}

/// `[nvme_core]` for `nvme-core.ko.xz`.
pub fn module_name(file_name: &str) -> String {
    match file_name.rsplit_once(".ko") {
        Some((stem, _)) if !stem.starts_with('[') => format!("[{}]", stem.replace('-', "_")),
        _ => file_name.into(),
    }
}

//! Turns map records into mappings: what each one is, and what perf calls it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use hwtrace_plugin_api::{Mode, NO_ID};
use object::Architecture;
use rustc_hash::FxHashMap;

use super::kernel::Kernel;
use super::mapping::{Mapping, Origin, jit_map_path};
use crate::capture::{Change, Map, MapKind, Sideband, Task};
use crate::code::{
    Binary, BuildId, COMPAT_VDSO, CodePaths, Library, Role, SymbolList, TracedKernel, Wanted,
};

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
    files: FxHashMap<(OsString, Role, Option<BuildId>), File>,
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
            is_data: map.kind == MapKind::Data,
            owner: (role == Role::Anonymous).then_some(map.task.pid),
        };
        let next = self.mappings.len() as u32;
        match *self.ids.entry(identity).or_insert(next) {
            id if id == next => self.push(map, role),
            id => &self.mappings[id as usize],
        }
    }

    /// Adds code that the kernel made, which is a dso of its own with one symbol.
    pub fn add_generated(&mut self, name: &str, start: u64, len: u64) -> &Mapping {
        let map = Map {
            task: Task { pid: NO_ID, tid: NO_ID },
            mode: Mode::KERNEL,
            start,
            len,
            offset: 0,
            path: name.into(),
            build_id: None,
            kind: MapKind::Code,
        };
        self.push(&map, Role::Anonymous)
    }

    fn push(&mut self, map: &Map, role: Role) -> &Mapping {
        let File { mut name, build_id, binary } = self.file(map, role);
        let origin = match role {
            Role::Kernel => Origin::Kernel(self.kernel.clone()),
            Role::Module => Origin::Module(self.kernel.clone(), OnceLock::new()),
            Role::Anonymous if map.mode == Mode::KERNEL => Origin::Generated(self.kernel.clone()),
            Role::Anonymous if map.kind == MapKind::Code => {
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
            offset: if role == Role::Vdso { 0 } else { map.offset },
            build_id,
            mode: map.mode,
            kind: map.kind,
            binary,
            origin,
            bias: OnceLock::new(),
            missed_file: OnceLock::new(),
        });
        &self.mappings[id]
    }

    fn file(&mut self, map: &Map, role: Role) -> File {
        // Both vdsos have one name, but a 64-bit process has its own far above 4 GiB.
        let is_arm64 = self.binaries.sideband.architecture == Some(Architecture::Aarch64);
        let is_compat = role == Role::Vdso && is_arm64 && map.start < 1 << 32;
        let path = if is_compat { Path::new(COMPAT_VDSO) } else { &map.path };
        let new = || {
            let file_name = map.path.file_name().unwrap_or(map.path.as_os_str()).to_string_lossy();
            let (name, path) = match role {
                Role::Kernel => (KERNEL.into(), Path::new(KERNEL)),
                Role::Module => (module_name(&file_name).into(), path),
                _ => (file_name.into(), path),
            };
            let build_id = match role {
                Role::Kernel => self.binaries.kernel.build_id,
                _ => map.build_id.or_else(|| self.binaries.build_ids.get(path).copied()),
            };
            File { name, build_id, binary: self.binaries.get(role, path, build_id) }
        };
        self.files.entry((path.into(), role, map.build_id)).or_insert_with(new).clone()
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
    build_ids: FxHashMap<&'a Path, BuildId>,
    kernel_map: Option<&'a Map>,
    kernel: Arc<TracedKernel>,
    paths: Arc<CodePaths>,
    library: &'a Library,
}

impl<'a> Binaries<'a> {
    fn new(sideband: &'a Sideband, paths: &CodePaths, library: &'a Library) -> Self {
        let kernel_map = sideband.changes.iter().find_map(|timed| match &timed.change {
            Change::Map(map) if role(map) == Role::Kernel => Some(map),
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
            kcore: sideband.kcore_dir.as_ref().map(|folder| folder.join("kcore")),
        };
        Self {
            sideband,
            build_ids: sideband.build_ids.iter().map(|(path, id)| (path.as_path(), *id)).collect(),
            kernel_map,
            kernel: Arc::new(kernel),
            paths: Arc::new(paths.clone()),
            library,
        }
    }

    fn get(&self, role: Role, path: &Path, build_id: Option<BuildId>) -> Arc<Binary> {
        let comes_with_kernel = matches!(role, Role::Vdso | Role::Kernel | Role::Module);
        self.library.binary(Wanted {
            role,
            path: path.into(),
            build_id,
            architecture: self.sideband.architecture,
            kernel: comes_with_kernel.then(|| self.kernel.clone()),
            paths: self.paths.clone(),
        })
    }

    fn kernel(&self) -> Kernel {
        let (map, build_id) = (self.kernel_map, self.kernel.build_id);
        // The offset is 0 if the recorder was not allowed to see kernel addresses.
        let reference = map.filter(|map| map.offset != 0).and_then(|map| {
            let symbol = map.path.to_str()?.strip_prefix(KERNEL).filter(|name| !name.is_empty())?;
            Some((symbol.to_owned(), map.offset))
        });
        let saved = |name| self.sideband.kcore_dir.as_ref().map(|folder| folder.join(name));
        let cached = build_id.filter(|_| self.paths.vmlinux.is_none());
        let cached =
            cached.and_then(|id| Some(self.paths.cache_entries(id).last()?.join("kallsyms")));
        let kallsyms = self.paths.given_kallsyms().or_else(|| saved("kallsyms")).or(cached);
        Kernel {
            vmlinux: self.get(Role::Kernel, Path::new(KERNEL), build_id),
            kcore: self.kernel.kcore.as_ref().map(|path| self.get(Role::LocalElf, path, None)),
            kallsyms: SymbolList::kallsyms(Vec::from_iter(kallsyms)),
            reference,
            kallsyms_slide: OnceLock::new(),
        }
    }
}

fn role(map: &Map) -> Role {
    let starts_with =
        |prefix: &&str| map.path.as_os_str().as_bytes().starts_with(prefix.as_bytes());
    match map.mode {
        _ if map.kind == MapKind::Raw => Role::LocalRaw,
        Mode::KERNEL if starts_with(&KERNEL) => Role::Kernel,
        Mode::KERNEL => Role::Module,
        _ if starts_with(&"[vdso") => Role::Vdso,
        _ if ANONYMOUS.iter().any(starts_with) => Role::Anonymous,
        _ => Role::Program,
    }
}

/// `[nvme_core]` for `nvme-core.ko.xz`.
pub(crate) fn module_name(file_name: &str) -> String {
    match file_name.rsplit_once(".ko") {
        Some((stem, _)) if !stem.starts_with('[') => format!("[{}]", stem.replace('-', "_")),
        _ => file_name.into(),
    }
}

//! Turns map records into mappings: what each one is, and what perf calls it.

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hwtrace_capture::{BuildId, Inode, Map, MapKind, Sideband};
use hwtrace_plugin_api::Mode;
use object::Architecture;
use rustc_hash::{FxHashMap, FxHashSet};

use super::address_space::{SpaceEdit, SpaceLayer};
use super::huge_pages::MovedText;
use super::jit::JitLoad;
use super::kernel::Kernel;
use super::map_names::{AMBIGUOUS, KERNEL, file_name, module_name, role};
use super::mapping::{Mapping, MappingOrigin, jit_map_path};
use super::module::ModuleCode;
use super::resolver::BinaryResolver;
use crate::code::{
    ApkEntry, Binary, BinaryCache, BinaryRole, BinarySpec, COMPAT_VDSO, CodePaths, SymbolList,
    is_apk,
};

/// Map records with the same key share one mapping.
#[derive(PartialEq, Eq, Hash)]
struct MappingKey<'a> {
    path: &'a [u8],
    start: u64,
    len: u64,
    offset: u64,
    build_id: Option<BuildId>,
    inode: Option<Inode>,
    is_data: bool,
    /// The process, for anonymous memory, which processes do not share.
    owner: Option<u32>,
}

/// What all mappings of one file have in common.
#[derive(Clone)]
struct MappedBinary {
    name: Arc<str>,
    build_id: Option<BuildId>,
    binary: Arc<Binary>,
}

pub(super) struct Catalog<'a> {
    pub mappings: Vec<Mapping>,
    ids: FxHashMap<MappingKey<'a>, u32>,
    jit_maps: FxHashMap<u32, Arc<SymbolList>>,
    /// Saves asking the `BinaryCache`, which is slower. Many processes map the same file.
    files: FxHashMap<(OsString, BinaryRole, Option<BuildId>, Option<Inode>), MappedBinary>,
    pub kernel: Arc<Kernel>,
    /// The libraries in each APK that is mapped as code.
    packages: FxHashMap<&'a Path, Vec<ApkEntry>>,
    ambiguous: Option<u32>,
    pub resolver: BinaryResolver<'a>,
}

impl<'a> Catalog<'a> {
    pub fn new(sideband: &'a Sideband, paths: &CodePaths, cache: &'a BinaryCache) -> Self {
        let resolver = BinaryResolver::new(sideband, paths, cache);
        Self {
            mappings: Vec::new(),
            ids: FxHashMap::default(),
            jit_maps: FxHashMap::default(),
            files: FxHashMap::default(),
            kernel: Arc::new(resolver.kernel()),
            packages: FxHashMap::default(),
            ambiguous: None,
            resolver,
        }
    }

    pub fn add(&mut self, map: &'a Map) -> SpaceEdit {
        SpaceEdit::map_part(self.mapping_for(map), map.start..map.end())
    }

    /// Adds anonymous memory, some of which seems to be a copy of a file's text.
    pub fn add_moved(&mut self, huge: &'a Map, moved: &MovedText<'a>) -> [SpaceEdit; 3] {
        let (anonymous, file) = (self.mapping_for(huge).id, self.mapping_for(moved.file).clone());
        let (id, Range { start, end }) = (self.mappings.len() as u32, moved.addresses.clone());
        self.mappings.push(Mapping {
            id,
            start: start.min(file.start),
            end: end.max(file.end),
            offset: file.file_offset(start.min(file.start)),
            moved_onto: Some(anonymous),
            ..file
        });
        let (below, above) = (huge.start..start, end..huge.end());
        [(anonymous, below), (id, start..end), (anonymous, above)]
            .map(|(id, addresses)| SpaceEdit::map_part(&self.mappings[id as usize], addresses))
    }

    /// Adds a function that a JIT compiler logged.
    pub fn add_jitted(&mut self, load: &JitLoad<'_>) -> SpaceEdit {
        let (marker, function) = (load.marker, &load.dump.functions[load.function]);
        let Range { start, end } = function.addresses;
        if load.is_ambiguous {
            let ambiguous = self.ambiguous() as usize;
            return SpaceEdit::map_in(SpaceLayer::Jitted, &self.mappings[ambiguous], start..end);
        }
        let (path, len, offset) = (marker.path.clone(), end - start, function.offset);
        let map = Map { start, len, offset, path, build_id: None, inode: None, ..*marker };
        let origin = MappingOrigin::Jitted(load.dump.clone(), load.function);
        SpaceEdit::map(self.push(&map, BinaryRole::Anonymous, origin))
    }

    fn mapping_for(&mut self, map: &'a Map) -> &Mapping {
        let is_local_elf = self.resolver.sideband.is_imported && map.kind != MapKind::Raw;
        let role = if is_local_elf { BinaryRole::LocalElf } else { role(map) };
        // Anonymous memory is the same at any address, so a process needs one mapping of each kind.
        let (start, len, offset) = match role {
            BinaryRole::Anonymous => (0, u64::MAX, 0),
            _ => (map.start, map.len, map.offset),
        };
        let identity = MappingKey {
            path: map.path.as_os_str().as_bytes(),
            start,
            len,
            offset,
            build_id: map.build_id,
            inode: self.resolver.inodes.distinguishing(map),
            is_data: map.kind == MapKind::Data,
            owner: (role == BinaryRole::Anonymous).then_some(map.task.pid),
        };
        let next = self.mappings.len() as u32;
        let id = *self.ids.entry(identity).or_insert(next);
        if id == next {
            let origin = self.origin(map, role);
            let (path, offset) = self.library_in_apk(map).unwrap_or((map.path.clone(), offset));
            self.push(&Map { start, len, offset, path, ..*map }, role, origin);
        }
        &self.mappings[id as usize]
    }

    /// For code that is mapped straight from an APK, the path of its library and the offset in that.
    fn library_in_apk(&mut self, map: &'a Map) -> Option<(PathBuf, u64)> {
        (map.kind == MapKind::Code && is_apk(&map.path)).then_some(())?;
        let list = || self.resolver.paths.libraries_in(&map.path);
        let mut libraries = self.packages.entry(&map.path).or_insert_with(list).iter();
        let library = libraries.find(|library| library.offsets.contains(&map.offset))?;
        Some((library.path_in(&map.path), map.offset - library.offsets.start))
    }

    /// Adds code that the kernel made, which is a dso of its own with one symbol.
    pub fn add_generated(&mut self, name: &str, start: u64, len: u64) -> &Mapping {
        let map = kernel_map(name, start..start.saturating_add(len));
        self.push(&map, BinaryRole::Anonymous, MappingOrigin::Generated(self.kernel.clone()))
    }

    /// The stand-in for code that could be from one of several binaries. Like generated code
    /// it has one symbol, but it covers every address and is not itself code.
    pub fn ambiguous(&mut self) -> u32 {
        if let Some(id) = self.ambiguous {
            return id;
        }
        let map = Map { kind: MapKind::Data, ..Map::new(AMBIGUOUS, 0, u64::MAX) };
        let origin = MappingOrigin::Generated(self.kernel.clone());
        let id = self.push(&map, BinaryRole::Anonymous, origin).id;
        *self.ambiguous.insert(id)
    }

    /// Adds the modules that were loaded after the recording began, of which perf has no record.
    pub fn add_late_modules(&mut self) -> &[Mapping] {
        let (first, kernel) = (self.mappings.len(), self.kernel.clone());
        let mapped: FxHashSet<_> = self.resolver.module_maps().map(|map| map.start).collect();
        for (name, addresses) in kernel.listed_modules.iter() {
            if !mapped.contains(&addresses.start) {
                let origin = MappingOrigin::Module(kernel.clone(), ModuleCode::new(true).into());
                self.push(&kernel_map(name, addresses.clone()), BinaryRole::Module, origin);
            }
        }
        &self.mappings[first..]
    }

    /// Adds a mapping for KPTI's trampoline, which is somewhere above the kernel if it is in use.
    pub fn add_trampoline(&mut self) -> Option<u32> {
        let kernel = self.resolver.kernel_map.filter(|_| self.kernel.reference.is_some())?;
        let above = kernel.start.checked_add(kernel.len)?..u64::MAX;
        let map = Map { path: kernel.path.clone(), ..kernel_map(KERNEL, above) };
        Some(self.push(&map, BinaryRole::Kernel, MappingOrigin::Trampoline(self.kernel.clone())).id)
    }

    fn origin(&mut self, map: &Map, role: BinaryRole) -> MappingOrigin {
        match role {
            BinaryRole::Kernel => MappingOrigin::Kernel(self.kernel.clone()),
            BinaryRole::Module => {
                MappingOrigin::Module(self.kernel.clone(), ModuleCode::new(false).into())
            }
            BinaryRole::Anonymous if map.kind == MapKind::Code => {
                MappingOrigin::Jit(self.jit_map(map.task.pid), map.task.pid)
            }
            _ => MappingOrigin::File,
        }
    }

    fn push(&mut self, map: &Map, role: BinaryRole, origin: MappingOrigin) -> &Mapping {
        let inode = self.resolver.inodes.distinguishing(map);
        let MappedBinary { mut name, build_id, binary } = self.file(map, role, inode);
        if let MappingOrigin::Jit(..) | MappingOrigin::Jitted(..) = origin {
            name = format!("[JIT] tid {}", map.task.pid).into();
        }
        let offset = if role == BinaryRole::Vdso { 0 } else { map.offset };
        let mapping = Mapping::new(self.mappings.len() as u32, map, name, binary, origin);
        self.mappings.push(Mapping { offset, build_id, inode, ..mapping });
        &self.mappings[self.mappings.len() - 1]
    }

    fn file(&mut self, map: &Map, role: BinaryRole, inode: Option<Inode>) -> MappedBinary {
        // Both vdsos have one name, but a 64-bit process has its own far above 4 GiB.
        let is_arm64 = self.resolver.sideband.architecture == Some(Architecture::Aarch64);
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
                BinaryRole::Kernel => self.resolver.kernel.build_id,
                _ => self.resolver.inodes.build_id(map, path),
            };
            let is_unchecked = role == BinaryRole::Program && build_id.is_none();
            let checks = is_unchecked.then(|| self.resolver.inodes.checks(map)).flatten();
            let spec = BinarySpec { checks, ..self.resolver.spec(role, path, build_id) };
            MappedBinary { name, build_id, binary: self.resolver.cache.binary(spec) }
        };
        self.files.entry((path.into(), role, map.build_id, inode)).or_insert_with(new).clone()
    }

    fn jit_map(&mut self, pid: u32) -> Arc<SymbolList> {
        let (path, BinaryResolver { paths, sideband, .. }) = (jit_map_path(pid), &self.resolver);
        let list = || SymbolList::jit(paths, paths.places_of_log(&path, sideband)).into();
        self.jit_maps.entry(pid).or_insert_with(list).clone()
    }
}

/// The record that kernel code would have, if perf had written one.
fn kernel_map(name: &str, addresses: Range<u64>) -> Map {
    Map { mode: Mode::KERNEL, ..Map::new(name, addresses.start, addresses.end - addresses.start) }
}

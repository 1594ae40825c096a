//! Turns map records into mappings: what each one is, and what perf calls it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::mapping::{Mapping, Origin};
use crate::capture::{Map, MapKind, Sideband};
use crate::code::{BuildId, CodePaths, Library, Role, SymbolList, Wanted};

/// How the kernel and perf name memory that has no file.
const ANONYMOUS: [&str; 7] =
    ["//anon", "/dev/zero", "/anon_hugepage", "/SYSV", "[stack", "[heap]", "[anon"];

/// What makes two records one mapping. The last field is the pid, for memory that is its own.
type Identity<'a> = (&'a Path, [u64; 3], Option<BuildId>, Option<u32>);

pub(super) struct Catalog<'a> {
    pub mappings: Vec<Mapping>,
    ids: FxHashMap<Identity<'a>, u32>,
    build_ids: FxHashMap<&'a Path, BuildId>,
    jit_maps: FxHashMap<u32, Arc<SymbolList>>,
    sideband: &'a Sideband,
    paths: Arc<CodePaths>,
    library: &'a Library,
}

impl<'a> Catalog<'a> {
    pub fn new(sideband: &'a Sideband, paths: &CodePaths, library: &'a Library) -> Self {
        Self {
            mappings: Vec::new(),
            ids: FxHashMap::default(),
            build_ids: sideband.build_ids.iter().map(|(path, id)| (path.as_path(), *id)).collect(),
            jit_maps: FxHashMap::default(),
            sideband,
            paths: Arc::new(paths.clone()),
            library,
        }
    }

    pub fn add(&mut self, map: &'a Map) -> &Mapping {
        let role = role(map);
        let owner = (role == Role::Anonymous).then_some(map.task.pid);
        let identity = (map.path.as_path(), [map.start, map.len, map.offset], map.build_id, owner);
        let next = self.mappings.len() as u32;
        let id = *self.ids.entry(identity).or_insert(next);
        if id == next {
            let mapping = self.describe(map, role);
            self.mappings.push(mapping);
        }
        &self.mappings[id as usize]
    }

    fn describe(&mut self, map: &Map, role: Role) -> Mapping {
        let (name, origin) = match role {
            Role::Anonymous if map.kind == MapKind::Code => {
                (format!("[JIT] tid {}", map.task.pid), Origin::Jit(self.jit_map(map.task.pid)))
            }
            _ => (base_name(&map.path), Origin::File),
        };
        let build_id = map.build_id.or_else(|| self.build_ids.get(map.path.as_path()).copied());
        let binary = self.library.binary(Wanted {
            role,
            path: map.path.clone(),
            build_id,
            architecture: self.sideband.architecture,
            paths: self.paths.clone(),
        });
        Mapping {
            id: self.mappings.len() as u32,
            path: map.path.clone(),
            name: name.into(),
            start: map.start,
            end: map.start.saturating_add(map.len),
            offset: map.offset,
            build_id,
            mode: map.mode,
            kind: map.kind,
            binary,
            origin,
            bias: OnceLock::new(),
        }
    }

    fn jit_map(&mut self, pid: u32) -> Arc<SymbolList> {
        let places = || self.paths.places(&PathBuf::from(format!("/tmp/perf-{pid}.map")), false);
        self.jit_maps.entry(pid).or_insert_with(|| SymbolList::jit(places()).into()).clone()
    }
}

fn role(map: &Map) -> Role {
    let path = map.path.to_string_lossy();
    if map.kind == MapKind::Raw {
        Role::LocalRaw
    } else if path.starts_with("[kernel.kallsyms]") {
        Role::Kernel
    } else if map.mode == hwtrace_plugin_api::Mode::KERNEL {
        Role::Module
    } else if path == "[vdso]" {
        Role::Vdso
    } else if ANONYMOUS.iter().any(|prefix| path.starts_with(prefix)) {
        Role::Anonymous
    } else {
        Role::Program
    }
}

fn base_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

//! Builds the model of the traced machine from the sideband, and corrects its code afterwards.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use hwtrace_capture::{Change, MapKind, Sideband, Task, TimedChange};
use hwtrace_plugin_api::{ContextId, Mode, NO_ID, NO_TIME};

use super::Mapping;
use super::address_space::{AddressSpace, SpaceEdit};
use super::catalog::Catalog;
use super::context::{Context, Contexts, is_guest};
use super::huge_pages::moved_text;
use super::jit::JitLoads;
use super::patches::PatchedCode;
use super::pokes::Pokes;
use super::regions::Regions;
use super::tasks::Tasks;
use crate::code::{Binary, BinaryCache, CodeFinder, CodePaths};
use crate::isa::ForeignIsa;

/// The threads and the address spaces of the traced machine, at every time in the recording.
pub struct Machine {
    pub(super) tasks: Tasks,
    pub(super) kernel: AddressSpace,
    /// The mapping of KPTI's trampoline. It is kept out of `kernel`, because finding its address
    /// means opening vmlinux, which few jobs need.
    pub(super) trampoline: Option<u32>,
    pub(super) pokes: Pokes,
    pub(super) patched: PatchedCode,
    /// The mapping for code that could be from one of several binaries.
    ambiguous: u32,
    mappings: Vec<Mapping>,
    /// Whether an importer gave the maps, which are then visible in every mode.
    pub is_imported: bool,
    pub(super) is_untimed: bool,
    has_switches: bool,
    pub(super) contexts: Contexts,
    pub(super) regions: Regions,
    finder: Arc<CodeFinder>,
    /// Where jitdump files and a kallsyms were looked for.
    searched: Vec<PathBuf>,
    /// A sentence for each jitdump file, or file of the kernel's, that is missing or in doubt.
    pub notes: Vec<String>,
    /// The instruction sets of the traces' plugins.
    pub foreign_isas: Vec<Box<dyn ForeignIsa>>,
    pub(super) has_estimated: AtomicBool,
}

impl Machine {
    /// Replays the sideband. No program is opened yet. APKs and jitdump files are, since they
    /// complete the maps, and so is kcore.
    pub fn new(sideband: &Sideband, paths: &CodePaths, cache: Arc<BinaryCache>) -> Self {
        let paths = &paths.with_files_of(sideband);
        let cache = cache.for_paths(paths);
        let mut catalog = Catalog::new(sideband, paths, &cache);
        let JitLoads { loads, mut notes, mut searched } = JitLoads::find(&catalog.resolver);
        notes.extend(catalog.kernel.notes(paths));
        // This is no error, since perf makes the folder only when it has something to keep there.
        let absent = paths.buildid_dir.as_ref().filter(|folder| !folder.exists());
        notes.extend(absent.map(|it| format!("--buildid-dir {} does not exist", it.display())));
        searched.extend(paths.binary_cache_places(sideband));
        searched.extend(paths.kallsyms.clone());
        let (mut loads, moved) = (loads.into_iter().peekable(), moved_text(sideband));
        let mut load_before = |time, tasks: &mut Tasks, catalog: &mut Catalog<'_>| {
            while let Some(load) = loads.next_if(|load| load.time < time) {
                // The thread that mapped the file may have ended, so the edit is the process's.
                let task = Task { tid: NO_ID, ..load.marker.task };
                tasks.map(load.time, task, catalog.add_jitted(&load));
            }
        };
        let mut tasks = Tasks::default();
        let (mut kernel, mut perf_maps) = (Vec::new(), 0);
        let mut pokes = Pokes::new();
        for (index, &TimedChange { time, cpu, ref change }) in sideband.changes.iter().enumerate() {
            load_before(time, &mut tasks, &mut catalog);
            match change {
                Change::Comm { task, name, exec } => tasks.name(time, *task, name, *exec),
                Change::Fork { task, parent, inherits_maps } => {
                    tasks.fork(time, *task, *parent, *inherits_maps);
                }
                Change::Runs { task } => tasks.run(time, cpu, *task),
                Change::Map(map) if map.len == 0 || is_guest(map.mode) => {}
                Change::Map(map) if map.mode == Mode::KERNEL && map.kind != MapKind::Raw => {
                    kernel.push((time, catalog.add(map)));
                    perf_maps = kernel.len();
                }
                Change::Map(map) => match moved.get(&index) {
                    Some(moved) => catalog
                        .add_moved(map, moved)
                        .into_iter()
                        .for_each(|edit| tasks.map(time, map.task, edit)),
                    None => tasks.map(time, map.task, catalog.add(map)),
                },
                Change::KernelSymbol { address, len, name, removed: false } => {
                    kernel
                        .push((time, SpaceEdit::map(catalog.add_generated(name, *address, *len))));
                }
                Change::TextPoke { address, old, new } => pokes.add(time, *address, old, new),
                // Trace can be dated later than it ran, so an exited process or a removed symbol
                // stays until it is replaced.
                Change::Exit { .. } | Change::KernelSymbol { removed: true, .. } => {}
            }
        }
        load_before(u64::MAX, &mut tasks, &mut catalog);
        // A module's size in its record can cover a module that was loaded later, so the late ones
        // are mapped after perf's.
        let time = kernel[..perf_maps].last().map_or(NO_TIME, |&(time, _)| time);
        let late = catalog.add_late_modules().iter().map(|module| (time, SpaceEdit::map(module)));
        kernel.splice(perf_maps..perf_maps, late);
        let trampoline = catalog.add_trampoline();
        let ambiguous = catalog.ambiguous();
        Self {
            tasks,
            trampoline,
            ambiguous,
            is_untimed: sideband.is_untimed,
            has_switches: sideband.has_switches,
            kernel: AddressSpace::new(kernel.iter().map(|(time, edit)| (*time, edit))),
            pokes,
            patched: PatchedCode::default(),
            is_imported: sideband.is_imported,
            finder: catalog.resolver.paths,
            searched,
            notes,
            mappings: catalog.mappings,
            contexts: Contexts::new(),
            regions: Regions::default(),
            foreign_isas: Vec::new(),
            has_estimated: AtomicBool::new(false),
        }
    }

    /// Makes inlined functions count as functions, in every mapping.
    pub fn show_inlined(&mut self) {
        self.mappings.iter_mut().for_each(|mapping| mapping.shows_inlined = true);
    }

    /// A context that is like `id`, and is only for the interval of time that begins at `start`.
    pub fn in_interval(&self, id: ContextId, start: u64) -> ContextId {
        self.contexts.in_interval(id, start, &self.tasks)
    }

    /// The CPUs that went offline or came online during the recording, as far as it shows.
    pub fn hotplugged_cpus(&self) -> impl Iterator<Item = u32> {
        self.tasks.hotplugged.iter().copied()
    }

    /// Where files were looked for that belong to no one mapping.
    pub fn searched_places(&self) -> impl Iterator<Item = PathBuf> {
        self.searched.iter().chain(self.finder.walked_folders()).cloned()
    }

    pub fn knows_thread(&self, tid: u32) -> bool {
        self.tasks.knows(tid)
    }

    /// Whether the sideband names every thread that can have been traced.
    pub fn knows_all_threads(&self) -> bool {
        self.has_switches || self.tasks.only_process().is_some()
    }

    /// The `[ambiguous]` mapping, for code that could be from one of several binaries.
    pub fn ambiguous(&self) -> &Mapping {
        self.mapping(self.ambiguous)
    }

    /// Stops using the file of the mapping `id` for code and symbols, in every process. If it only
    /// seemed to have been moved there, that memory is anonymous again.
    pub fn reject(&mut self, id: u32, reason: &str) {
        let (file, is_moved) = (self.mapping(id).file(), self.mapping(id).is_moved());
        if !is_moved {
            return self.replace_file(id, self.mapping(id).binary.rejected(reason));
        }
        for id in 0..self.mappings.len() as u32 {
            let moved = Some(self.mapping(id)).filter(|mapping| mapping.file() == file);
            if let Some(anonymous) = moved.and_then(|mapping| mapping.moved_onto) {
                self.mappings[id as usize] = Mapping { id, ..self.mapping(anonymous).clone() };
            }
        }
    }

    /// Replaces an instruction of the mapping `id` for the whole recording, in every process.
    pub fn patch(&mut self, id: u32, address: u64, word: u32) {
        let mapping = &self.mappings[id as usize];
        match mapping.mode {
            // A vmlinux is far too large to copy whole.
            Mode::KERNEL => self.patched.write(mapping, address, word),
            _ => self.replace_file(id, mapping.binary.patched(mapping.file_offset(address), word)),
        }
    }

    /// Gives `binary` to every mapping that has the same file as the mapping `id`.
    fn replace_file(&mut self, id: u32, binary: Arc<Binary>) {
        let file = self.mapping(id).file();
        for mapping in self.mappings.iter_mut().filter(|mapping| mapping.file() == file) {
            (mapping.binary, mapping.bias) = (binary.clone(), Default::default());
        }
    }

    /// Invalidates every context and region id. Call it after changing the code.
    pub fn forget_answers(&mut self) {
        (self.contexts, self.regions) = (Contexts::new(), Regions::default());
    }

    /// `ContextId(0)` is the context of which nothing is known.
    pub fn context(&self, id: ContextId) -> Option<&Context> {
        self.contexts.get(id)
    }

    /// Every mapping, in order of id.
    pub fn mappings(&self) -> std::slice::Iter<'_, Mapping> {
        self.mappings.iter()
    }

    pub(crate) fn mapping(&self, id: u32) -> &Mapping {
        &self.mappings[id as usize]
    }
}

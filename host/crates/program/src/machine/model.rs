//! Builds the model of the traced machine from the sideband, and corrects its code afterwards.

use std::sync::Arc;

use hwtrace_capture::{Change, MapKind, Sideband, TimedChange};
use hwtrace_plugin_api::{ContextId, Mode, NO_TIME};

use super::Mapping;
use super::address_space::{AddressSpace, SpaceEdit};
use super::catalog::Catalog;
use super::context::{Context, Contexts, is_guest};
use super::patches::PatchedCode;
use super::pokes::Pokes;
use super::regions::Regions;
use super::tasks::Tasks;
use crate::code::{Binary, BinaryCache, CodePaths};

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
}

impl Machine {
    /// Replays the sideband. No binary is opened yet.
    pub fn new(sideband: &Sideband, paths: &CodePaths, cache: Arc<BinaryCache>) -> Self {
        let mut catalog = Catalog::new(sideband, paths, &cache);
        let mut tasks = Tasks::default();
        let (mut kernel, mut perf_maps) = (Vec::new(), 0);
        let mut pokes = Pokes::new();
        for &TimedChange { time, cpu, ref change } in &sideband.changes {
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
                Change::Map(map) => tasks.map(time, map.task, catalog.add(map)),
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
        // A module's size in its record can cover a module that was loaded later, so the late ones
        // are mapped after perf's.
        let time = kernel[..perf_maps].last().map_or(NO_TIME, |&(time, _)| time);
        let late = catalog.add_late_modules().iter().map(|module| (time, SpaceEdit::map(module)));
        kernel.splice(perf_maps..perf_maps, late);
        let trampoline = catalog.add_trampoline();
        let ambiguous = catalog.add_ambiguous();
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
            mappings: catalog.mappings,
            contexts: Contexts::new(),
            regions: Regions::new(),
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

    /// Stops using the file of the mapping `id` for code and symbols, in every process.
    pub fn reject(&mut self, id: u32, reason: &str) {
        self.replace_file(id, self.mapping(id).binary.rejected(reason));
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
        (self.contexts, self.regions) = (Contexts::new(), Regions::new());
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

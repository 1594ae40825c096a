//! The traced machine: who ran when, and what each address held.

mod boot;
mod catalog;
mod context;
mod epochs;
mod inodes;
mod instructions;
mod interner;
mod kernel;
mod landing_pads;
mod layout;
mod mapping;
mod module;
mod patches;
mod pokes;
mod regions;
mod tasks;
mod timeline;
mod trampoline;

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use hwtrace_capture::{Change, MapKind, Sideband, TimedChange};
use hwtrace_plugin_api::{ContextId, Mode, NO_TIME, Region, Residence, Whereabouts};

use crate::code::{Binary, CodePaths, Library, Symbol, SymbolKind};
use catalog::Catalog;
use context::{Contexts, Version, View};
use layout::{Edit, Extent, Layout};
use patches::PatchedCode;
use pokes::Pokes;
use regions::{Code, Regions};
use tasks::{Tasks, Thread};
use timeline::ALWAYS;

pub use catalog::module_name;
pub use context::{Context, Stretch};
pub use epochs::{Epoch, EpochChoice};
pub use landing_pads::LandingPads;
pub use layout::MappedContent;
pub use mapping::Mapping;

/// The name of a binary, function or thread that could be one of several.
pub const AMBIGUOUS: &str = "[ambiguous]";

pub struct Machine {
    tasks: Tasks,
    kernel: Layout,
    /// The mapping of KPTI's trampoline, which is in no layout: finding its place reads the kernel.
    trampoline: Option<u32>,
    pokes: Pokes,
    patched: PatchedCode,
    mappings: Vec<Mapping>,
    /// Raw memory images stand for all of a thread's memory, whatever the mode.
    has_raw_memory: bool,
    is_untimed: bool,
    has_switches: bool,
    contexts: Contexts,
    regions: Regions,
}

impl Machine {
    /// Opens no binary.
    pub fn new(sideband: &Sideband, paths: &CodePaths, library: Arc<Library>) -> Self {
        let mut catalog = Catalog::new(sideband, paths, &library);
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
                    kernel.push((time, Edit::map(catalog.add(map))));
                    perf_maps = kernel.len();
                }
                Change::Map(map) => tasks.map(time, map.task, Edit::map(catalog.add(map))),
                Change::KernelSymbol { address, len, name, removed: false } => {
                    kernel.push((time, Edit::map(catalog.add_generated(name, *address, *len))));
                }
                Change::TextPoke { address, old, new } => pokes.add(time, *address, old, new),
                // Trace can be dated later than it ran, so what has ended stays until it is replaced.
                Change::Exit { .. } | Change::KernelSymbol { removed: true, .. } => {}
            }
        }
        // A module's size in its record can reach over a later module, so these go after perf's.
        let time = kernel[..perf_maps].last().map_or(NO_TIME, |&(time, _)| time);
        let late = catalog.add_late_modules().iter().map(|module| (time, Edit::map(module)));
        kernel.splice(perf_maps..perf_maps, late);
        let trampoline = catalog.add_trampoline();
        catalog.add_generated(AMBIGUOUS, 0, u64::MAX);
        if let Some(ambiguous) = catalog.mappings.last_mut() {
            (ambiguous.kind, ambiguous.mode) = (MapKind::Data, Mode::UNKNOWN);
        }
        Self {
            tasks,
            trampoline,
            is_untimed: sideband.is_untimed,
            has_switches: sideband.has_switches,
            kernel: Layout::new(kernel.iter().map(|(time, edit)| (*time, edit))),
            pokes,
            patched: PatchedCode::default(),
            has_raw_memory: catalog.mappings.iter().any(|mapping| mapping.kind == MapKind::Raw),
            mappings: catalog.mappings,
            contexts: Contexts::new(),
            regions: Regions::new(),
        }
    }

    /// Finds the context that is running. It is the last one if there is no time, or if the
    /// sideband has none to compare it with.
    pub fn locate(&self, who: &Whereabouts) -> Residence {
        let time = if who.time == NO_TIME || self.is_untimed { u64::MAX } else { who.time };
        let found = self.locate_at(&Whereabouts { time, ..*who });
        let span = match found.from..found.until {
            span if span == ALWAYS || self.is_untimed => ALWAYS,
            _ if who.time == NO_TIME => 0..1,
            span => span.start.max(1)..span.end,
        };
        Residence { from: span.start, until: span.end, ..found }
    }

    /// As [`locate`](Self::locate), with all times on the sideband's clock.
    pub fn locate_at(&self, who: &Whereabouts) -> Residence {
        let mut span = ALWAYS;
        let thread = self.tasks.thread(who.tid, who.cpu, who.time, &mut span);
        let version = |id| (id, *self.tasks.layout(id).versions.at(who.time, &mut span));
        let version = thread.process.map(version);
        let (context, space) = self.intern(who, thread, (version, None), None, &mut span);
        Residence { context, space, from: span.start, until: span.end }
    }

    /// The context of `thread` and its space. Narrows `span` to when the kernel's code holds.
    fn intern(
        &self,
        &Whereabouts { time: at, cpu, mode, .. }: &Whereabouts,
        mut thread: Thread,
        (process, rivals): (Option<Version>, Option<u32>),
        open_stretch: Option<Stretch>,
        span: &mut Range<u64>,
    ) -> (ContextId, u32) {
        let sees_as = if self.has_raw_memory { Mode::UNKNOWN } else { mode };
        let mut memory = View::default();
        if is_guest(sees_as) {
            thread.comm = Some(format!("[guest/{}]", thread.task.pid.cast_signed()).into());
        } else {
            (memory.process, memory.rivals) = (process, rivals);
        }
        if !is_guest(sees_as) && sees_as != Mode::USER {
            memory.kernel = Some(*self.kernel.versions.at(at, span));
            memory.pokes = *self.pokes.made.at(at, span);
        }
        // The kernel runs in one space for all processes, so that decoders share its blocks.
        let privileged = sees_as == Mode::KERNEL || sees_as == Mode::HYPERVISOR;
        let code = if privileged { View { process: None, rivals: None, ..memory } } else { memory };
        let (id, context) = self.contexts.intern(thread, cpu, mode, memory, code, open_stretch);
        (id, context.space)
    }

    /// The CPUs that went offline or came online during the recording, as far as it shows.
    pub fn hotplugged_cpus(&self) -> impl Iterator<Item = u32> {
        self.tasks.hotplugged.iter().copied()
    }

    pub fn knows_thread(&self, tid: u32) -> bool {
        self.tasks.knows(tid)
    }

    /// Whether a thread that the sideband does not know cannot have been traced.
    pub fn knows_all_threads(&self) -> bool {
        self.has_switches || self.tasks.only_process().is_some()
    }

    /// Stands for code that could be from one of several binaries.
    pub fn ambiguous(&self) -> &Mapping {
        &self.mappings[self.mappings.len() - 1]
    }

    /// Takes no more code or names from the file of the mapping `id`, in any process.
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

    /// Makes every context and region id void.
    pub fn forget_answers(&mut self) {
        (self.contexts, self.regions) = (Contexts::new(), Regions::new());
    }

    /// `ContextId(0)` is the context of which nothing is known.
    pub fn context(&self, id: ContextId) -> Option<&Context> {
        self.contexts.get(id)
    }

    /// The widest range around `address` that has one stretch of code, or none.
    pub fn region(&self, context: ContextId, address: u64) -> Region<'_> {
        let view = self.contexts.code(context);
        let (mut extent, source) = self.find(view, address);
        let mut code = Code { mapping: source, ..Code::default() };
        if let Some(mapping) = source.map(|id| self.mapping(id)) {
            (code.segments, code.is_generated) =
                (self.patched.segments(mapping), mapping.is_generated());
            if mapping.mode == Mode::KERNEL {
                let addresses;
                (addresses, code.patch) = self.pokes.around(address, view.pokes);
                extent.narrow(addresses);
            }
        }
        self.regions.lend(extent, code, address)
    }

    /// The mapping of a code or data address.
    pub fn mapping_at(&self, context: ContextId, address: u64) -> Option<&Mapping> {
        Some(self.mapping(self.find(self.context(context)?.memory, address).0.mapping?))
    }

    /// The mapping that a [`Region`] is part of.
    pub fn mapping_of(&self, region: u32) -> Option<&Mapping> {
        Some(self.mapping(self.regions.mapping_of(region)?))
    }

    /// Every mapping, in order of id.
    pub fn mappings(&self) -> std::slice::Iter<'_, Mapping> {
        self.mappings.iter()
    }

    /// The variable at `address`. Captures seldom have data mappings, and none names the file of
    /// a `.bss`, so this asks the binaries whose code is next below and next above.
    pub fn data_symbol(&self, context: ContextId, address: u64) -> Option<Symbol<'_>> {
        self.binaries_around(context, address)
            .filter_map(|mapping| mapping.symbol(address))
            .find(|symbol| symbol.kind != SymbolKind::Label)
    }

    /// Whether any of a page's `addresses` is in a binary that [`Machine::data_symbol`] would ask.
    pub fn has_variables(&self, context: ContextId, addresses: RangeInclusive<u64>) -> bool {
        self.binaries_around(context, *addresses.start())
            .any(|mapping| mapping.may_name(&addresses))
    }

    /// The binaries that may have a variable at `address`.
    pub fn binaries_around(
        &self,
        context: ContextId,
        address: u64,
    ) -> impl Iterator<Item = &Mapping> {
        let is_code = move |id| self.mapping(id).kind == MapKind::Code;
        self.layouts(self.context(context).map(|context| context.memory).unwrap_or_default())
            .flat_map(move |(layout, version)| layout.neighbours(version, address, is_code))
            .filter_map(|id| Some(self.mapping(id?)))
    }

    pub(crate) fn mapping(&self, id: u32) -> &Mapping {
        &self.mappings[id as usize]
    }

    fn layouts(&self, view: View) -> impl Iterator<Item = (&Layout, u32)> {
        let process = view.process.map(|(id, version)| (self.tasks.layout(id), version));
        process.into_iter().chain(view.kernel.map(|version| (&self.kernel, version)))
    }

    /// What is at `address`, and the mapping to take its code from.
    fn find(&self, view: View, address: u64) -> (Extent, Option<u32>) {
        let mut found = Extent { mapping: None, addresses: 0..=u64::MAX };
        if let Some(rivals) = self.contexts.rivals(view) {
            match self.find_among(rivals, address) {
                (extent @ Extent { mapping: None, .. }, _) => found = extent,
                answer => return answer,
            }
        }
        for (layout, version) in self.layouts(view) {
            let Extent { mapping, addresses } = layout.find(version, address);
            found.narrow(addresses);
            found.mapping = mapping;
            if mapping.is_some() {
                break;
            }
        }
        if found.mapping.is_none() && view.kernel.is_some() {
            self.find_trampoline(address, &mut found);
        }
        let source = found.mapping;
        (found, source)
    }

    /// Cuts `unmapped`, which is around `address`, down to KPTI's trampoline or to one side of it.
    fn find_trampoline(&self, address: u64, unmapped: &mut Extent) {
        let above_kernel =
            self.trampoline.map(|id| self.mapping(id)).filter(|it| address >= it.start);
        let Some(Range { start, end }) = above_kernel.and_then(Mapping::trampoline) else { return };
        if address < start {
            unmapped.narrow(0..=start - 1);
        } else if address >= end {
            unmapped.narrow(end..=u64::MAX);
        } else {
            unmapped.narrow(start..=end - 1);
            unmapped.mapping = self.trampoline;
        }
    }
}

pub fn is_guest(mode: Mode) -> bool {
    mode == Mode::GUEST_KERNEL || mode == Mode::GUEST_USER
}

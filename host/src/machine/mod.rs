//! The traced machine: who ran when, and what each address held.

mod catalog;
mod interner;
mod layout;
mod mapping;
mod tasks;
mod timeline;

use std::sync::Arc;

use hwtrace_plugin_api::{ContextId, Mode, NO_ID, NO_TIME, Region, Residence, Whereabouts};

pub use mapping::Mapping;

use crate::capture::{Change, MapKind, Sideband, Task, TimedChange};
use crate::code::{CodePaths, Library, Symbol};
use catalog::Catalog;
use interner::Interner;
use layout::{Edit, Extent, Layout};
use tasks::{ProcessId, Tasks, Thread};
use timeline::ALWAYS;

/// A thread on a CPU, in one mode, with one version of its name and maps.
#[derive(Debug)]
pub struct Context {
    /// This and the next two are `NO_ID` if unknown.
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    pub mode: Mode,
    /// As perf shows it.
    pub comm: Arc<str>,
    /// Contexts with the same `space` see the same code at every address.
    pub space: u32,
    /// What its data addresses can refer to.
    memory: View,
    /// What it can run.
    code: View,
}

/// The version of each address space that is in sight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct View {
    process: Option<(ProcessId, u32)>,
    kernel: Option<u32>,
}

pub struct Machine {
    tasks: Tasks,
    kernel: Layout,
    mappings: Vec<Mapping>,
    /// Raw memory images stand for all memory, whatever the mode.
    has_raw_memory: bool,
    contexts: Interner<(Thread, u32, Mode, View), Context>,
    spaces: Interner<View, ()>,
    regions: Interner<Extent, Option<u32>>,
}

impl Machine {
    /// Opens no file.
    pub fn new(sideband: &Sideband, paths: &CodePaths, library: Arc<Library>) -> Self {
        let mut catalog = Catalog::new(sideband, paths, &library);
        let mut tasks = Tasks::default();
        let mut kernel = Vec::new();
        for &TimedChange { time, cpu, ref change } in &sideband.changes {
            match change {
                Change::Comm { task, name, exec } => tasks.name(time, *task, name, *exec),
                Change::Fork { task, parent, inherits_maps } => {
                    tasks.fork(time, *task, *parent, *inherits_maps);
                }
                Change::Runs { task } => tasks.run(time, cpu, *task),
                Change::Map(map) if map.len > 0 && !is_guest(map.mode) => {
                    let mapping = catalog.add(map);
                    let edit =
                        Edit::Map { mapping: mapping.id, addresses: mapping.start..mapping.end };
                    if map.mode == Mode::KERNEL && map.kind != MapKind::Raw {
                        kernel.push((time, edit));
                    } else {
                        tasks.meet(time, map.task);
                        tasks.edit(time, map.task.pid, edit);
                    }
                }
                // A thread is still traced on its way out, and a fork announces a reused id.
                _ => {}
            }
        }
        let machine = Self {
            tasks,
            kernel: Layout::new(kernel.iter().map(|(time, edit)| (*time, edit))),
            has_raw_memory: catalog.mappings.iter().any(|mapping| mapping.kind == MapKind::Raw),
            mappings: catalog.mappings,
            contexts: Interner::new(),
            spaces: Interner::new(),
            regions: Interner::new(),
        };
        let nobody = Thread { task: Task { pid: NO_ID, tid: NO_ID }, process: None, comm: None };
        machine.intern_context(nobody, NO_ID, Mode::UNKNOWN, View::default());
        machine
    }

    /// Finds the context that is running. Trace with no time is taken to be from the end.
    pub fn locate(&self, whereabouts: &Whereabouts) -> Residence {
        let &Whereabouts { time, cpu, tid, mode } = whereabouts;
        let at = if time == NO_TIME { u64::MAX } else { time };
        let mut span = ALWAYS;
        let thread = self.tasks.thread(tid, cpu, at, &mut span);
        let mut memory = View::default();
        if self.has_raw_memory || !is_guest(mode) {
            let version = |process| *self.tasks.layout(process).versions.at(at, &mut span);
            memory.process = thread.process.zip(thread.process.map(version));
        }
        if mode != Mode::USER && !is_guest(mode) {
            memory.kernel = Some(*self.kernel.versions.at(at, &mut span));
        }
        if span != ALWAYS {
            span = if time == NO_TIME { 0..1 } else { span.start.max(1)..span.end };
        }
        let (context, space) = self.intern_context(thread, cpu, mode, memory);
        Residence { context, space, from: span.start, until: span.end }
    }

    fn intern_context(
        &self,
        thread: Thread,
        cpu: u32,
        mode: Mode,
        memory: View,
    ) -> (ContextId, u32) {
        let (id, context) = self.contexts.intern((thread, cpu, mode, memory), |(thread, ..)| {
            // All processes share the kernel's space, so that decoders share its blocks.
            let privileged = [Mode::KERNEL, Mode::HYPERVISOR].contains(&mode);
            let process = memory.process.filter(|_| self.has_raw_memory || !privileged);
            let code = View { process, ..memory };
            let Task { pid, tid } = thread.task;
            let comm = match &thread.comm {
                _ if is_guest(mode) && !self.has_raw_memory => {
                    format!("[guest/{}]", pid.cast_signed()).into()
                }
                Some(comm) => comm.clone(),
                None if tid == 0 => "swapper".into(),
                None => format!(":{}", tid.cast_signed()).into(),
            };
            Context {
                pid,
                tid,
                cpu,
                mode,
                comm,
                space: self.spaces.intern(code, |_| ()).0,
                memory,
                code,
            }
        });
        (ContextId(id), context.space)
    }

    /// `ContextId(0)` is the context of which nothing is known.
    pub fn context(&self, id: ContextId) -> Option<&Context> {
        self.contexts.get(id.0)
    }

    /// The widest range around `address` that has one stretch of code, or none.
    pub fn region(&self, context: ContextId, address: u64) -> Region<'_> {
        let view = self.context(context).map(|context| context.code).unwrap_or_default();
        let Extent { mapping, addresses } = self.find(view, address);
        let (mut start, mut last) = addresses.into_inner();
        let mut code: &[u8] = &[];
        for (at, bytes) in mapping.map(|id| self.mappings[id as usize].code()).unwrap_or_default() {
            let end = at.saturating_add(bytes.len() as u64);
            if address < at {
                last = last.min(at - 1);
            } else if address >= end {
                start = start.max(end);
            } else {
                (start, last) = (start.max(at), last.min(end - 1));
                code = &bytes[(start - at) as usize..=(last - at) as usize];
                break;
            }
        }
        let (id, _) = self.regions.intern(Extent { mapping, addresses: start..=last }, |_| mapping);
        Region { id, start, last, code: code.into() }
    }

    /// The mapping of a code or data address. Opens no file.
    pub fn mapping_at(&self, context: ContextId, address: u64) -> Option<&Mapping> {
        let id = self.find(self.context(context)?.memory, address).mapping?;
        self.mappings.get(id as usize)
    }

    /// The mapping that a [`Region`] is part of.
    pub fn mapping_of(&self, region: u32) -> Option<&Mapping> {
        self.mappings.get((*self.regions.get(region)?)? as usize)
    }

    /// Every mapping, in order of id.
    pub fn mappings(&self) -> std::slice::Iter<'_, Mapping> {
        self.mappings.iter()
    }

    /// The variable at `address`. Captures seldom have data mappings, and none names the file of
    /// a `.bss`, so this asks the binary whose code is next below.
    pub fn data_symbol(&self, context: ContextId, address: u64) -> Option<Symbol<'_>> {
        self.layouts(self.context(context)?.memory).find_map(|(layout, version)| {
            let mut below = layout.below(version, address).map(|id| &self.mappings[id as usize]);
            below.find(|mapping| mapping.kind == MapKind::Code)?.symbol(address)
        })
    }

    fn layouts(&self, view: View) -> impl Iterator<Item = (&Layout, u32)> {
        let process = view.process.map(|(id, version)| (self.tasks.layout(id), version));
        process.into_iter().chain(view.kernel.map(|version| (&self.kernel, version)))
    }

    fn find(&self, view: View, address: u64) -> Extent {
        let mut found = Extent { mapping: None, addresses: 0..=u64::MAX };
        for (layout, version) in self.layouts(view) {
            let Extent { mapping, addresses } = layout.find(version, address);
            let start = *addresses.start().max(found.addresses.start());
            let last = *addresses.end().min(found.addresses.end());
            found = Extent { mapping, addresses: start..=last };
            if mapping.is_some() {
                break;
            }
        }
        found
    }
}

fn is_guest(mode: Mode) -> bool {
    mode == Mode::GUEST_KERNEL || mode == Mode::GUEST_USER
}

//! Threads and processes through time, and which thread each CPU ran.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use hwtrace_capture::Task;
use hwtrace_plugin_api::{NO_ID, NO_TIME};
use rustc_hash::FxHashMap;

use super::address_space::{AddressSpace, SpaceEdit};
use super::map_names::AMBIGUOUS;
use super::timeline::Timeline;

/// An index into the processes. Unlike a pid, it is never reused.
pub(super) type ProcessId = u32;

/// A thread's name. It holds no text, so that a lookup neither hashes text nor counts references.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Comm {
    Unknown,
    /// An index into the distinct names.
    Named(u32),
    /// One of several threads that have different names.
    Ambiguous,
    /// The thread is running a virtual machine.
    Guest,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ThreadVersion {
    pub task: Task,
    pub process: Option<ProcessId>,
    pub comm: Comm,
}

#[derive(Default)]
struct ProcessHistory {
    /// The parent, and which of its edits made the maps that the fork copied.
    inherited: Option<(ProcessId, Range<usize>)>,
    /// Each with its time and its thread.
    edits: Vec<(u64, u32, SpaceEdit)>,
    /// How many edits there were after the last exec, if there was one.
    exec: Option<usize>,
    /// Built on first use: most processes of a system-wide capture never run.
    address_space: OnceLock<AddressSpace>,
}

#[derive(Default)]
pub(super) struct Tasks {
    threads: FxHashMap<u32, Timeline<ThreadVersion>>,
    names: Vec<Arc<str>>,
    name_indexes: FxHashMap<Arc<str>, u32>,
    processes: Vec<ProcessHistory>,
    latest_with_pid: FxHashMap<u32, ProcessId>,
    running: FxHashMap<u32, Timeline<u32>>,
    /// The CPUs on which the kernel's thread for taking them offline or online has run.
    pub hotplugged: BTreeSet<u32>,
}

/// These methods record changes, and must be called in order of time.
impl Tasks {
    pub fn name(&mut self, time: u64, task: Task, comm: &str, exec: bool) {
        let name = *self.name_indexes.entry(comm.into()).or_insert_with_key(|name| {
            self.names.push(name.clone());
            self.names.len() as u32 - 1
        });
        let thread = ThreadVersion { comm: Comm::Named(name), ..self.latest(task) };
        if exec {
            self.edit(time, thread.task, SpaceEdit::Exec);
        }
        // A thread's first name also holds for the time before it, unless it came with an exec.
        match self.threads.get_mut(&task.tid).map(Timeline::latest_mut) {
            Some(unnamed) if !exec && unnamed.comm == Comm::Unknown && unnamed.task == task => {
                *unnamed = thread
            }
            _ => self.update(time, thread),
        }
    }

    pub fn fork(&mut self, time: u64, task: Task, parent: Task, inherits_maps: bool) {
        if task.pid == task.tid && task.pid != parent.pid {
            let parent = self.latest_with_pid.get(&parent.pid).filter(|_| inherits_maps);
            let inherited = parent.map(|&parent| {
                let ProcessHistory { edits, exec, .. } = &self.processes[parent as usize];
                (parent, exec.unwrap_or(0)..edits.len())
            });
            self.latest_with_pid.insert(task.pid, self.processes.len() as ProcessId);
            self.processes.push(ProcessHistory { inherited, ..ProcessHistory::default() });
        }
        let comm = self.threads.get(&parent.tid).map_or(Comm::Unknown, |it| it.latest().comm);
        let process = self.process(task.pid);
        self.update(time, ThreadVersion { task, process, comm });
    }

    pub fn map(&mut self, time: u64, task: Task, edit: SpaceEdit) {
        self.add_thread(time, task);
        self.edit(time, task, edit);
    }

    /// Notes that `task` exists.
    fn add_thread(&mut self, time: u64, task: Task) -> ThreadVersion {
        let thread = self.latest(task);
        self.update(time, thread);
        thread
    }

    pub fn run(&mut self, time: u64, cpu: u32, task: Task) {
        let thread = self.add_thread(time, task);
        if let Comm::Named(name) = thread.comm
            && self.names[name as usize].strip_prefix("cpuhp/").map(str::parse) == Some(Ok(cpu))
        {
            self.hotplugged.insert(cpu);
        }
        self.running.entry(cpu).or_insert_with(|| Timeline::new(task.tid)).set(time, task.tid);
    }

    fn edit(&mut self, time: u64, task: Task, edit: SpaceEdit) {
        let Some(process) = self.process(task.pid) else { return };
        let process = &mut self.processes[process as usize];
        if matches!(edit, SpaceEdit::Exec) {
            process.exec = Some(process.edits.len() + 1);
        }
        process.edits.push((time, task.tid, edit));
    }

    /// The thread's latest state, or a new one if its tid was last seen in another process.
    fn latest(&mut self, task: Task) -> ThreadVersion {
        match self.threads.get(&task.tid).map(Timeline::latest) {
            Some(thread) if task.pid == NO_ID => *thread,
            known => {
                let same = known.filter(|thread| [task.pid, NO_ID].contains(&thread.task.pid));
                let comm = same.map_or(Comm::Unknown, |thread| thread.comm);
                ThreadVersion { task, process: self.process(task.pid), comm }
            }
        }
    }

    fn process(&mut self, pid: u32) -> Option<ProcessId> {
        let new = || {
            self.processes.push(ProcessHistory::default());
            self.processes.len() as ProcessId - 1
        };
        (pid != NO_ID).then(|| *self.latest_with_pid.entry(pid).or_insert_with(new))
    }

    fn update(&mut self, time: u64, thread: ThreadVersion) {
        if thread.task.tid != NO_ID {
            let history = self.threads.entry(thread.task.tid);
            history.or_insert_with(|| Timeline::new(thread)).set(time, thread);
        }
    }
}

/// These methods answer questions, once all changes are recorded.
impl Tasks {
    /// The thread `tid` at `time`, or for `NO_ID` the one on `cpu`. Narrows `span` to when the
    /// answer holds.
    pub fn thread(&self, tid: u32, cpu: u32, time: u64, span: &mut Range<u64>) -> ThreadVersion {
        let tid = if tid == NO_ID { self.tid_on(cpu, time, span) } else { tid };
        if let Some(history) = self.threads.get(&tid) {
            return *history.at(time, span);
        }
        let (pid, process) = match tid {
            0 => (0, None),
            NO_ID => self.only_process().map_or((NO_ID, None), |pid| (pid, Some(0))),
            _ => (NO_ID, None),
        };
        ThreadVersion { task: Task { pid, tid }, process, comm: Comm::Unknown }
    }

    /// The name of `thread`, as perf shows it.
    pub fn comm(&self, ThreadVersion { task, comm, .. }: ThreadVersion) -> Arc<str> {
        match comm {
            Comm::Named(name) => self.names[name as usize].clone(),
            Comm::Ambiguous => AMBIGUOUS.into(),
            Comm::Guest => format!("[guest/{}]", task.pid.cast_signed()).into(),
            Comm::Unknown if task.tid == 0 => "swapper".into(),
            Comm::Unknown => format!(":{}", task.tid.cast_signed()).into(),
        }
    }

    fn tid_on(&self, cpu: u32, time: u64, span: &mut Range<u64>) -> u32 {
        match self.running.get(&cpu) {
            Some(running) => *running.at(time, span),
            None if self.threads.len() == 1 => self.threads.keys().copied().next().unwrap_or(NO_ID),
            None => NO_ID,
        }
    }

    pub fn knows(&self, tid: u32) -> bool {
        self.threads.contains_key(&tid)
    }

    /// Whether `thread` changed its own address space at `time`.
    pub fn has_edited(&self, thread: &ThreadVersion, time: u64) -> bool {
        let edits = thread.process.map_or(&[][..], |id| &self.processes[id as usize].edits);
        let edit = edits.get(edits.partition_point(|&(made, ..)| made < time));
        edit.is_some_and(|&(made, tid, _)| (made, tid) == (time, thread.task.tid))
    }

    /// The address spaces that changed during the recording.
    pub fn changed_address_spaces(&self) -> impl Iterator<Item = &AddressSpace> {
        let has_changed = |process: &ProcessHistory| process.edits.iter().any(|it| it.0 != NO_TIME);
        let changed = (0..).zip(&self.processes).filter(move |(_, process)| has_changed(process));
        changed.map(|(id, _)| self.address_space(id))
    }

    pub fn only_process(&self) -> Option<u32> {
        self.latest_with_pid.keys().next().copied().filter(|_| self.processes.len() == 1)
    }

    pub fn address_space(&self, process: ProcessId) -> &AddressSpace {
        let process = &self.processes[process as usize];
        process.address_space.get_or_init(|| {
            let mut ancestry = Vec::new();
            let mut inherited = &process.inherited;
            while let Some((parent, edits)) = inherited {
                let parent = &self.processes[*parent as usize];
                ancestry.push(&parent.edits[edits.clone()]);
                // A parent that had called exec kept nothing of its own parent.
                inherited = if edits.start == 0 { &parent.inherited } else { &None };
            }
            let ancestry = ancestry.into_iter().rev().flatten().map(|(.., edit)| (NO_TIME, edit));
            AddressSpace::new(
                ancestry.chain(process.edits.iter().map(|(time, _, edit)| (*time, edit))),
            )
        })
    }
}

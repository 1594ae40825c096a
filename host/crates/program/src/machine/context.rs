//! Contexts: a thread, and the versions of the address spaces that it sees.

use std::sync::Arc;

use hwtrace_capture::Task;
use hwtrace_plugin_api::{ContextId, Mode, NO_ID};

use super::interner::Interner;
use super::tasks::{Comm, ProcessId, Tasks, ThreadVersion};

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
    /// Set if the sideband does not settle which thread or which code ran. It is the part of the
    /// trace that this context is for, which trial decodes may then settle.
    pub open_stretch: Option<Stretch>,
    /// The start of the interval of time that it is for, if a result keeps intervals apart.
    pub interval: Option<u64>,
}

/// Part of a chunk, as one thread or CPU ran it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stretch {
    pub trace: usize,
    pub chunk: usize,
    pub cpu: u32,
    /// `NO_ID` if the trace does not name the thread.
    pub tid: u32,
    /// Offsets in the chunk; `end` is exclusive.
    pub start: u64,
    pub end: u64,
}

/// A process, and a version of its address space.
pub(super) type SpaceVersion = (ProcessId, u32);

/// Which code a decoder gets at an address where epochs have different code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EpochChoice {
    /// The code of the candidate with this rank, where 0 is the latest, to test whether it fits the
    /// trace.
    Trial(usize),
    /// The latest candidate's code, named `[ambiguous]`. This is for when all decode to the same
    /// addresses.
    Alike,
    /// No code, since a wrong choice would invent instructions.
    Undecided,
}

/// The address spaces that a part of the trace may have run in, when the sideband does not say
/// which.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct CandidateSpaces {
    /// The latest first.
    pub versions: Arc<[SpaceVersion]>,
    pub choice: EpochChoice,
}

/// The versions of the user and kernel address spaces that a context sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct VisibleSpaces {
    pub process: Option<SpaceVersion>,
    /// The id of the [`CandidateSpaces`], if there are several. `process` is then the latest of
    /// them.
    pub candidates: Option<u32>,
    pub kernel: Option<u32>,
    /// How many times the kernel has patched itself.
    pub pokes: usize,
}

/// All that tells one context from another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ContextKey {
    pub thread: ThreadVersion,
    pub cpu: u32,
    pub mode: Mode,
    pub memory: VisibleSpaces,
    pub open_stretch: Option<Stretch>,
    pub interval: Option<u64>,
}

pub(super) struct Contexts {
    contexts: Interner<ContextKey, Context>,
    spaces: Interner<VisibleSpaces>,
    /// One of the contexts that see each memory.
    by_memory: Interner<VisibleSpaces, ContextId>,
    candidates: Interner<CandidateSpaces>,
}

impl Contexts {
    pub fn new() -> Self {
        let (contexts, spaces, by_memory, candidates) = Default::default();
        let contexts = Self { contexts, spaces, by_memory, candidates };
        let task = Task { pid: NO_ID, tid: NO_ID };
        let nobody = ContextKey {
            thread: ThreadVersion { task, process: None, comm: Comm::Unknown },
            cpu: NO_ID,
            mode: Mode::UNKNOWN,
            memory: VisibleSpaces::default(),
            open_stretch: None,
            interval: None,
        };
        contexts.intern(nobody, nobody.memory, &Tasks::default());
        contexts
    }

    /// `code` is the part of the key's memory that the thread can run.
    pub fn intern(
        &self,
        key: ContextKey,
        code: VisibleSpaces,
        tasks: &Tasks,
    ) -> (ContextId, &Context) {
        let (id, context) = self.contexts.intern(key, |_| {
            let ContextKey { thread, cpu, mode, open_stretch, interval, .. } = key;
            let (Task { pid, tid }, (space, ())) = (thread.task, self.spaces.intern(code, |_| ()));
            Context { pid, tid, cpu, mode, comm: tasks.comm(thread), space, open_stretch, interval }
        });
        (ContextId(id), context)
    }

    pub fn in_interval(&self, id: ContextId, start: u64, tasks: &Tasks) -> ContextId {
        let Some(&key) = self.contexts.key(id.0) else { return id };
        self.intern(ContextKey { interval: Some(start), ..key }, self.code(id), tasks).0
    }

    pub fn get(&self, id: ContextId) -> Option<&Context> {
        self.contexts.get(id.0)
    }

    pub fn intern_candidates(&self, candidates: CandidateSpaces) -> u32 {
        self.candidates.intern(candidates, |_| ()).0
    }

    pub fn candidates(&self, view: VisibleSpaces) -> Option<&CandidateSpaces> {
        self.candidates.key(view.candidates?)
    }

    /// What a context's data addresses can refer to.
    pub fn memory(&self, id: ContextId) -> VisibleSpaces {
        self.contexts.key(id.0).map(|key| key.memory).unwrap_or_default()
    }

    pub fn representative_of_memory(&self, id: ContextId) -> ContextId {
        *self.by_memory.intern(self.memory(id), |_| id).1
    }

    /// What a context can run.
    pub fn code(&self, id: ContextId) -> VisibleSpaces {
        self.get(id).and_then(|context| self.spaces.key(context.space)).copied().unwrap_or_default()
    }
}

/// Whether `mode` is that of a virtual machine, whose memory the capture does not describe.
pub fn is_guest(mode: Mode) -> bool {
    mode == Mode::GUEST_KERNEL || mode == Mode::GUEST_USER
}

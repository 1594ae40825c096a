//! Contexts: a thread, and the versions of the address spaces that it sees.

use std::sync::Arc;

use hwtrace_capture::Task;
use hwtrace_plugin_api::{ContextId, Mode, NO_ID};

use super::interner::Interner;
use super::tasks::{ProcessId, ThreadVersion};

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
    /// What its data addresses can refer to.
    pub(super) memory: VisibleSpaces,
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

pub(super) struct Contexts {
    contexts: Interner<(ThreadVersion, u32, Mode, VisibleSpaces, Option<Stretch>), Context>,
    spaces: Interner<VisibleSpaces, VisibleSpaces>,
    candidates: Interner<CandidateSpaces, CandidateSpaces>,
}

impl Contexts {
    pub fn new() -> Self {
        let contexts = Self {
            contexts: Interner::new(),
            spaces: Interner::new(),
            candidates: Interner::new(),
        };
        let nobody =
            ThreadVersion { task: Task { pid: NO_ID, tid: NO_ID }, process: None, comm: None };
        contexts.intern(
            nobody,
            NO_ID,
            Mode::UNKNOWN,
            VisibleSpaces::default(),
            VisibleSpaces::default(),
            None,
        );
        contexts
    }

    /// `code` is the part of `memory` that the thread can run.
    pub fn intern(
        &self,
        thread: ThreadVersion,
        cpu: u32,
        mode: Mode,
        memory: VisibleSpaces,
        code: VisibleSpaces,
        open_stretch: Option<Stretch>,
    ) -> (ContextId, &Context) {
        let key = (thread, cpu, mode, memory, open_stretch);
        let (id, context) = self.contexts.intern(key, |(thread, ..)| {
            let Task { pid, tid } = thread.task;
            let comm = match &thread.comm {
                Some(comm) => comm.clone(),
                None if tid == 0 => "swapper".into(),
                None => format!(":{}", tid.cast_signed()).into(),
            };
            let (space, _) = self.spaces.intern(code, |&code| code);
            Context { pid, tid, cpu, mode, comm, space, open_stretch, memory }
        });
        (ContextId(id), context)
    }

    pub fn get(&self, id: ContextId) -> Option<&Context> {
        self.contexts.get(id.0)
    }

    pub fn intern_candidates(&self, candidates: CandidateSpaces) -> u32 {
        self.candidates.intern(candidates, CandidateSpaces::clone).0
    }

    pub fn candidates(&self, view: VisibleSpaces) -> Option<&CandidateSpaces> {
        self.candidates.get(view.candidates?)
    }

    /// What a context can run.
    pub fn code(&self, id: ContextId) -> VisibleSpaces {
        self.get(id).and_then(|context| self.spaces.get(context.space)).copied().unwrap_or_default()
    }
}

/// Whether `mode` is that of a virtual machine, whose memory the capture does not describe.
pub fn is_guest(mode: Mode) -> bool {
    mode == Mode::GUEST_KERNEL || mode == Mode::GUEST_USER
}

//! Who is running, and what they can see.

use std::sync::Arc;

use hwtrace_capture::Task;
use hwtrace_plugin_api::{ContextId, Mode, NO_ID};

use super::EpochChoice;
use super::interner::Interner;
use super::tasks::{ProcessId, Thread};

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
    /// The trace that it stands for, if the capture leaves open who ran that, or with which code.
    pub open_stretch: Option<Stretch>,
    /// What its data addresses can refer to.
    pub(super) memory: View,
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
pub(super) type Version = (ProcessId, u32);

/// Address spaces of which it is not known which one the trace ran in.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Rivals {
    /// The latest first.
    pub versions: Arc<[Version]>,
    pub choice: EpochChoice,
}

/// The version of each address space that is in sight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct View {
    pub process: Option<Version>,
    /// The id of the [`Rivals`] of which `process` is only the latest.
    pub rivals: Option<u32>,
    pub kernel: Option<u32>,
    /// How many times the kernel has patched itself.
    pub pokes: usize,
}

pub(super) struct Contexts {
    contexts: Interner<(Thread, u32, Mode, View, Option<Stretch>), Context>,
    spaces: Interner<View, View>,
    rivals: Interner<Rivals, Rivals>,
}

impl Contexts {
    pub fn new() -> Self {
        let contexts =
            Self { contexts: Interner::new(), spaces: Interner::new(), rivals: Interner::new() };
        let nobody = Thread { task: Task { pid: NO_ID, tid: NO_ID }, process: None, comm: None };
        contexts.intern(nobody, NO_ID, Mode::UNKNOWN, View::default(), View::default(), None);
        contexts
    }

    /// `code` is the part of `memory` that the thread can run.
    pub fn intern(
        &self,
        thread: Thread,
        cpu: u32,
        mode: Mode,
        memory: View,
        code: View,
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

    pub fn intern_rivals(&self, rivals: Rivals) -> u32 {
        self.rivals.intern(rivals, Rivals::clone).0
    }

    pub fn rivals(&self, view: View) -> Option<&Rivals> {
        self.rivals.get(view.rivals?)
    }

    /// What a context can run.
    pub fn code(&self, id: ContextId) -> View {
        self.get(id).and_then(|context| self.spaces.get(context.space)).copied().unwrap_or_default()
    }
}

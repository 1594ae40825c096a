//! Who is running, and what they can see.

use std::sync::Arc;

use hwtrace_plugin_api::{ContextId, Mode, NO_ID};

use super::interner::Interner;
use super::tasks::{ProcessId, Thread};
use crate::capture::Task;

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
    pub(super) memory: View,
}

/// The version of each address space that is in sight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct View {
    pub process: Option<(ProcessId, u32)>,
    pub kernel: Option<u32>,
    /// How many times the kernel has patched itself.
    pub pokes: usize,
}

pub(super) struct Contexts {
    contexts: Interner<(Thread, u32, Mode, View), Context>,
    spaces: Interner<View, View>,
}

impl Contexts {
    pub fn new() -> Self {
        let contexts = Self { contexts: Interner::new(), spaces: Interner::new() };
        let nobody = Thread { task: Task { pid: NO_ID, tid: NO_ID }, process: None, comm: None };
        contexts.intern(nobody, NO_ID, Mode::UNKNOWN, View::default(), View::default());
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
    ) -> (ContextId, &Context) {
        let (id, context) = self.contexts.intern((thread, cpu, mode, memory), |(thread, ..)| {
            let Task { pid, tid } = thread.task;
            let comm = match &thread.comm {
                Some(comm) => comm.clone(),
                None if tid == 0 => "swapper".into(),
                None => format!(":{}", tid.cast_signed()).into(),
            };
            let (space, _) = self.spaces.intern(code, |&code| code);
            Context { pid, tid, cpu, mode, comm, space, memory }
        });
        (ContextId(id), context)
    }

    pub fn get(&self, id: ContextId) -> Option<&Context> {
        self.contexts.get(id.0)
    }

    /// What a context can run.
    pub fn code(&self, id: ContextId) -> View {
        self.get(id).and_then(|context| self.spaces.get(context.space)).copied().unwrap_or_default()
    }
}

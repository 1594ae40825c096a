//! How a decode reaches its caller while it runs. The engine itself never prints or exits.

use hwtrace_capture::Result;

use crate::plugin::PluginTask;

/// Why a plugin that has passed a limit on its output is taken to be stuck.
pub(crate) const NO_PROGRESS: &str = "it keeps returning output and makes no progress";

/// A piece of work, with its size.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// One decode of this many bytes of trace.
    Bytes(u64),
    /// This many captures, whose own decodes may run side by side.
    Captures(u64),
}

/// Is called, from any thread, with each further amount of work done. It is dropped at the end.
pub type Advance<'m> = Box<dyn Fn(u64) + Sync + 'm>;

/// Watches decodes. By default, each method ignores what it is told.
pub trait Monitor: Sync {
    /// A piece of work begins. One answer can take several decodes, some of them short trials.
    fn start(&self, _work: Work) -> Advance<'_> {
        Box::new(|_| {})
    }

    /// Is asked, on any thread, before each unit of trace. To cancel the decode, it returns an
    /// [`Error::Caller`](hwtrace_capture::Error::Caller).
    fn may_go_on(&self) -> Result<()> {
        Ok(())
    }

    /// A warning that should be shown at once, because the user may want to interrupt the work.
    fn warn(&self, _line: &str) {}

    /// A plugin is in an endless loop. Nothing can unwind through its code, so the decode will
    /// never return, and ending the process is the only way out.
    fn plugin_is_stuck(&self, _task: &PluginTask, _reason: &str) {}
}

/// The monitor that ignores everything.
pub struct Silent;

impl Monitor for Silent {}

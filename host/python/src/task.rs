//! Work on another thread, which Python waits for without the GIL and can interrupt.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use hwtrace_api::{Error, Host, Monitor, PluginTask, Result};
use pyo3::exceptions::{PyRuntimeError, PyTimeoutError};
use pyo3::prelude::*;

use crate::errors::{PluginError, exception};

/// How often a waiting thread looks for signals.
const TICK: Duration = Duration::from_millis(20);
/// How long cancelled work gets to remove its partial files. A plugin that hangs is left behind.
const GRACE: Duration = Duration::from_secs(1);
/// How many values the work may be ahead of its reader.
const AHEAD: usize = 4;
/// That of a program's first thread, where the library's caller usually runs.
const STACK_BYTES: usize = 8 << 20;

/// Hears from one task's decodes, and tells them when to stop.
#[derive(Default)]
pub struct Watcher {
    is_cancelled: AtomicBool,
    /// What to say of a plugin that is in an endless loop.
    stuck: OnceLock<String>,
}

impl Monitor for Watcher {
    fn may_go_on(&self) -> Result<()> {
        if self.is_cancelled.load(Ordering::Relaxed) { Err(cancelled()) } else { Ok(()) }
    }

    fn warn(&self, line: &str) {
        Python::try_attach(|py| {
            let logger = py.import("logging")?.call_method1("getLogger", ("hwtrace",))?;
            logger.call_method1("warning", ("%s", line)).map(drop)
        });
    }

    fn plugin_is_stuck(&self, task: &PluginTask, reason: &str) {
        self.stuck.get_or_init(|| format!("{}: {reason}", task.name()));
        // The process is the user's and must go on, so only this thread is given up.
        loop {
            thread::park();
        }
    }
}

fn cancelled() -> Error {
    Error::Caller("the decode was cancelled".into())
}

/// Passes a value to the task's reader. It waits while that is behind, and fails if that has gone.
pub type Emit<'e, T> = &'e dyn Fn(T) -> Result<()>;

/// What a task starts from.
#[derive(Clone)]
pub struct Runner {
    pub host: Host,
    pub time_limit: Option<Duration>,
}

impl Runner {
    /// Starts `work`, whose values are those that it emits and then the one that it returns.
    pub fn start<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Host, Emit<'_, T>) -> Result<T> + Send + 'static,
    ) -> PyResult<Task<T>> {
        let (mut host, watcher) = (self.host.clone(), Arc::<Watcher>::default());
        host.monitor = watcher.clone();
        let (sender, values) = mpsc::sync_channel(AHEAD);
        let run = move || {
            let last = work(&host, &|value| sender.send(Ok(value)).map_err(|_| cancelled()));
            // If the reader has gone, nobody is left to tell.
            let _ = sender.send(last);
        };
        let thread = thread::Builder::new().name("hwtrace".into()).stack_size(STACK_BYTES);
        let thread = thread.spawn(run)?;
        let (time_limit, started) = (self.time_limit, Instant::now());
        Ok(Task { values, watcher, thread, time_limit, started })
    }

    /// Waits for the result of `work`.
    pub fn run<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Host) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        self.start(|host, _| work(host))?.next(py)
    }
}

/// Dropping it cancels the work.
pub struct Task<T> {
    values: Receiver<Result<T>>,
    watcher: Arc<Watcher>,
    thread: JoinHandle<()>,
    time_limit: Option<Duration>,
    started: Instant,
}

impl<T: Send> Task<T> {
    /// Waits for the next value.
    pub fn next(&mut self, py: Python<'_>) -> PyResult<T> {
        loop {
            if let Err(reason) = self.may_wait(py) {
                py.detach(|| Self::stop(self));
                return Err(reason);
            }
            let values = &mut self.values;
            match py.detach(move || values.recv_timeout(TICK)) {
                Ok(value) => return value.map_err(exception),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(PyRuntimeError::new_err("hwtrace panicked; stderr says where"));
                }
            }
        }
    }

    fn may_wait(&self, py: Python<'_>) -> PyResult<()> {
        if let Some(reason) = self.watcher.stuck.get() {
            return Err(PluginError::new_err(reason.clone()));
        }
        if let Some(limit) = self.time_limit.filter(|&limit| self.started.elapsed() > limit) {
            let reason = format!("still at work after the time limit of {limit:?}");
            return Err(PyTimeoutError::new_err(reason));
        }
        py.check_signals()
    }

    fn stop(&mut self) {
        self.watcher.is_cancelled.store(true, Ordering::Relaxed);
        let since = Instant::now();
        while !self.thread.is_finished() && since.elapsed() < GRACE {
            let _ = self.values.recv_timeout(TICK);
        }
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.watcher.is_cancelled.store(true, Ordering::Relaxed);
    }
}

//! Ends a job that passes its time limit, and names a plugin that has stopped answering.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use hwtrace_api::text::printable;
use hwtrace_api::{PluginOrigin, PluginTask, Registry};

use crate::signals::abort;
use crate::terminal::tell;

/// How long a loaded plugin may give no sign of life before the user is told.
const PATIENCE: Duration = Duration::from_secs(30);
/// Nobody watches a batch, so there a job ends once its plugin has been silent for this many times
/// as long.
const UNATTENDED_PATIENCES: u32 = 20;
const TICK: Duration = Duration::from_millis(50);

struct WatchedJob {
    capture: PathBuf,
    started: Instant,
}

pub struct Watchdog {
    /// The running jobs, by their callers' numbers.
    jobs: Mutex<BTreeMap<usize, WatchedJob>>,
    /// `None` if all the plugins are built in. Their threads may wait for each other.
    patience: Option<Duration>,
    limit: Option<Duration>,
}

impl Watchdog {
    pub fn new(registry: &Registry, limit: Option<Duration>, patience: Option<Duration>) -> Self {
        let has_loaded = registry.plugins().iter().any(|it| it.origin != PluginOrigin::BuiltIn);
        let patience = has_loaded.then_some(patience.unwrap_or(PATIENCE));
        Self { jobs: Mutex::default(), patience, limit }
    }

    /// Does `work` as the process's only job, which ends with it at the time limit.
    pub fn only_job<T>(&self, capture: &Path, work: impl FnOnce() -> T) -> T {
        self.during(false, |_, reason| abort(&[reason]), || self.job(0, capture, work))
    }

    /// Watches the [jobs](Self::job) that `work` runs. Nothing can interrupt a plugin, so `end` must
    /// end the process. It is given the number of the job at fault, and the reason.
    pub fn during<T>(
        &self,
        is_unattended: bool,
        end: impl FnOnce(usize, &str) + Send,
        work: impl FnOnce() -> T,
    ) -> T {
        if self.limit.or(self.patience).is_none() {
            return work();
        }
        std::thread::scope(|scope| {
            let (_working, done) = mpsc::channel();
            scope.spawn(move || self.watch(&done, is_unattended).map(|(job, why)| end(job, &why)));
            work()
        })
    }

    pub fn job<T>(&self, number: usize, capture: &Path, work: impl FnOnce() -> T) -> T {
        let job = WatchedJob { capture: capture.to_owned(), started: Instant::now() };
        self.jobs().insert(number, job);
        let result = work();
        self.jobs().remove(&number);
        result
    }

    fn jobs(&self) -> MutexGuard<'_, BTreeMap<usize, WatchedJob>> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until the work is `done`, or until a job must end.
    fn watch(&self, done: &mpsc::Receiver<()>, is_unattended: bool) -> Option<(usize, String)> {
        let (mut silences, mut named) = (BTreeMap::new(), BTreeSet::new());
        while done.recv_timeout(TICK) == Err(mpsc::RecvTimeoutError::Timeout) {
            let (calls, jobs) = (PluginTask::running(), self.jobs());
            // Ticks are counted, so that the time for which the process is stopped is not.
            let silence = |id| silences.get(&id).map_or(Duration::ZERO, |&before| before + TICK);
            silences = BTreeMap::from_iter(calls.iter().map(|call| (call.id, silence(call.id))));
            for (&number, job) in jobs.iter() {
                // A job that merges or compares has more captures than the one that names it.
                let own =
                    calls.iter().filter(|it| jobs.len() == 1 || it.task.file() == job.capture);
                let slowest =
                    own.map(|it| (it.task.name(), silences[&it.id])).max_by_key(|it| it.1);
                if let Some(limit) = self.limit.filter(|&limit| job.started.elapsed() > limit) {
                    let capture = job.capture.to_string_lossy();
                    let who = slowest.map_or(printable(&capture), |(task, _)| task.into());
                    let reason = format!("{who}: still at work after the time limit of {limit:?}");
                    return Some((number, reason));
                }
                let Some(((task, silence), patience)) = slowest.zip(self.patience) else {
                    continue;
                };
                let is_silent_for = |time| format!("{task}: it has not answered for {time:?}");
                let most = patience * UNATTENDED_PATIENCES;
                if is_unattended && self.limit.is_none() && silence >= most {
                    return Some((number, is_silent_for(most) + "; --time-limit can allow more"));
                }
                if silence >= patience && named.insert(task.to_owned()) {
                    tell(&(is_silent_for(patience) + ", and may have hung"));
                }
            }
        }
        None
    }
}

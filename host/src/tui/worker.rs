//! The thread that decodes, so that keys work meanwhile.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};

use hwtrace_api::{Advance, Error, Host, Monitor, PluginTask, Result, Work};

use super::question::Questioner;
use super::request::Request;
use super::view::View;
use crate::job::Job;
use crate::outputs::OutputSettings;
use crate::terminal::Terminal;
use crate::watchdog::Watchdog;

/// As much as the main thread has, on which every other command asks its question.
const STACK_BYTES: usize = 8 << 20;

/// Requests are numbered. Only the latest is wanted, and the decode of any other is cancelled.
pub struct Worker {
    requests: Sender<(u64, Request)>,
    replies: Receiver<(u64, Result<View>)>,
    progress: Arc<Progress>,
}

#[derive(Default)]
struct Progress {
    /// The numbers of the request that the browser wants, and of the one that is being answered.
    wanted: AtomicU64,
    running: AtomicU64,
    done_bytes: AtomicU64,
    total_bytes: AtomicU64,
}

impl Progress {
    fn is_cancelled(&self) -> bool {
        self.wanted.load(Relaxed) != self.running.load(Relaxed)
    }
}

impl Monitor for Progress {
    fn start(&self, work: Work) -> Advance<'_> {
        let (Work::Bytes(total) | Work::Captures(total)) = work;
        self.done_bytes.store(0, Relaxed);
        self.total_bytes.store(total, Relaxed);
        Box::new(|done| _ = self.done_bytes.fetch_add(done, Relaxed))
    }

    fn warn(&self, line: &str) {
        Terminal::new(false).warn(line);
    }

    fn plugin_is_stuck(&self, task: &PluginTask, reason: &str) {
        Terminal::new(false).plugin_is_stuck(task, reason);
    }
}

impl Worker {
    /// The first request opens the job's capture.
    pub fn start(
        mut host: Host,
        watchdog: Watchdog,
        job: Job,
        settings: OutputSettings,
    ) -> Result<Self> {
        let (requests, inbox) = mpsc::channel::<(u64, Request)>();
        let (outbox, replies) = mpsc::channel();
        let progress = Arc::<Progress>::default();
        host.monitor = progress.clone();
        let shared = progress.clone();
        let serve = move || {
            let mut questioner = None;
            for (number, request) in inbox {
                shared.running.store(number, Relaxed);
                shared.total_bytes.store(0, Relaxed);
                if shared.is_cancelled() {
                    continue;
                }
                let view = watchdog.only_job(&job.input(), || {
                    let questioner = match &mut questioner {
                        Some(questioner) => questioner,
                        None => {
                            questioner.insert(Questioner::new(job.open(&host)?, settings.clone()))
                        }
                    };
                    questioner.view(request)
                });
                // The browser may have quit.
                let _ = outbox.send((number, view));
            }
        };
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(serve);
        // Nothing waits for it to end, since it may be reading a pipe that never does.
        thread.map_err(Error::io("cannot start a thread"))?;
        Ok(Self { requests, replies, progress })
    }

    pub fn ask(&self, request: Request) {
        self.cancel();
        // If the thread has died, `reply` says so.
        let _ = self.requests.send((self.progress.wanted.load(Relaxed), request));
    }

    pub fn cancel(&self) {
        self.progress.wanted.fetch_add(1, Relaxed);
    }

    /// The answer to the latest request, once it is ready.
    pub fn reply(&self) -> Option<Result<View>> {
        match self.replies.try_recv() {
            Ok((number, view)) => (number == self.progress.wanted.load(Relaxed)).then_some(view),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => panic!("the thread that decodes has panicked"),
        }
    }

    /// How far the latest request's current pass over the trace has got, in percent.
    pub fn percent_done(&self) -> u64 {
        let Progress { done_bytes, total_bytes, .. } = &*self.progress;
        let percent = (100 * done_bytes.load(Relaxed)).checked_div(total_bytes.load(Relaxed));
        percent.filter(|_| !self.progress.is_cancelled()).map_or(0, |percent| percent.min(100))
    }
}

//! Who may have run, and with which code, when a trace's time is known only to within a period.

use std::ops::RangeInclusive;

use hwtrace_capture::{MapKind, Task};
use hwtrace_plugin_api::{ContextId, Mode, NO_ID, Whereabouts};

use super::context::{CandidateSpaces, EpochChoice, SpaceVersion, Stretch};
use super::tasks::{Comm, ThreadVersion};
use super::timeline::ALWAYS;
use super::{Machine, Mapping};

/// A period in which one thread runs under one name, and none of its code is replaced.
#[derive(Clone, PartialEq, Eq)]
pub struct Epoch {
    thread: ThreadVersion,
    version: Option<SpaceVersion>,
    /// Whether the epoch began with the thread's own call of `exec` or `mmap`.
    pub began_in_own_call: bool,
}

impl Epoch {
    /// Whether all of `epochs` have the same thread and the same code, so that no choice is needed.
    pub fn agree(epochs: &[Self]) -> bool {
        Self::share_thread(epochs) && Self::share_code(epochs)
    }

    pub fn share_thread(epochs: &[Self]) -> bool {
        epochs.iter().all(|epoch| epoch.thread.task == epochs[0].thread.task)
    }

    pub fn share_code(epochs: &[Self]) -> bool {
        epochs.iter().all(|epoch| epoch.version == epochs[0].version)
    }
}

impl Machine {
    /// The epochs that overlap `period`, of the thread in `who`, or of its CPU if it names no
    /// thread. There is at least one.
    pub fn epochs(&self, who: &Whereabouts, period: RangeInclusive<u64>) -> Vec<Epoch> {
        let (mut epochs, mut time) = (Vec::new(), *period.start());
        loop {
            let mut span = ALWAYS;
            let thread = self.tasks.thread(who.tid, who.cpu, time, &mut span);
            let version = |id| (id, *self.tasks.address_space(id).epochs.at(time, &mut span));
            let began_in_own_call = self.tasks.has_edited(&thread, time);
            epochs.push(Epoch { version: thread.process.map(version), thread, began_in_own_call });
            time = span.end;
            if time > *period.end() || time == u64::MAX {
                break;
            }
        }
        let is_idle = |epoch: &Epoch| epoch.thread.task.tid == 0;
        if who.mode == Mode::USER && !epochs.iter().all(is_idle) {
            epochs.retain(|epoch| !is_idle(epoch));
        }
        epochs
    }

    /// The times at which any process replaced code with other code, in order.
    pub fn replacements(&self) -> Vec<u64> {
        let address_spaces = self.tasks.changed_address_spaces();
        let mut times =
            Vec::from_iter(address_spaces.flat_map(|address_space| address_space.epochs.changes()));
        times.sort_unstable();
        times
    }

    /// The code that `epoch` itself has at `address`.
    pub fn code_in(&self, epoch: &Epoch, address: u64) -> Option<&Mapping> {
        let (process, version) = epoch.version?;
        let id = self.tasks.address_space(process).find_exactly(version, address).mapping?;
        Some(self.mapping(id)).filter(|mapping| mapping.kind == MapKind::Code)
    }

    /// The context of a `stretch` of trace that ran in one of `epochs`, no later than `who.time`.
    pub fn locate_among(
        &self,
        who: &Whereabouts,
        epochs: &[Epoch],
        choice: EpochChoice,
        stretch: Stretch,
    ) -> ContextId {
        let mut versions = Vec::from_iter(epochs.iter().rev().filter_map(|epoch| epoch.version));
        versions.dedup();
        let latest = versions.first().copied();
        let candidates =
            (versions.len() > 1).then(|| CandidateSpaces { versions: versions.into(), choice });
        let stretch = Some(stretch).filter(|_| !Epoch::agree(epochs));
        let (candidates, mut span) =
            (candidates.map(|it| self.contexts.intern_candidates(it)), ALWAYS);
        self.intern(who, common_thread(epochs), (latest, candidates), stretch, &mut span).0
    }
}

/// What the threads of `epochs` have in common. If they are one thread, it has its latest name.
fn common_thread(epochs: &[Epoch]) -> ThreadVersion {
    let latest = &epochs[epochs.len() - 1].thread;
    let all = |same: fn(&ThreadVersion, &ThreadVersion) -> bool| {
        epochs.iter().all(|it| same(&it.thread, latest))
    };
    if Epoch::share_thread(epochs) {
        return *latest;
    }
    let pid = if all(|a, b| a.task.pid == b.task.pid) { latest.task.pid } else { NO_ID };
    let is_named = latest.comm != Comm::Unknown && all(|a, b| a.comm == b.comm);
    let comm = if is_named { latest.comm } else { Comm::Ambiguous };
    ThreadVersion { task: Task { pid, tid: NO_ID }, process: latest.process, comm }
}

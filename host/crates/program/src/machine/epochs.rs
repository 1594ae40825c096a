//! Who may have run, and with which code, when a trace's time is known only to within a period.

use std::ops::RangeInclusive;
use std::sync::Arc;

use hwtrace_capture::{MapKind, Task};
use hwtrace_plugin_api::{ContextId, Mode, NO_ID, Whereabouts};

use super::context::{Rivals, Stretch, Version};
use super::layout::{Extent, MappedContent};
use super::tasks::Thread;
use super::timeline::ALWAYS;
use super::{AMBIGUOUS, Machine, Mapping};

/// A time in which one thread runs under one name, and none of its code is replaced.
#[derive(Clone, PartialEq, Eq)]
pub struct Epoch {
    thread: Thread,
    version: Option<Version>,
    /// Whether the thread itself began it, by an exec or a map.
    pub began_in_own_call: bool,
}

impl Epoch {
    /// Whether trace means the same in all of `epochs`, apart from the thread's name.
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

/// Which code a decoder gets at an address where epochs have different code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EpochChoice {
    /// That of one candidate, counted from the latest, to see whether it fits the trace.
    Trial(usize),
    /// The latest, under the name `[ambiguous]`. All candidates decode to the same addresses.
    Alike,
    /// None, since any choice could invent instructions.
    Undecided,
}

impl Machine {
    /// The epochs of a thread, or for `NO_ID` of a CPU, that touch `period`. There is at least one.
    pub fn epochs(&self, who: &Whereabouts, period: RangeInclusive<u64>) -> Vec<Epoch> {
        let (mut epochs, mut time) = (Vec::new(), *period.start());
        loop {
            let mut span = ALWAYS;
            let thread = self.tasks.thread(who.tid, who.cpu, time, &mut span);
            let version = |id| (id, *self.tasks.layout(id).epochs.at(time, &mut span));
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
        let layouts = self.tasks.changed_layouts();
        let mut times = Vec::from_iter(layouts.flat_map(|layout| layout.epochs.changes()));
        times.sort_unstable();
        times
    }

    /// The code that `epoch` itself has at `address`.
    pub fn code_in(&self, epoch: &Epoch, address: u64) -> Option<&Mapping> {
        let (process, version) = epoch.version?;
        let id = self.tasks.layout(process).find_exactly(version, address).mapping?;
        Some(self.mapping(id)).filter(|mapping| mapping.kind == MapKind::Code)
    }

    /// The context of a `stretch` of trace that ran in one of `epochs`, by `who.time` at the latest.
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
        let rivals = (versions.len() > 1).then(|| Rivals { versions: versions.into(), choice });
        let stretch = Some(stretch).filter(|_| !Epoch::agree(epochs));
        let (rivals, mut span) = (rivals.map(|it| self.contexts.intern_rivals(it)), ALWAYS);
        self.intern(who, common_thread(epochs), (latest, rivals), stretch, &mut span).0
    }

    /// How many different binaries the epochs behind `context` have at `address`.
    pub fn candidates_at(&self, context: ContextId, address: u64) -> usize {
        let rivals = self.contexts.rivals(self.contexts.code(context));
        rivals.map_or(0, |rivals| self.candidates(rivals, address).1.len())
    }

    /// What `rivals` have at `address`, if any has something there, and the mapping to take the
    /// code from. The extent holds whatever they have.
    pub(super) fn find_among(&self, rivals: &Rivals, address: u64) -> (Extent, Option<u32>) {
        let (extent, candidates) = self.candidates(rivals, address);
        let named = |mapping, code| (Extent { mapping, ..extent.clone() }, code);
        match (&candidates[..], rivals.choice) {
            ([], _) => named(None, None),
            (&[only], _) => named(Some(only), Some(only)),
            (all, EpochChoice::Trial(rank)) => {
                let tried = Some(all[rank.min(all.len() - 1)]);
                named(tried, tried)
            }
            (all, EpochChoice::Alike) => named(Some(self.ambiguous().id), Some(all[0])),
            (_, EpochChoice::Undecided) => named(Some(self.ambiguous().id), None),
        }
    }

    /// The different mappings at `address`, the latest first. Data counts only if there is no code.
    fn candidates(&self, rivals: &Rivals, address: u64) -> (Extent, Vec<u32>) {
        let mut common = Extent { mapping: None, addresses: 0..=u64::MAX };
        let mut found: Vec<&Mapping> = Vec::new();
        for &(process, version) in rivals.versions.iter() {
            let extent = self.tasks.layout(process).find_exactly(version, address);
            common.narrow(extent.addresses);
            let mapping = extent.mapping.map(|id| self.mapping(id));
            found.extend(mapping.filter(|it| {
                !found.iter().any(|&other| MappedContent::of(other) == MappedContent::of(it))
            }));
        }
        if found.iter().any(|mapping| mapping.kind == MapKind::Code) {
            found.retain(|mapping| mapping.kind == MapKind::Code);
        }
        (common, found.into_iter().map(|mapping| mapping.id).collect())
    }
}

/// What the threads of `epochs` have in common. One thread goes by its latest name.
fn common_thread(epochs: &[Epoch]) -> Thread {
    let latest = &epochs[epochs.len() - 1].thread;
    let all = |same: fn(&Thread, &Thread) -> bool| epochs.iter().all(|it| same(&it.thread, latest));
    if Epoch::share_thread(epochs) {
        return latest.clone();
    }
    let pid = if all(|a, b| a.task.pid == b.task.pid) { latest.task.pid } else { NO_ID };
    let comm = latest.comm.clone().filter(|_| all(|a, b| a.comm == b.comm));
    let comm = comm.unwrap_or_else(|| Arc::from(AMBIGUOUS));
    Thread { task: Task { pid, tid: NO_ID }, process: latest.process, comm: Some(comm) }
}

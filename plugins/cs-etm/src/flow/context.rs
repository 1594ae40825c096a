//! Turns the context in a trace into the host's thread and address space.

use hwtrace_plugin_api::{Host, Mode, NO_ID, POSITION_AS_TIME, Residence, Whereabouts};
use rustc_hash::FxHashMap;

use crate::snapshot::Space;
use crate::topology::{ThreadIdSource, TraceUnit};

const MAX_RESIDENCES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Security {
    Secure,
    #[default]
    NonSecure,
    Realm,
    Root,
}

/// The state of a core, as far as its trace gives it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Context {
    pub exception_level: u8,
    pub security: Security,
    pub context_id: Option<u32>,
    pub vmid: Option<u32>,
}

impl Context {
    /// The query for the host. `bound_tid` is the thread of a per-thread buffer, or `NO_ID`.
    pub(super) fn whereabouts(&self, unit: &TraceUnit, bound_tid: u32, time: u64) -> Whereabouts {
        let traced = match unit.threads {
            ThreadIdSource::Untraced => None,
            ThreadIdSource::ContextId => self.context_id,
            ThreadIdSource::Vmid => self.vmid,
            ThreadIdSource::BySpace(threads) => Some(threads.tid(self.space())),
        };
        // A kernel that does not write thread IDs leaves the register 0. In a per-thread buffer, 0
        // cannot mean the idle task, so it is ignored.
        let is_credible = |&tid: &u32| tid != 0 || bound_tid == NO_ID;
        let tid = traced.filter(is_credible).unwrap_or(bound_tid);
        Whereabouts {
            time,
            cpu: unit.cpu,
            tid,
            mode: self.mode(unit.threads == ThreadIdSource::Vmid),
        }
    }

    fn mode(&self, host_is_at_el2: bool) -> Mode {
        let in_realm = self.security == Security::Realm;
        match self.exception_level {
            0 if in_realm => Mode::GUEST_USER,
            0 => Mode::USER,
            1 if in_realm || host_is_at_el2 => Mode::GUEST_KERNEL,
            2 if in_realm => Mode::HYPERVISOR,
            1 | 2 => Mode::KERNEL,
            _ => Mode::HYPERVISOR,
        }
    }

    fn space(&self) -> Space {
        match (self.security, self.exception_level) {
            (Security::Root, _) | (Security::Realm, 3) => Space::Root,
            (_, 3) => Space::El3,
            (Security::Secure, 2) => Space::El2Secure,
            (Security::Secure, _) => Space::El1Secure,
            (Security::NonSecure, 2) => Space::El2NonSecure,
            (Security::NonSecure, _) => Space::El1NonSecure,
            (Security::Realm, 2) => Space::El2Realm,
            (Security::Realm, _) => Space::El1Realm,
        }
    }
}

/// The host's latest answer for each CPU, thread and mode. Answers to queries by position are kept
/// apart from answers to queries by time.
#[derive(Default)]
pub struct ResidenceCache(FxHashMap<(u32, u32, Mode, bool), Residence>);

impl ResidenceCache {
    /// Asks the host, unless a cached answer still holds. A host before API 1.1 cannot answer a
    /// query by position, and is asked again with `time`.
    pub fn locate(&mut self, host: &mut Host<'_>, query: &Whereabouts, time: u64) -> Residence {
        let is_position = query.time >= POSITION_AS_TIME;
        let key = (query.cpu, query.tid, query.mode, is_position);
        if let Some(known) = self.0.get(&key).filter(|known| holds_at(known, query.time)) {
            return *known;
        }
        if self.0.len() == MAX_RESIDENCES {
            self.0.clear();
        }
        let answer = host.locate(query);
        if is_position && answer.from < POSITION_AS_TIME {
            return host.locate(&Whereabouts { time, ..*query });
        }
        *self.0.entry(key).insert_entry(answer).get()
    }
}

pub fn holds_at(residence: &Residence, time: u64) -> bool {
    (residence.from..residence.until).contains(&time)
}

/// The time at which the walker asks the host for the running thread and its maps.
#[derive(Clone, Copy, Default)]
pub(super) struct LookupTime {
    /// `None` if the position in the chunk must be used instead.
    pub time: Option<u64>,
    /// Whether the kernel may have run, unseen, since `time`.
    pub is_stale: bool,
}

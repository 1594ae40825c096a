//! Who is running: from what the trace says to the host's name for it.

use hwtrace_plugin_api::{Host, Mode, POSITION_AS_TIME, Residence, Whereabouts};
use rustc_hash::FxHashMap;

use crate::snapshot::Space;
use crate::topology::{Threads, TraceUnit};

const MAX_RESIDENCES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
    /// The question to ask the host. `bound_tid` is the thread that the buffer is bound to, if any.
    pub(super) fn whereabouts(&self, unit: &TraceUnit, bound_tid: u32, time: u64) -> Whereabouts {
        let traced = match unit.threads {
            Threads::Untraced => None,
            Threads::ContextId => self.context_id,
            Threads::Vmid => self.vmid,
            Threads::BySpace(threads) => Some(threads.tid(self.space())),
        };
        // A kernel that does not write the register leaves it 0, and no buffer is bound to idle.
        let is_credible = |&tid: &u32| tid != 0 || bound_tid == hwtrace_plugin_api::NO_ID;
        let tid = traced.filter(is_credible).unwrap_or(bound_tid);
        Whereabouts { time, cpu: unit.cpu, tid, mode: self.mode(unit.threads == Threads::Vmid) }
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

/// The host's latest answer for each CPU, thread and mode, by position and by time.
#[derive(Default)]
pub struct Residences(FxHashMap<(u32, u32, Mode, bool), Residence>);

impl Residences {
    /// `time` stands in for a position, if the host is too old to take one.
    pub fn locate(&mut self, host: &mut Host<'_>, question: &Whereabouts, time: u64) -> Residence {
        let is_position = question.time >= POSITION_AS_TIME;
        let key = (question.cpu, question.tid, question.mode, is_position);
        if let Some(known) = self.0.get(&key).filter(|known| holds_at(known, question.time)) {
            return *known;
        }
        if self.0.len() == MAX_RESIDENCES {
            self.0.clear();
        }
        let answer = host.locate(question);
        if is_position && answer.from < POSITION_AS_TIME {
            return host.locate(&Whereabouts { time, ..*question });
        }
        *self.0.entry(key).insert_entry(answer).get()
    }
}

pub fn holds_at(residence: &Residence, time: u64) -> bool {
    (residence.from..residence.until).contains(&time)
}

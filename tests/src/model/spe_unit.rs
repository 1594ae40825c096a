//! An SPE unit. Addresses are the program's; events and latencies come from toy hardware.

use super::cache::{Caches, Outcome};
use super::{Observation, Recorder, Truth, Unit};
use crate::Random;
use crate::programs::{Access, Ending, Step};
use crate::spe::{Packets, Record, Setup, branch, event};

/// Records are padded to this size, as on Neoverse cores.
const RECORD_ALIGNMENT: usize = 64;

pub(super) struct SpeUnit<'a> {
    recorder: &'a Recorder,
    setup: &'a Setup,
    packets: Packets,
    random: Random,
    caches: Caches,
    /// What each access of the current step met.
    outcomes: Vec<Outcome>,
    /// The way that each conditional branch last went, by a hash of its address.
    predictor: [bool; 1024],
    previous_target: Option<u64>,
    /// Instructions to pass over before the next sample.
    countdown: u64,
}

impl<'a> SpeUnit<'a> {
    pub fn new(recorder: &'a Recorder, setup: &'a Setup, random: Random) -> Self {
        Self {
            recorder,
            setup,
            packets: Packets::new(),
            random,
            caches: Caches::new(),
            outcomes: Vec::new(),
            predictor: [false; 1024],
            previous_target: None,
            countdown: 0,
        }
    }

    fn mispredicts(&mut self, step: &Step) -> bool {
        let guess = &mut self.predictor[(step.end / 4) as usize % 1024];
        matches!(step.ending, Ending::Conditional { .. })
            && std::mem::replace(guess, step.taken()) != step.taken()
    }

    /// The record of the instruction `index` places into the step.
    fn sample(&mut self, seen: &Observation<'_>, index: u64, mispredicted: bool) -> Record {
        let pc = seen.step.start + 4 * index;
        let mut accesses = seen.accesses.iter().zip(&self.outcomes);
        let record = match accesses.find(|(access, _)| access.pc == pc) {
            Some((access, outcome)) => memory_record(access, outcome, seen.pid),
            None if pc + 4 == seen.step.end && seen.step.ending.is_branch() => {
                self.branch_record(&seen.step, mispredicted)
            }
            None => Record::other(pc),
        };
        let issue_latency = 1 + self.random.below(10) as u16;
        Record {
            context_el2: Some(seen.tid),
            issue_latency: Some(issue_latency),
            total_latency: Some(issue_latency + record.total_latency.unwrap_or(1)),
            timestamp: self.setup.timestamps.then_some(seen.time + index),
            ..record
        }
    }

    fn branch_record(&self, step: &Step, mispredicted: bool) -> Record {
        let kind = match step.ending {
            Ending::Conditional { .. } => branch::CONDITIONAL,
            ending if ending.is_indirect() => branch::INDIRECT,
            _ => 0,
        };
        let previous_target = self.previous_target.filter(|_| self.recorder.previous_targets);
        Record { previous_target, ..Record::branch(step.end - 4, step.next, kind) }
            .with(if step.taken() { 0 } else { event::NOT_TAKEN })
            .with(if mispredicted { event::MISPREDICTED } else { 0 })
    }
}

impl Unit for SpeUnit<'_> {
    fn observe(&mut self, seen: &Observation<'_>, truth: &mut Truth) {
        let step = &seen.step;
        self.outcomes.clear();
        self.outcomes.extend(seen.accesses.iter().map(|access| {
            let alone = self.caches.access(physical(access.address, seen.pid));
            let shared = seen.coherence.is_some_and(|it| it.borrow_mut().misses(seen.tid, access));
            if shared { Outcome::PEER } else { alone }
        }));
        let mispredicted = self.mispredicts(step);

        while self.countdown < step.instructions() {
            let record = self.sample(seen, self.countdown, mispredicted);
            truth.spe.count(&record);
            record.encode_aligned(&mut self.packets, RECORD_ALIGNMENT);
            self.countdown += self.setup.period.div_ceil(2) + self.random.below(self.setup.period);
        }
        self.countdown -= step.instructions();
        if step.exception.is_some() {
            self.previous_target = None;
        } else if step.taken() {
            self.previous_target = Some(step.next);
        }
    }

    fn size(&self) -> usize {
        self.packets.0.len()
    }

    fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.packets.0)
    }
}

fn memory_record(access: &Access, outcome: &Outcome, pid: u32) -> Record {
    let kind = if access.store { Record::store } else { Record::load };
    Record {
        physical_address: Some(physical(access.address, pid)),
        data_source: (!access.store).then_some(outcome.source),
        total_latency: Some(outcome.latency + outcome.translation_latency),
        translation_latency: Some(outcome.translation_latency),
        ..kind(access.pc, access.address).with(outcome.events)
    }
}

/// Processes share no memory.
fn physical(address: u64, pid: u32) -> u64 {
    u64::from(pid) << 32 | address & 0xffff_ffff
}

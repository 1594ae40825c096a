//! An ETMv4 or ETE trace unit.

use std::collections::VecDeque;

use super::speculation::Speculation;
use super::{Observation, Recorder, Truth, Unit};
use crate::Random;
use crate::coresight::{Packets, Setup, exception};
use crate::programs::{Ending, Exception, Step};

const RETURN_STACK_DEPTH: usize = 8;
const CYCLE_THRESHOLD: u32 = 16;

pub(super) struct EtmUnit<'a> {
    recorder: &'a Recorder,
    setup: &'a Setup,
    packets: Packets,
    speculation: Speculation,
    returns: VecDeque<u64>,
    /// The kernel has run since the last step.
    paused: bool,
    /// Where in the chunk the last sync point and timestamp are.
    synced_at: Option<usize>,
    stamped_at: usize,
    uncounted_cycles: u32,
}

impl Setup {
    /// Whether an instruction gives an atom.
    pub(super) fn is_waypoint(&self, ending: Ending) -> bool {
        ending.is_branch()
            || ending == Ending::Barrier
            || ending == Ending::Wait && self.wfx_waypoints
    }
}

impl<'a> EtmUnit<'a> {
    pub fn new(recorder: &'a Recorder, setup: &'a Setup, random: Random) -> Self {
        Self {
            recorder,
            setup,
            packets: Packets::new(),
            speculation: Speculation::new(setup.speculation_depth, random),
            returns: VecDeque::new(),
            paused: true,
            synced_at: None,
            stamped_at: 0,
            uncounted_cycles: 0,
        }
    }

    /// Says where the trace is, after a sync point or a pause.
    fn locate(&mut self, address: u64, tid: u32, time: u64) {
        if self.sync_is_due() {
            self.synced_at = Some(self.packets.size());
            let threshold = self.setup.cycle_counts.then_some(CYCLE_THRESHOLD);
            self.packets.alignment_sync().trace_info(self.speculation.uncommitted(), threshold);
        }
        if std::mem::take(&mut self.paused) {
            self.packets.trace_on();
        }
        self.returns.clear();
        self.packets.address_and_context(address, self.setup.context(0, tid));
        self.stamp(time);
    }

    fn sync_is_due(&self) -> bool {
        self.synced_at.is_none_or(|at| self.packets.size() - at >= self.recorder.sync_bytes)
    }

    fn stamp(&mut self, time: u64) {
        if self.setup.timestamps {
            self.stamped_at = self.packets.timestamp(time).size();
        }
    }

    /// Sends the atom of a step. Returns whether a decoder needs to be told the target.
    fn waypoint(&mut self, step: &Step) -> bool {
        if matches!(step.ending, Ending::Conditional { .. }) {
            self.speculation.guess(&mut self.packets, step);
        } else {
            self.speculation.atom(&mut self.packets, true);
        }
        if step.ending.is_call() && self.setup.return_stack {
            if self.returns.len() == RETURN_STACK_DEPTH {
                self.returns.pop_front();
            }
            self.returns.push_back(step.end);
            return step.ending.is_indirect();
        }
        step.ending.is_indirect() && self.returns.pop_back_if(|top| *top == step.next).is_none()
    }

    fn leave(&mut self, step: &Step, exception: Exception, target_unknown: bool) {
        let kind = match exception {
            Exception::SystemCall => exception::CALL,
            Exception::Interrupt => exception::IRQ,
        };
        match (target_unknown, self.setup.return_stack) {
            (false, _) => self.packets.exception(kind, step.next),
            (true, false) => self.packets.exception_at_target(kind, step.next),
            // Given the shorter form, OpenCSD pops the return stack, and could not check the model.
            (true, true) => self.packets.address(step.next).exception(kind, step.next),
        };
        self.speculation.element();
        self.speculation.commit_all(&mut self.packets);
        self.paused = true;
    }

    fn count_cycles(&mut self) {
        if self.setup.cycle_counts && self.uncounted_cycles >= CYCLE_THRESHOLD {
            let commits = self.setup.cycle_counts_commit.then(|| self.speculation.retire_some());
            self.packets.cycle_count(std::mem::take(&mut self.uncounted_cycles), commits);
        }
    }
}

impl Unit for EtmUnit<'_> {
    fn observe(
        &mut self,
        &Observation { ref step, tid, time, .. }: &Observation<'_>,
        _: &mut Truth,
    ) {
        if self.paused {
            self.locate(step.start, tid, time);
        }
        self.uncounted_cycles = self.uncounted_cycles.wrapping_add(step.instructions() as u32);
        let is_waypoint = self.setup.is_waypoint(step.ending);
        let target_unknown = is_waypoint && self.waypoint(step);
        if let Some(exception) = step.exception {
            return self.leave(step, exception, target_unknown);
        }
        if !is_waypoint {
            return;
        }
        if target_unknown {
            self.packets.address(step.next);
        }
        self.count_cycles();
        self.speculation.maybe_commit(&mut self.packets);
        let time = time + step.instructions();
        if self.sync_is_due() {
            self.locate(step.next, tid, time);
        } else if self.packets.size() - self.stamped_at >= self.recorder.timestamp_bytes {
            self.stamp(time);
        }
    }

    fn size(&self) -> usize {
        self.packets.size()
    }

    fn take(&mut self) -> Vec<u8> {
        (self.synced_at, self.stamped_at) = (None, 0);
        self.packets.take()
    }
}

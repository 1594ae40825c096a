//! Elements that a trace unit sends before it knows that they are right.

use crate::Random;
use crate::coresight::Packets;
use crate::programs::Step;

pub(super) struct Speculation {
    depth: u32,
    uncommitted: u32,
    random: Random,
}

impl Speculation {
    pub fn new(depth: u32, random: Random) -> Self {
        Self { depth, uncommitted: 0, random }
    }

    pub fn uncommitted(&self) -> u32 {
        self.uncommitted
    }

    /// Counts an element that was just sent. Past the depth, the oldest commits by itself.
    pub fn element(&mut self) {
        self.uncommitted = self.depth.min(self.uncommitted + 1);
    }

    pub fn atom(&mut self, packets: &mut Packets, executed: bool) {
        packets.atom(executed);
        self.element();
    }

    /// Sends the atom of a conditional branch, at times by way of a wrong path.
    pub fn guess(&mut self, packets: &mut Packets, step: &Step) {
        if self.depth == 0 || !self.random.one_in(6) {
            return self.atom(packets, step.taken());
        }
        self.atom(packets, !step.taken());
        let wrong = self.random.below(self.depth.min(9).into()) as u32;
        for _ in 0..wrong {
            let executed = self.random.one_in(2);
            self.atom(packets, executed);
            if executed && self.random.one_in(4) {
                packets.address(step.start + 4 * self.random.below(1 << 16));
            }
        }
        self.uncommitted -= wrong;
        match self.random.below(3) {
            0 => packets.cancel(wrong + 1).atom(step.taken()),
            1 if wrong > 0 => packets.cancel(wrong).mispredict(0),
            _ => packets.mispredict(wrong),
        };
    }

    /// Picks how many of the oldest elements the caller's packet commits.
    pub fn retire_some(&mut self) -> u32 {
        let count = self.random.below(u64::from(self.uncommitted) + 1) as u32;
        self.uncommitted -= count;
        count
    }

    pub fn maybe_commit(&mut self, packets: &mut Packets) {
        if self.uncommitted > 0 && self.random.one_in(8) {
            commit(packets, self.retire_some());
        }
    }

    pub fn commit_all(&mut self, packets: &mut Packets) {
        commit(packets, std::mem::take(&mut self.uncommitted));
    }
}

fn commit(packets: &mut Packets, count: u32) {
    if count > 0 {
        packets.commit(count);
    }
}

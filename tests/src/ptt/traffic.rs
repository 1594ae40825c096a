//! Modelled PCIe traffic: endpoints write to memory and read from it, and the host answers.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::Path;

use serde::Serialize;

use super::{Format, Tlp};
use crate::Random;

const REQUESTERS: [u16; 3] = [0x0100, 0x0101, 0x8200];
/// The device that can be made to fail, and a page that it reads though it no longer may.
const FAILING_REQUESTER: u16 = REQUESTERS[2];
const STALE_PAGE: u64 = 0x7f_ff00_0000;
const LENGTHS: [u16; 5] = [1, 4, 16, 32, 64];
const OUTSTANDING_READS: usize = 24;
/// The driver hands over the trace in buffers of 4 MiB.
const BUFFER_BYTES: usize = 4 << 20;

/// What the model has sent, counted apart from the encoding.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TrafficTruth {
    pub tlps: u64,
    pub payload_bytes: u64,
    pub types: BTreeMap<&'static str, u64>,
}

/// An endless, seeded stream of TLPs.
pub struct Traffic {
    pub truth: TrafficTruth,
    /// The host refuses some reads of the last device, and leaves a few others unanswered.
    pub has_failures: bool,
    random: Random,
    /// The answers that are on their way, each with the name of its type.
    answers: VecDeque<(&'static str, Tlp)>,
    next_tag: u8,
    time: u32,
}

impl Traffic {
    /// The requesters, as `hwtrace record` lists them beside a capture.
    pub const DEVICES: &str = "host emulated
0000:01:00.0 1af4:1041 driver=virtio-pci name=eth0
0000:01:00.1 1af4:1041 driver=virtio-pci name=eth1
0000:82:00.0 1b36:0010 driver=nvme name=nvme0
";

    pub fn new(seed: u64) -> Self {
        let (truth, answers) = Default::default();
        Self {
            truth,
            has_failures: false,
            random: Random::new(seed),
            answers,
            next_tag: 0,
            time: 0,
        }
    }

    /// Writes a capture of the next `count` TLPs.
    pub fn record(&mut self, format: Format, count: usize, path: &Path) -> io::Result<()> {
        let mut perf = format.create(path)?;
        let per_buffer = BUFFER_BYTES / if format == Format::Dw8 { 32 } else { 16 };
        for done in (0..count).step_by(per_buffer) {
            let tlps: Vec<Tlp> = self.take(per_buffer.min(count - done)).collect();
            perf.time(1000 + u64::from(self.time)).trace(&format.encode(&tlps), 0).finished_round();
        }
        perf.finish()
    }

    fn choose(&mut self) -> (&'static str, Tlp) {
        let is_due = self.answers.len() == OUTSTANDING_READS || self.random.one_in(3);
        if let Some(answer) = self.answers.pop_front_if(|_| is_due) {
            return answer;
        }
        let (requester, length) = (*self.random.pick(&REQUESTERS), *self.random.pick(&LENGTHS));
        let base = if self.random.one_in(8) { 0x8000_0000 } else { 0x20_0000_0000 };
        let address = base + 256 * self.random.below(1 << 18);
        if self.random.one_in(2) {
            return ("MWr", Tlp::write(requester, address, length));
        }
        self.next_tag = self.next_tag.wrapping_add(1);
        let may_fail = self.has_failures && requester == FAILING_REQUESTER;
        let is_stale = may_fail && self.random.one_in(200);
        let address = if is_stale { STALE_PAGE + address % 4096 } else { address };
        let read = Tlp::read(requester, self.next_tag.into(), address, length);
        if is_stale {
            self.answers.push_back(("Cpl", read.refusal(0)));
        } else if !(may_fail && self.random.one_in(1000)) {
            self.answers.push_back(("CplD", read.completion(0)));
        }
        ("MRd", read)
    }
}

impl Iterator for Traffic {
    type Item = Tlp;

    fn next(&mut self) -> Option<Tlp> {
        let (name, tlp) = self.choose();
        self.time = self.time.wrapping_add(1 + self.random.below(32) as u32);
        self.truth.tlps += 1;
        self.truth.payload_bytes += if name == "MRd" { 0 } else { 4 * u64::from(tlp.length) };
        *self.truth.types.entry(name).or_default() += 1;
        Some(tlp.at(self.time))
    }
}

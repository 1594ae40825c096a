//! A synthesised sample, and what takes it.

use hwtrace_capture::Result;
use hwtrace_engine::{Problem, Rows};
use hwtrace_plugin_api::{ContextId, Isa};

use super::Recorded;
use crate::flow::{BranchFlags, Moment};

/// An address, and the context that gives it a meaning. As in perf, an unknown address is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    pub context: ContextId,
    pub address: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Sample<'s> {
    /// An index into [`Plan::events`](super::Plan::events).
    pub event: usize,
    /// An index into its trace's sources.
    pub source: usize,
    pub time: u64,
    pub period: u64,
    pub ip: Location,
    /// The instruction set at `ip`, if the trace says.
    pub isa: Isa,
    /// Where a branch went, or what a memory access touched.
    pub addr: Location,
    pub flags: BranchFlags,
    pub weight: u64,
    pub data_source: u64,
    pub physical_address: u64,
    /// Newest first.
    pub branch_stack: &'s [BranchRecord],
    /// Where each open call returns to, innermost first.
    pub callers: &'s [Location],
    /// How many calls are open around a branch, with the one that it makes or ends.
    pub depth: usize,
    /// The record that it was made from.
    pub row: Option<(&'s Rows, usize)>,
}

/// An entry of a branch stack.
#[derive(Clone, Copy, Debug, Default)]
pub struct BranchRecord {
    pub from: Location,
    pub to: Location,
    /// The flags word of a `perf_branch_entry`.
    pub flags: u64,
}

impl BranchRecord {
    pub const MISPREDICTED: u64 = 1 << 0;
    pub const PREDICTED: u64 = 1 << 1;
    pub const IN_TRANSACTION: u64 = 1 << 2;
    pub const ABORT: u64 = 1 << 3;
    pub const CYCLES_SHIFT: u32 = 4;
    pub const TYPE_SHIFT: u32 = 20;
    pub const NOT_TAKEN: u64 = 1 << 33;
    /// `PERF_BR_*`, by number. 0 has no name.
    pub const TYPES: [&str; 15] = [
        "",
        "COND",
        "UNCOND",
        "IND",
        "CALL",
        "IND_CALL",
        "RET",
        "SYSCALL",
        "SYSRET",
        "COND_CALL",
        "COND_RET",
        "ERET",
        "IRQ",
        "SERROR",
        "NO_TX",
    ];

    /// The flags word of a branch that was sampled with its outcome and its latency.
    pub(super) fn flags_of(branch: BranchFlags, latency: u64) -> u64 {
        let has = |flag| branch.intersects(flag);
        let bit = |flag, bit| if has(flag) { bit } else { 0 };
        let kind =
            match (has(BranchFlags::CALL), has(BranchFlags::RETURN), has(BranchFlags::CONDITIONAL))
            {
                (true, _, true) => "COND_CALL",
                (true, _, false) => "CALL",
                (_, true, true) => "COND_RET",
                (_, true, false) => "RET",
                (_, _, true) => "COND",
                // Hardware that does not mark calls gives them these flags too.
                _ => "",
            };
        let kind = Self::TYPES.iter().position(|name| *name == kind).unwrap_or(0) as u64;
        let outcome =
            if has(BranchFlags::MISPREDICTED) { Self::MISPREDICTED } else { Self::PREDICTED };
        outcome
            | bit(BranchFlags::IN_TRANSACTION, Self::IN_TRANSACTION)
            | bit(BranchFlags::NOT_TAKEN, Self::NOT_TAKEN)
            | latency.min(0xffff) << Self::CYCLES_SHIFT
            | kind << Self::TYPE_SHIFT
    }
}

/// Turns samples into bytes.
pub trait Render: Send {
    /// Learns the `ip`s of the next samples. Sampled code is scattered, so looking up many at once
    /// lets their cache misses overlap.
    fn expect(&mut self, _ips: impl Iterator<Item = Location>) {}

    fn render(&mut self, out: &mut Vec<u8>, sample: &Sample<'_>);
}

/// For a sink that has no renderer.
impl Render for () {
    fn render(&mut self, _: &mut Vec<u8>, _: &Sample<'_>) {}
}

/// Takes the samples of a [`Synthesis`](super::Synthesis), in order and on one thread.
pub trait Sink {
    type Renderer: Render;

    fn sample(&mut self, sample: &Sample<'_>);

    /// Makes the bytes of records' samples on a decoding thread, if those depend on no other sample.
    ///
    /// Flow's samples never go this way: they are so many times the size of their trace that they
    /// are best made in a buffer that stays in the cache.
    fn renderer(&self) -> Option<Self::Renderer> {
        None
    }

    /// What a renderer made of the next samples.
    fn rendered(&mut self, _bytes: &[u8]) {}

    /// Trace that did not decode, if `e` asks for it.
    fn error(&mut self, _problem: &Problem, _moment: Moment) {}

    /// Whether to pass it the capture's own records of this kind.
    fn wants(&self, _kind: u32) -> bool {
        false
    }

    /// One of those records, in its turn. A sample comes with the history that `L` and `G` add.
    fn recorded(&mut self, _record: &Recorded<'_>, _stack: &[BranchRecord], _callers: &[Location]) {
    }

    /// Whether it can take more. An error ends the decode.
    fn status(&mut self) -> Result<()> {
        Ok(())
    }
}

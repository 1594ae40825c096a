//! A sample that is synthesised from a trace.

use hwtrace_engine::Rows;
use hwtrace_plugin_api::{ContextId, Isa};

use crate::flow::BranchFlags;

/// An address, and the context whose address space it is in. As in perf, an unknown address is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ContextAddress {
    pub context: ContextId,
    pub address: u64,
}

#[derive(Clone, Copy, Default)]
pub struct TraceSample<'s> {
    /// An index into [`SamplePlan::events`](super::SamplePlan::events).
    pub event: usize,
    /// An index into its trace's sources.
    pub source: usize,
    pub time: u64,
    pub period: u64,
    pub ip: ContextAddress,
    /// Is the same for samples of one event whose `ip` and `addr` are at the same places in the
    /// same binaries, wherever those were loaded. Only samples of instruction flow may have it.
    /// That of a branch is the step that it leaves and the one that it enters, with
    /// [`NO_STEP`](Self::NO_STEP) for an end whose address is 0.
    pub site: Option<(u32, u32)>,
    /// The instruction set at `ip`, if the trace says.
    pub isa: Isa,
    /// Where a branch went, or what a memory access touched.
    pub addr: ContextAddress,
    pub flags: BranchFlags,
    pub weight: u64,
    pub data_source: u64,
    pub physical_address: u64,
    /// Newest first.
    pub branch_stack: &'s [BranchRecord],
    /// Where each open call returns to, innermost first.
    pub callers: &'s [ContextAddress],
    /// The call depth of a branch, which includes the call that it makes or returns from.
    pub depth: usize,
    /// The record that it was made from.
    pub row: Option<(&'s Rows, usize)>,
}

impl TraceSample<'_> {
    pub const NO_STEP: u32 = u32::MAX;

    /// A copy that can outlive its batch, unless it has a record, a branch stack or callers.
    #[inline]
    pub fn detached(&self) -> Option<TraceSample<'static>> {
        let Self { branch_stack: [], callers: [], row: None, .. } = self else { return None };
        let Self { event, source, time, period, ip, site, isa, addr, flags, depth, .. } = *self;
        let Self { weight, data_source, physical_address, .. } = *self;
        Some(TraceSample {
            event,
            source,
            time,
            period,
            ip,
            site,
            isa,
            addr,
            flags,
            depth,
            weight,
            data_source,
            physical_address,
            ..TraceSample::default()
        })
    }
}

/// An entry of a branch stack.
#[derive(Clone, Copy, Debug, Default)]
pub struct BranchRecord {
    pub from: ContextAddress,
    pub to: ContextAddress,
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
                // Leave the type unknown: on hardware that does not flag calls, this may be one.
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

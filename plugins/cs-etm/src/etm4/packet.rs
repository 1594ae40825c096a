//! What a packet says, with its compression undone.

use super::address::Address;
use crate::flow::{Atoms, Security};

/// The payload of a Context packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContextUpdate {
    pub exception_level: u8,
    pub security: Security,
    pub aarch64: bool,
    /// `None` if it is unchanged.
    pub vmid: Option<u32>,
    pub context_id: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet {
    Atoms(Atoms),
    /// A target address, a context, or both. With neither, the context is as before.
    Place {
        address: Option<Address>,
        context: Option<ContextUpdate>,
    },
    SourceAddress(Address),
    /// Without an address, the next packet gives it.
    Q {
        count: Option<u32>,
        address: Option<Address>,
    },
    /// The next packet gives the return address, which may be a branch's target too.
    Exception {
        number: u16,
        is_at_target: bool,
    },
    ExceptionReturn,
    FunctionReturn,
    Reset,
    TraceInfo {
        info: u32,
        speculation: u32,
        threshold: u32,
    },
    TraceOn,
    Timestamp {
        ticks: u64,
        cycles: Option<u32>,
    },
    TimestampMarker,
    CycleCount {
        cycles: Option<u32>,
        commit: Option<u32>,
    },
    Commit(u32),
    /// Adds `atoms`, cancels the newest `count` elements, then may turn the newest atom round.
    Cancel {
        atoms: Atoms,
        count: u32,
        mispredict: bool,
    },
    Discard,
    Overflow,
    /// A bit for each event that fired.
    Events(u8),
    Instrumentation {
        exception_level: u8,
        value: u64,
    },
    TransactionStart,
    TransactionCommit,
    TransactionFailure,
    Ignore,
    /// About data trace, or conditional instructions that are not branches: nothing for flow.
    Data,
    /// A header that the architecture, or this trace unit, does not have.
    Reserved,
    /// A payload that breaks the rules.
    Malformed,
}

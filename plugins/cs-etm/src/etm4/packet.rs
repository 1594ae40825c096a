//! ETMv4 and ETE packets, after decompression.

use super::address::Address;
use crate::flow::{Atoms, Security};

/// The payload of a Context packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContextUpdate {
    pub exception_level: u8,
    pub security: Security,
    pub aarch64: bool,
    /// `None` if it is unchanged.
    pub vmid: Option<u32>,
    pub context_id: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Etm4Packet {
    Atoms(Atoms),
    /// A target address, a context, or both. With neither, the context is as before.
    AddressContext {
        address: Option<Address>,
        context: Option<ContextUpdate>,
    },
    SourceAddress(Address),
    /// If there is no `address`, the next packet gives it.
    Q {
        count: Option<u32>,
        address: Option<Address>,
    },
    /// The next packet gives the return address. If `is_at_target`, that address is also the target
    /// of the branch before the exception.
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
    /// Adds `atoms`, then cancels the newest `count` P0 elements. If `mispredict`, it then inverts
    /// the newest atom.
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
    /// A packet about data trace or conditional non-branch instructions, which does not affect
    /// flow.
    Data,
    /// A header that the architecture, or this trace unit, does not have.
    Reserved,
    /// A packet whose payload the architecture does not allow.
    Malformed,
}

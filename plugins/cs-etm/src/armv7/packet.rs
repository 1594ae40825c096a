//! The packets of ETMv3 and PTM, and how a listing shows them.

use std::fmt::{self, Display, Formatter};

use crate::flow::Atoms;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Armv7Packet {
    pub body: PacketBody,
    /// In cycle-accurate trace, the cycles since the last count.
    pub cycles: Option<u32>,
    pub len: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PacketBody {
    Isync(Isync),
    Atoms(Atoms),
    Branch(CodeAddress, Option<Exception>),
    /// PTM: everything up to and including this instruction ran.
    WaypointUpdate(CodeAddress),
    ContextId(u32),
    Vmid(u8),
    /// `None` until the trace has given all the bits of a timestamp.
    Timestamp(Option<u64>),
    CycleCount,
    Trigger,
    Ignore,
    ExceptionEntry,
    ExceptionReturn,
    /// ETMv3 data trace, by the packet's name.
    Data(&'static str),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum InstructionSet {
    #[default]
    Arm,
    Thumb,
    ThumbEe,
    Jazelle,
}

impl InstructionSet {
    /// Applies a packet's AltISA bit, which tells ThumbEE from Thumb.
    pub(super) fn with_alternative(self, alternative: bool) -> Self {
        match self {
            Self::Thumb | Self::ThumbEe if alternative => Self::ThumbEe,
            Self::ThumbEe => Self::Thumb,
            other => other,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CodeAddress {
    pub value: u32,
    pub set: InstructionSet,
    /// Whether the trace has given a full address yet. Until then, the upper bits of `value` are
    /// unknown.
    pub is_known: bool,
}

/// As much of the processor's mode as these protocols give.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SecurityBits {
    pub non_secure: bool,
    pub hyp: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IsyncReason {
    Periodic,
    TraceOn,
    Overflow,
    DebugExit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Isync {
    pub reason: IsyncReason,
    /// The next instruction; `None` in a trace of data alone.
    pub address: Option<CodeAddress>,
    pub security: SecurityBits,
    pub context_id: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Exception {
    /// 0 if only the security state or the instruction set changed.
    pub number: u16,
    /// ETMv3: the last instruction traced did not complete.
    pub cancels: bool,
    pub security: SecurityBits,
}

/// The numbers of [`Exception`] on A- and R-profile cores.
pub(super) mod exception {
    pub const DEBUG_HALT: u16 = 1;
    pub const SMC: u16 = 2;
    pub const ASYNCHRONOUS_ABORT: u16 = 4;
    pub const JAZELLE: u16 = 5;
    pub const RESET: u16 = 8;
    pub const SVC: u16 = 10;
    pub const IRQ: u16 = 14;
    pub const FIQ: u16 = 15;
}

impl Display for CodeAddress {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.is_known {
            true => write!(f, "{:#010x} {:?}", self.value, self.set),
            false => f.write_str("relative to an unknown address"),
        }
    }
}

impl Display for SecurityBits {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.hyp, self.non_secure) {
            (true, _) => "Hyp",
            (_, true) => "non-secure",
            _ => "secure",
        })
    }
}

impl Display for Isync {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("I-sync")?;
        if let Some(address) = self.address {
            write!(f, " {address}")?;
        }
        let reason = match self.reason {
            IsyncReason::Periodic => "periodic",
            IsyncReason::TraceOn => "trace on",
            IsyncReason::Overflow => "after overflow",
            IsyncReason::DebugExit => "debug exit",
        };
        write!(f, ", {reason}, {}", self.security)?;
        self.context_id.map_or(Ok(()), |id| write!(f, ", context ID {id:#x}"))
    }
}

impl Display for PacketBody {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            PacketBody::Isync(isync) => isync.fmt(f),
            PacketBody::Atoms(Atoms::NONE) => f.write_str("Wait"),
            PacketBody::Atoms(atoms) => {
                f.write_str("Atom ")?;
                atoms.iter().try_for_each(|executed| f.write_str(if executed { "E" } else { "N" }))
            }
            PacketBody::Branch(address, None) => write!(f, "Branch {address}"),
            PacketBody::Branch(address, Some(Exception { number, cancels, security })) => {
                let cancels = if *cancels { ", cancels" } else { "" };
                write!(f, "Branch {address}, exception {number}, {security}{cancels}")
            }
            PacketBody::WaypointUpdate(address) => write!(f, "Waypoint update {address}"),
            PacketBody::ContextId(id) => write!(f, "Context ID {id:#x}"),
            PacketBody::Vmid(id) => write!(f, "VMID {id:#x}"),
            PacketBody::Timestamp(Some(time)) => write!(f, "Timestamp {time:#x}"),
            PacketBody::Timestamp(None) => f.write_str("Timestamp, top bits unknown"),
            PacketBody::CycleCount => f.write_str("Cycle count"),
            PacketBody::Trigger => f.write_str("Trigger"),
            PacketBody::Ignore => f.write_str("Ignore"),
            PacketBody::ExceptionEntry => f.write_str("Exception entry"),
            PacketBody::ExceptionReturn => f.write_str("Exception return"),
            PacketBody::Data(name) => f.write_str(name),
        }
    }
}

impl Display for Armv7Packet {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.body.fmt(f)?;
        self.cycles.map_or(Ok(()), |cycles| write!(f, ", {cycles} cycles"))
    }
}

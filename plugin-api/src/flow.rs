//! Instruction flow: blocks, the events between them, and the code that they run from.

use std::ffi::c_void;

use abi_stable::StableAbi;

use crate::Slice;
use crate::callbacks::State;

/// The privilege that code runs with. The values are perf's `PERF_RECORD_MISC_*` CPU modes.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Mode(pub u32);

impl Mode {
    pub const UNKNOWN: Mode = Mode(0);
    pub const KERNEL: Mode = Mode(1);
    pub const USER: Mode = Mode(2);
    pub const HYPERVISOR: Mode = Mode(3);
    pub const GUEST_KERNEL: Mode = Mode(4);
    pub const GUEST_USER: Mode = Mode(5);
}

/// What a trace says about who is running. The host works out the rest from the capture.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct Whereabouts {
    /// The trace's own time, if that is on perf's clock and the chunk has a time too. Else give the
    /// [position](crate::Position::as_time) at which the trace names its context, and the host
    /// weighs all that changed during the chunk. A host before API 1.1 answers that with a
    /// [`Residence::from`] that is no position; ask it again with the chunk's time.
    pub time: u64,
    /// The CPU, or [`NO_ID`](crate::NO_ID).
    pub cpu: u32,
    /// The thread, or [`NO_ID`](crate::NO_ID) for whichever ran on `cpu` at `time`.
    pub tid: u32,
    pub mode: Mode,
}

/// The host's name for a thread on a CPU, in one mode, with one version of its name and maps.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct ContextId(pub u32);

/// The answer to a [`Whereabouts`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, StableAbi)]
pub struct Residence {
    pub context: ContextId,
    /// Contexts with the same `space` see the same code at every address.
    pub space: u32,
    /// The same question has the same answer at any time in `from..until`.
    pub from: u64,
    pub until: u64,
}

/// A range of addresses, and the code there. It lasts as long as the session.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, StableAbi)]
pub struct Region<'a> {
    /// The same id always means the same bytes at the same addresses, in any context; but see
    /// [`Product::RELATIVE_FLOW`](crate::Product::RELATIVE_FLOW).
    pub id: u32,
    pub start: u64,
    /// Inclusive, so that a region can reach the top of memory.
    pub last: u64,
    /// The bytes at `start..=last`, or empty if the host has no code for them.
    pub code: Slice<'a, u8>,
}

/// An instruction set.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Isa(pub u8);

impl Isa {
    pub const OTHER: Isa = Isa(0);
    pub const A64: Isa = Isa(1);
    pub const A32: Isa = Isa(2);
    pub const T32: Isa = Isa(3);
    /// From here up, a number means what the plugin's [`InstructionSet`](crate::InstructionSet)
    /// says. Since API 1.1.
    pub const FIRST_OWN: Isa = Isa(128);

    /// Whether the host knows it without a plugin's help.
    #[inline]
    pub fn is_arm(self) -> bool {
        matches!(self, Self::A64 | Self::A32 | Self::T32)
    }
}

/// What the last instruction of a block does.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Branch(pub u8);

impl Branch {
    /// No branch: a barrier, an exception or the end of a region ended the block.
    pub const NONE: Branch = Branch(0);
    pub const JUMP: Branch = Branch(1);
    pub const CALL: Branch = Branch(2);
    pub const RETURN: Branch = Branch(3);
    pub const EXCEPTION_RETURN: Branch = Branch(4);
}

/// [`Block::flags`]: the branch can fall through.
pub const BLOCK_CONDITIONAL: u8 = 0x1;
/// [`Block::flags`]: the branch's target is not in the code.
pub const BLOCK_INDIRECT: u8 = 0x2;

/// Instructions that run one after another, within one region.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Block {
    pub start: u64,
    /// Exclusive.
    pub end: u64,
    /// Where a direct branch goes when taken; else 0.
    pub target: u64,
    /// The [`Region::id`] that the code came from.
    pub region: u32,
    /// At least 1.
    pub instructions: u32,
    /// The size of the last instruction, in bytes.
    pub last_size: u8,
    pub isa: Isa,
    pub branch: Branch,
    /// `BLOCK_*` bits.
    pub flags: u8,
}

impl Block {
    /// The address of the last instruction.
    #[inline]
    pub fn last_address(&self) -> u64 {
        self.end.wrapping_sub(self.last_size.into())
    }

    /// The same block, with `distance` added to each of its addresses. The sums wrap.
    #[inline]
    #[must_use]
    pub fn moved_by(&self, distance: u64) -> Self {
        let is_direct =
            matches!(self.branch, Branch::JUMP | Branch::CALL) && self.flags & BLOCK_INDIRECT == 0;
        Self {
            start: self.start.wrapping_add(distance),
            end: self.end.wrapping_add(distance),
            target: if is_direct { self.target.wrapping_add(distance) } else { self.target },
            ..*self
        }
    }
}

/// One run of a block: the block's id times two, plus one if its branch was taken.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, StableAbi)]
pub struct Step(pub u32);

impl Step {
    #[inline]
    pub const fn new(block: u32, taken: bool) -> Self {
        Self(block << 1 | taken as u32)
    }

    #[inline]
    pub const fn block(self) -> u32 {
        self.0 >> 1
    }

    /// Has no meaning for a block that ends in [`Branch::NONE`].
    #[inline]
    pub const fn taken(self) -> bool {
        self.0 & 1 == 1
    }
}

/// What an [`Event`] says, and so what its fields hold.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct EventKind(pub u32);

impl EventKind {
    /// What follows runs in the [`ContextId`] `value`. Each unit says so before its first step.
    pub const CONTEXT: EventKind = EventKind(0);
    /// The time is now `value`. A unit that starts at a known time says so first.
    pub const TIME: EventKind = EventKind(1);
    /// `value` cycles have passed since the last such event.
    pub const CYCLES: EventKind = EventKind(2);
    /// Flow breaks off, for any reason. `address` is where it was going, or [`NO_ADDRESS`].
    pub const GAP: EventKind = EventKind(3);
    /// A system call. `address` is where it returns to, `value` the architecture's number for it.
    pub const SYSTEM_CALL: EventKind = EventKind(4);
    /// An asynchronous exception, with the fields of a system call.
    pub const INTERRUPT: EventKind = EventKind(5);
    /// Any other exception, with the fields of a system call.
    pub const FAULT: EventKind = EventKind(6);
    /// The last step returned from an exception, though its code does not show it.
    pub const EXCEPTION_RETURN: EventKind = EventKind(7);
    /// `value` instructions ran from `address`, along a path that the trace does not give.
    pub const UNTRACED: EventKind = EventKind(8);
    pub const TRANSACTION_START: EventKind = EventKind(9);
    pub const TRANSACTION_COMMIT: EventKind = EventKind(10);
    pub const TRANSACTION_ABORT: EventKind = EventKind(11);
    /// The program wrote `value` into the trace.
    pub const INSTRUMENTATION: EventKind = EventKind(12);
    /// The hardware event number `value` fired.
    pub const HARDWARE_EVENT: EventKind = EventKind(13);
    /// The trace says that what follows repeats, in up to `value` steps and events. The host allows
    /// so many more before it takes the decoder to be stuck. Since API 1.1.
    pub const REPEAT: EventKind = EventKind(14);
}

/// Stands for a code address that is not known.
pub const NO_ADDRESS: u64 = 0xffff_ffff_ffff_ffff;

/// Something that happens between two steps.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct Event {
    pub kind: EventKind,
    pub value: u64,
    pub address: u64,
}

impl Event {
    pub const fn new(kind: EventKind, value: u64) -> Self {
        Self { kind, value, address: NO_ADDRESS }
    }

    #[must_use]
    pub const fn at(self, address: u64) -> Self {
        Self { address, ..self }
    }
}

/// What the host knows about the traced machine. Calls cost a lock or a search: cache the answers.
#[repr(C)]
#[derive(StableAbi)]
pub struct Host<'a> {
    state: State<'a>,
    locate: unsafe extern "C" fn(state: *mut c_void, whereabouts: &Whereabouts) -> Residence,
    region:
        unsafe extern "C" fn(state: *mut c_void, context: ContextId, address: u64) -> Region<'a>,
    define_block: unsafe extern "C" fn(state: *mut c_void, block: &Block) -> u32,
}

callbacks!(Host<'a>: HostTarget {
    /// Finds the context that is running.
    fn locate(whereabouts: &Whereabouts) -> Residence;
    /// The region that holds `address`. There always is one, though it may have no code.
    fn region(context: ContextId, address: u64) -> Region<'a>;
    /// The id to use in a [`Step`]. Equal blocks get the same id, on every thread, and ids count up
    /// from 0. They have no gaps, unless the plugin has `OFFERS_RELATIVE_FLOW`: a few thousand may
    /// then stay unused, so that blocks which are near each other get ids that are too.
    fn define_block(block: &Block) -> u32;
});

//! One thread's frames, and how to watch them change.

use hwtrace_engine::Moment;
use hwtrace_plugin_api::{NO_ADDRESS, Step};

use super::functions::{FunctionKind, ResolvedAddress};
use super::{FunctionId, Functions};
use crate::flow::TransferKind;

/// Twice the number of frames that fit in a stack of 8 MiB. Only calls that never return reach this
/// depth, and then the inner half of the frames is dropped.
pub(super) const MAX_DEPTH: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct StackFrame {
    pub function: FunctionId,
    /// With `--inline`, the innermost function that it is in at present. Otherwise `function`.
    pub innermost: FunctionId,
    /// The return address, or `NO_ADDRESS` if the trace did not show the call.
    pub returns_to: u64,
    /// Whether an exception, a signal or untraced code started it, rather than a call.
    pub(crate) is_handler: bool,
    /// Whether it runs in a kernel or a hypervisor.
    pub(crate) privileged: bool,
    /// The return address of its last call of `setjmp`, where a `longjmp` would land.
    pub(super) setjmp_return: u64,
    /// The address at which flow entered it.
    pub(crate) address: u64,
    pub(super) kind: FunctionKind,
}

impl StackFrame {
    /// The frame of a call to `to` from user code.
    #[inline]
    pub(super) fn new(to: ResolvedAddress, returns_to: u64) -> Self {
        let ResolvedAddress { function, address, kind, .. } = to;
        let (is_handler, privileged, setjmp_return) = (false, false, NO_ADDRESS);
        let innermost = function;
        Self {
            function,
            innermost,
            returns_to,
            is_handler,
            privileged,
            setjmp_return,
            address,
            kind,
        }
    }
}

/// How a frame came to be on top.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameEntry {
    Call,
    /// A jump to the start of a function. It took the place of the frame that just left.
    TailCall,
    /// As a tail call, but into the middle of a function.
    Jump,
    /// An exception, a signal, or a call from untraced code.
    Handler,
    /// The trace started or resumed here. The stack was empty, and the callers are not known.
    Start,
    /// The outermost known frame returned here, so this function is the caller of everything since
    /// the last `Start`.
    Caller,
}

impl FrameEntry {
    /// Whether it counts as a call of the function.
    #[inline]
    pub fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::TailCall | Self::Handler)
    }
}

/// Why a stack's outer frames are assumed rather than known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uncertainty {
    /// Trace was lost, so the frames may be those of an earlier call.
    LostTrace,
    /// Several coroutines were suspended at the address where this one resumed.
    AmbiguousCoroutine,
    /// A return has shown the last assumption to be wrong, and these frames take its place.
    Corrected,
}

/// The coroutine that a thread is assumed to have resumed, when several were possible.
#[derive(Debug)]
pub(super) struct AssumedCoroutine {
    /// Its return addresses when it was resumed, innermost first.
    pub returns: Vec<u64>,
    /// Its position in the order of suspension.
    pub sequence: u64,
}

/// How far the top frame has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TopPosition {
    /// It ran this step last.
    After(Step),
    /// It was about to run this address, or `NO_ADDRESS`, when an exception or a gap came.
    Before(u64),
}

#[derive(Debug)]
pub struct Stack {
    /// Threads are numbered from 0, in the order of the flow.
    pub thread: usize,
    /// A small number that stays with a coroutine while it is suspended. It passes to another
    /// stack only with a [`FrameEntry::Start`] or an [`Uncertainty::AmbiguousCoroutine`].
    pub id: usize,
    /// The outermost first. The last is the function that is running.
    pub frames: Vec<StackFrame>,
    /// The moment of the thread's latest step or exception.
    pub moment: Moment,
    /// How many of the outermost frames are assumed. A return into one of them confirms it.
    pub assumed: usize,
    pub(super) position: TopPosition,
    pub(super) pid: u32,
    pub(super) assumed_coroutine: Option<AssumedCoroutine>,
    /// The frames that it had before it last restarted, in case flow still returns to one.
    pub(super) discarded: Vec<StackFrame>,
}

impl Stack {
    pub(super) fn new(thread: usize, id: usize, pid: u32, moment: Moment) -> Self {
        let (frames, discarded) = Default::default();
        let (position, assumed_coroutine) = (TopPosition::Before(NO_ADDRESS), None);
        Self { thread, id, frames, moment, assumed: 0, position, pid, assumed_coroutine, discarded }
    }

    /// The innermost frame. A stack that a visitor is given always has one.
    #[inline]
    pub fn top(&self) -> &StackFrame {
        self.frames.last().expect("a frame is running")
    }
}

/// Receives each change to a stack, in execution order. The depth is `stack.frames.len()`.
pub trait StackVisitor {
    /// The top frame is new.
    #[inline]
    fn enter(&mut self, _stack: &Stack, _functions: &Functions<'_>, _entry: FrameEntry) {}

    /// The top frame is about to go. Frames that are open when the trace ends never leave.
    #[inline]
    fn leave(&mut self, _stack: &Stack, _functions: &Functions<'_>) {}

    /// The top frame is about to [`leave`](Self::leave), so that `to` can take its place.
    #[inline]
    fn jump(&mut self, _stack: &Stack, _functions: &Functions<'_>, _to: FunctionId) {}

    /// The top frame has a new innermost function at `address`, or starts a new call of that.
    #[inline]
    fn inline(&mut self, _stack: &Stack, _: &Functions<'_>, _address: u64, _is_call: bool) {}

    /// Instructions ran in the top frame. One run of them may be reported in several calls.
    #[inline]
    fn ran(&mut self, _stack: &Stack, _functions: &Functions<'_>, _instructions: u64) {}

    /// The thread had the frames `old`, and only the first `kept` of them are still there.
    fn replace(&mut self, _stack: &Stack, _: &Functions<'_>, _old: &[StackFrame], _kept: usize) {}

    /// The outermost `Stack::assumed` frames have become uncertain.
    fn assume(&mut self, _stack: &Stack, _functions: &Functions<'_>, _why: Uncertainty) {}

    /// Flow has come back to the top frame, which was assumed until now.
    fn confirm(&mut self, _stack: &Stack, _functions: &Functions<'_>) {}

    /// The thread runs for a time of which there is no decoded trace, other than in a handler.
    fn lose(&mut self, _stack: &Stack) {}

    /// The top frame takes an exception, and would go on at `address` after it.
    fn exception(&mut self, _stack: &Stack, _kind: TransferKind, _address: u64) {}

    /// The thread is about to run at the moment `next`.
    #[inline]
    fn advance(&mut self, _stack: &Stack, _next: Moment) {}
}

/// A visitor that keeps a [`Clock`](super::Clock) for each thread.
pub trait TimedVisitor: StackVisitor {
    /// The source that last ran `thread` has reached `time`, and may have counted `cycles`.
    fn reach(&mut self, thread: usize, time: u64, cycles: Option<u64>);

    /// The thread's trace stops for an unknown time: at a gap, or else because another thread runs.
    fn pause(&mut self, thread: usize, is_gap: bool);
}

/// For callers that only read the stack between steps.
impl StackVisitor for () {}

//! One thread's frames, and how to watch them change.

use super::{FunctionId, Functions};
use crate::flow::Moment;

/// Twice what fills a stack of 8 MiB. Only calls that never return get here, and then the inner
/// half of the frames is dropped.
pub(super) const MAX_DEPTH: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub function: FunctionId,
    /// Where the frame below goes on, or `NO_ADDRESS` if the trace did not show it.
    pub returns_to: u64,
    /// Whether an exception, a signal or untraced code started it, rather than a call.
    pub is_handler: bool,
    /// Whether it runs in a kernel or a hypervisor.
    pub privileged: bool,
    /// Where its last `setjmp` returned to.
    pub(super) saved_place: u64,
}

/// How a frame came to be on top.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Call,
    /// A jump to the start of a function. It took the place of the frame that just left.
    TailCall,
    /// As a tail call, but into the middle of a function.
    Jump,
    /// An exception, a signal, or a call from untraced code.
    Handler,
    /// The trace started or resumed here. The stack was empty, and the callers are not known.
    Start,
    /// The outermost frame returned here, so this function had called all since the last `Start`.
    Caller,
}

impl Entry {
    /// Whether it counts as a call of the function.
    #[inline]
    pub fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::TailCall | Self::Handler)
    }
}

/// Why a stack's outer frames are only assumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// Trace was lost, so they may be those of an earlier call.
    LostTrace,
    /// Several coroutines were suspended where this one goes on.
    WhichCoroutine,
    /// A return has shown the last assumption to be wrong, and these frames take its place.
    Corrected,
}

/// The suspended coroutine that a thread is taken to have resumed.
#[derive(Debug)]
pub(super) struct Guess {
    /// Where its frames returned to at the time, the innermost first.
    pub returns: Vec<u64>,
    pub turn: u64,
}

#[derive(Debug)]
pub struct Stack {
    /// Threads are numbered from 0, in the order of the flow.
    pub thread: usize,
    /// A small number that stays with a coroutine while it is suspended. It passes to another
    /// stack only with an [`Entry::Start`] or a [`Doubt::WhichCoroutine`].
    pub id: usize,
    /// The outermost first. The last is the function that is running.
    pub frames: Vec<Frame>,
    /// That of the thread's latest step or exception.
    pub moment: Moment,
    /// How many of the outermost frames no return has yet shown to be the true callers.
    pub assumed: usize,
    pub(super) pid: u32,
    pub(super) guess: Option<Guess>,
    /// The frames that it had before it started afresh. Flow may yet return to one of them.
    pub(super) set_aside: Vec<Frame>,
}

impl Stack {
    pub(super) fn new(thread: usize, id: usize, pid: u32, moment: Moment) -> Self {
        let (frames, set_aside) = Default::default();
        Self { thread, id, frames, moment, assumed: 0, pid, guess: None, set_aside }
    }

    /// The innermost frame. A stack that a visitor is given always has one.
    #[inline]
    pub fn top(&self) -> &Frame {
        self.frames.last().expect("a frame is running")
    }
}

/// Takes each change to a stack, in the order that it happened. The depth is `stack.frames.len()`.
pub trait StackVisitor {
    /// The top frame is new.
    #[inline]
    fn enter(&mut self, _stack: &Stack, _functions: &Functions<'_>, _entry: Entry) {}

    /// The top frame is about to go. Frames that are open when the trace ends never leave.
    #[inline]
    fn leave(&mut self, _stack: &Stack, _functions: &Functions<'_>) {}

    /// Instructions ran in the top frame. Where one count ends and the next begins has no meaning.
    #[inline]
    fn ran(&mut self, _stack: &Stack, _functions: &Functions<'_>, _instructions: u64) {}

    /// The thread had the frames `old`, and only the first `kept` of them are still there.
    fn replace(&mut self, _stack: &Stack, _: &Functions<'_>, _old: &[Frame], _kept: usize) {}

    /// The outermost [`Stack::assumed`] frames are in doubt.
    fn assume(&mut self, _stack: &Stack, _functions: &Functions<'_>, _doubt: Doubt) {}

    /// Flow has come back to the top frame, which was assumed until now.
    fn confirm(&mut self, _stack: &Stack, _functions: &Functions<'_>) {}
}

/// For those who only look at the stack between steps.
impl StackVisitor for () {}

//! The stretches of flow that a worker can follow without knowing the stack below them.
//!
//! A shortcut starts in some frame, its **base**, and lasts for as long as flow makes only ordinary
//! calls, tail calls, and returns from its own calls to where they were made. The rules would do
//! the same with those on nearly any stack, and [`Shortcut::holds_for`] tells the exceptions. All
//! else, such as a return from the base or an interrupt, lies between shortcuts and goes to the
//! rules.

use std::ops::Range;
use std::sync::Arc;

use super::functions::{FunctionId, ResolvedAddress};
use super::pending::PendingTransfer;
use super::stack::{MAX_DEPTH, Stack, StackFrame, StackVisitor};

/// A frame, or a part of its life. In a list, it is a callee of the last one that is a level
/// higher.
#[derive(Clone, Copy)]
pub(super) struct Activation {
    pub function: FunctionId,
    pub depth: u32,
    /// Twice the instructions, plus one for a call. Lists of these are the bulk of what threads
    /// pass to one another.
    counts: u64,
}

impl Activation {
    #[inline]
    pub fn new(function: FunctionId, depth: u32, own: u64, is_call: bool) -> Self {
        Self { function, depth, counts: own << 1 | u64::from(is_call) }
    }

    #[inline]
    pub fn add(&mut self, own: u64) {
        self.counts += own << 1;
    }

    /// The instructions that ran with it on top.
    #[inline]
    pub fn own(self) -> u64 {
        self.counts >> 1
    }

    /// 1 if it counts as a call of the function, and otherwise 0.
    #[inline]
    pub fn calls(self) -> u64 {
        self.counts & 1
    }
}

/// Those of all the shortcuts of a batch.
pub(super) type Activations = Arc<Vec<Activation>>;

pub(super) struct Shortcut {
    /// Indices into the batch's steps.
    pub steps: Range<usize>,
    pub start: ResolvedAddress,
    /// The transfer out of its last step.
    pub pending: PendingTransfer,
    /// Every frame, in the order that they were entered. The base has depth 0. These are
    /// indices into the batch's [`Activations`].
    pub activations: Range<usize>,
    /// The frame that a tail call has put in place of the base.
    pub new_base: Option<StackFrame>,
    /// The base's [innermost](StackFrame::innermost) function at the end.
    pub base_innermost: FunctionId,
    /// The frames on top of the base at the end.
    pub open: Vec<StackFrame>,
    /// Where the base jumped indirectly. Such a jump is a return if the base returns there.
    pub base_jumps: Vec<u64>,
    /// Where any frame jumped indirectly into other code with no symbol. Such a jump unwinds the
    /// stack if any frame returns there or has called `setjmp` from there. They are sorted.
    pub far_jumps: Vec<u64>,
}

impl Shortcut {
    /// Whether the rules would do just what the shortcut did, on a stack whose top is its base.
    pub fn holds_for(&self, stack: &Stack) -> bool {
        let is_target = |address: u64| self.far_jumps.binary_search(&address).is_ok();
        let is_unwound_to =
            |it: &StackFrame| is_target(it.returns_to) || is_target(it.setjmp_return);
        stack.frames.len() + self.steps.len() < MAX_DEPTH
            && !self.base_jumps.contains(&stack.top().returns_to)
            && (self.far_jumps.is_empty() || !stack.frames.iter().any(is_unwound_to))
    }

    pub fn apply(&self, stack: &mut Stack, privileged: bool) {
        if let Some(top) = stack.frames.last_mut() {
            let StackFrame { returns_to, is_handler, .. } = *top;
            if let Some(new) = self.new_base {
                *top = StackFrame { returns_to, is_handler, privileged, ..new };
            }
            top.innermost = self.base_innermost;
        }
        stack.frames.extend(self.open.iter().map(|&frame| StackFrame { privileged, ..frame }));
    }
}

/// A visitor that can take a shortcut whole, in place of each of its changes.
pub(super) trait ShortcutVisitor: StackVisitor {
    /// The top of `stack` is the shortcut's base.
    fn shortcut(&mut self, _stack: &Stack, _shortcut: &Shortcut, _activations: &Activations) {}
}

//! Each thread's call stack, reconstructed from the instruction flow.
//!
//! [`Stacks`] follows the flow in time order and tells a [`StackVisitor`] of each frame that comes
//! and goes. [`CallPaths`] adds instructions up by stack, on all threads, and a [`CallTree`] is one
//! such result.

mod block_facts;
mod clock;
mod ends;
mod finder;
mod functions;
mod pending;
mod rules;
mod seams;
mod shortcut;
mod stack;
mod steps;
mod sums;
mod suspended;
mod tracker;
mod tree;
mod trie;

pub use clock::Clock;
pub(crate) use ends::{StackEnd, StackEnds};
pub(crate) use functions::stands_for_binary;
pub use functions::{Function, FunctionId, Functions};
pub use stack::{FrameEntry, Stack, StackFrame, StackVisitor, TimedVisitor, Uncertainty};
pub(crate) use sums::{Accumulator, StackSums};
pub use tracker::Stacks;
pub use tree::{
    CallNode, CallPaths, CallTree, Detail, HEAVY_PARTS, NamedPaths, StackWeight, Weight,
    paths_of_capture, paths_of_report,
};
pub(crate) use tree::{FrameKey, FrameName};
pub(crate) use trie::Trie;

//! Each thread's call stack, worked out from the flow.
//!
//! [`Stacks`] follows the flow in time order and tells a [`StackVisitor`] of each frame that comes
//! and goes. [`StackSums`] adds instructions up by stack, and a [`CallTree`] is one such result.

mod flame;
mod functions;
mod paths;
mod records;
mod shapes;
mod stack;
mod sums;
mod suspended;
mod thread;
mod tracker;
mod tree;
mod trie;

pub use functions::{Function, FunctionId, Functions};
pub use paths::CallPaths;
pub use records::RecordWeights;
pub use stack::{Doubt, Entry, Frame, Stack, StackVisitor};
pub use sums::{Accumulator, StackSums};
pub use tracker::Stacks;
pub use tree::{CallNode, CallTree, Detail, Weight};

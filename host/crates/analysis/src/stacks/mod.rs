//! Each thread's call stack, reconstructed from the instruction flow.
//!
//! [`Stacks`] follows the flow in time order and tells a [`StackVisitor`] of each frame that comes
//! and goes. [`CallPaths`] adds instructions up by stack, and a [`CallTree`] is one such result.

mod aggregate;
mod functions;
mod paths;
mod pending;
mod records;
mod rules;
mod stack;
mod step_cache;
mod suspended;
mod tracker;
mod tree;
mod trie;

pub(crate) use aggregate::{Accumulator, StackSums};
pub use functions::{Function, FunctionId, Functions};
pub use paths::CallPaths;
pub use records::RecordWeights;
pub use stack::{FrameEntry, Stack, StackFrame, StackVisitor, Uncertainty};
pub use tracker::Stacks;
pub use tree::{CallNode, CallTree, Detail, HEAVY_PARTS, Weight};

//! Each thread's call stack, worked out from the flow.
//!
//! [`Stacks`] follows the flow in time order and tells a [`StackVisitor`] of each frame that comes
//! and goes.

mod functions;
mod landing_pads;
mod shapes;
mod stack;
mod thread;
mod tracker;

pub use functions::{Function, FunctionId, Functions};
pub use stack::{Entry, Frame, MAX_DEPTH, Stack, StackVisitor};
pub use tracker::Stacks;
